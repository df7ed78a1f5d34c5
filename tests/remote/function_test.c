/* Functions and sessions on remote devices. */
#include "graph/functions.h"
#include "remote/workers.h"

TEST_IN_BOTH_MODES(a_function_goes_to_a_worker_when_it_is_first_called_there) {
  pdv_scope *s = open_workers(2);
  DEFINE("double", times(r, x, 2));
  DEFINE("twelvefold", times(r, call(r, "double", LIST(call(r, "double", LIST(x)))), 3));
  DEFINE("unused", x);
  assert_int_equal(info_of(0).function_count, 0);
  pdv_tensor *x = floats(s, "[1, 2]");
  EXPECT_TENSOR(call(s, "twelvefold", LIST(x)), "[12, 24]");
  assert_int_equal(info_of(0).function_count, 2);
  assert_int_equal(info_of(1).function_count, 0);
  /* What it made on the way never had a name. */
  assert_int_equal(info_of(0).tensor_count, 2);
}

TEST(a_function_that_is_removed_leaves_the_workers) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *captured = pdv_tensor_retain(floats(s, "10"));
  pdv_scope_drop(s, captured);
  DEFINE("f", pdv_add(r, x, captured));
  pdv_tensor_release(captured);
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "1"))), "11");
  int64_t tensors = info_of(0).tensor_count;
  EXPECT_OK(pdv_function_remove(rig.context, "f"));
  assert_int_equal(info_of(0).function_count, 0);
  AWAIT(info_of(0).tensor_count == tensors - 1);
}

/* The thread that keeps the workers alive must never run a release, which may block. */
TEST(what_a_function_captured_is_released_by_its_removal_or_its_last_call) {
  open_workers(1);
  for (int is_running = 0; is_running < 2; is_running++) {
    static const float ten = 10;
    latch released = 0;
    pdv_scope *local = pdv_scope_open(cpu(0));
    pdv_tensor *lent = pdv_borrow(local, PDV_FLOAT32, 0, NULL, &ten, signal_release, &released);
    DEFINE("f", stick_on(r, pdv_add(r, x, lent), is_running ? EVERY_REPLICA : 0));
    EXPECT_OK(pdv_scope_close(local));
    pdv_scope *s = async_scope_on(remote_cpu(0, 0));
    pdv_tensor *sum = call(s, "f", LIST(floats(s, "1")));
    if (is_running)
      latch_wait(&probes.arrived, 1);
    else
      EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
    EXPECT_OK(pdv_function_remove(rig.context, "f"));
    assert_int_equal(released, !is_running);
    if (is_running) latch_signal(&probes.gate);
    EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
    assert_int_equal(released, 1);
    EXPECT_TENSOR(sum, "11");
    assert_int_equal(info_of(0).function_count, 0);
  }
}

TEST(a_callee_that_is_replaced_is_replaced_on_the_worker) {
  pdv_scope *s = open_workers(1);
  DEFINE("inner", times(r, x, 2));
  DEFINE("outer", call(r, "inner", LIST(x)));
  pdv_tensor *one = floats(s, "1");
  for (int factor = 2; factor < 6; factor++) {
    assert_true(value_of(call(s, "outer", LIST(one))) == factor);
    EXPECT_OK(pdv_function_remove(rig.context, "inner"));
    DEFINE("inner", times(r, x, factor + 1));
  }
  EXPECT_OK(pdv_function_remove(rig.context, "inner"));
  EXPECT_FAILS(s, call(s, "outer", LIST(one)), PDV_NOT_FOUND, "\"inner\"");
}

TEST(a_worker_that_joins_late_gets_its_functions_too) {
  start_workers(2);
  connect_with((pdv_remote_options){.tasks = (int[]){0}, .task_count = 1});
  DEFINE("f", times(r, x, 7));
  pdv_scope *s = scope_on(remote_cpu(0, 0));
  pdv_tensor *y = call(s, "f", LIST(floats(s, "1")));
  EXPECT_OK(pdv_remote_update(rig.context, (int[]){0, 1}, 2));
  pdv_scope_set_device(s, remote_cpu(1, 0));
  EXPECT_TENSOR(call(s, "f", LIST(y)), "49");
  assert_int_equal(info_of(1).function_count, 1);
}

TEST_IN_BOTH_MODES(a_function_updates_the_variables_that_it_takes_or_has_captured) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *total = pdv_variable(s, long_vector(s, 0));
  pdv_tensor *last = pdv_variable(s, long_vector(s, 0));
  pdv_scope *r = pdv_function_begin(rig.context, "note");
  pdv_tensor *given = pdv_variable_parameter(r, PDV_FLOAT32);
  pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32);
  pdv_assign_add(r, total, x);
  pdv_assign(r, given, x);
  pdv_tensor *result = pdv_read(r, total);
  EXPECT_OK(pdv_function_end(r, &result, 1));

  pdv_tensor *three = long_vector(s, 3);
  pdv_tensor *first = call(s, "note", LIST(last, three));
  pdv_tensor *second = call(s, "note", LIST(last, total));
  pdv_assign_add(s, last, three);
  assert_true(value_of(pdv_read(s, last)) == 6 && value_of(pdv_read(s, total)) == 6);
  assert_true(value_of(first) == 3 && value_of(second) == 6 && value_of(three) == 3);
  /* Both names then stand for one variable. */
  assert_true(value_of(call(s, "note", LIST(total, three))) == 3);
}

TEST_IN_BOTH_MODES(branches_and_loops_run_on_the_worker) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *step = floats(s, "2");
  pdv_tensor *limit = floats(s, "1000");
  DEFINE("is_small", pdv_less(r, x, limit));
  DEFINE("grow", pdv_add(r, x, step));
  DEFINE("shrink", pdv_sub(r, x, limit));
  pdv_tensor *x = floats(s, "0");
  int64_t before = info_of(0).batch_count;
  pdv_tensor *y = loop(s, "is_small", "grow", x);
  EXPECT_TENSOR(y, "1000");
  assert_in_range(info_of(0).batch_count - before, 1, 10);
  EXPECT_TENSOR(branch(s, bools(s, "1"), "grow", "shrink", y), "1002");
  EXPECT_TENSOR(branch(s, bools(s, "0"), "grow", "shrink", y), "0");
}

TEST(a_function_may_call_itself) {
  pdv_scope *s = open_workers(1);
  DEFINE("one", pdv_scalar(r, PDV_FLOAT32, 1));
  DEFINE("factorial",
         branch(r, pdv_less(r, x, pdv_scalar(r, PDV_FLOAT32, 2)), "one", "recurse", x));
  DEFINE("recurse",
         pdv_mul(r, x, call(r, "factorial", LIST(pdv_sub(r, x, pdv_scalar(r, PDV_FLOAT32, 1))))));
  EXPECT_TENSOR(call(s, "factorial", LIST(floats(s, "5"))), "120");
  assert_int_equal(info_of(0).function_count, 3);
}

TEST(a_loop_without_end_stops_at_the_deadline) {
  pdv_scope *s = open_workers(1);
  DEFINE("always", pdv_equal(r, x, x));
  DEFINE("same", x);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.02), loop(s, "always", "same", x)),
               PDV_DEADLINE_EXCEEDED, "worker 0 (process 1)");
  EXPECT_TENSOR(call(s, "same", LIST(x)), "1");
}

TEST(a_function_by_nodes_keeps_its_parameters_order_and_its_nodes_names) {
  pdv_scope *s = open_workers(1);
  const pdv_node nodes[] = {NODE("a", "placeholder", FLOAT_INPUT),
                            NODE("negative", "neg", TAKES("a")),
                            NODE("b", "placeholder", FLOAT_INPUT),
                            NODE("sum", "add", TAKES("negative", "b", "^negative"))};
  pdv_function_def def = {sizeof def,
                          "f",
                          .nodes = nodes,
                          .node_count = COUNT_OF(nodes),
                          .parameters = (const char *[]){"b", "a"},
                          .parameter_count = 2,
                          .results = (const char *[]){"sum"},
                          .result_count = 1};
  EXPECT_OK(pdv_function_add(rig.context, &def));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "10"), floats(s, "1"))), "9");
  EXPECT_FAILS(s, call(s, "f", LIST(floats(s, "[1, 2]"), floats(s, "[1, 2, 3]"))),
               PDV_INVALID_ARGUMENT, "worker 0", "node \"sum\" of function \"f\"");
}

TEST(a_function_with_an_op_that_the_worker_lacks_is_refused_by_name) {
  pdv_scope *s = open_workers(1);
  define_probe("mine", 0, pass_through);
  DEFINE("f", apply(r, "mine", x));
  EXPECT_FAILS(s, call(s, "f", LIST(floats(s, "1"))), PDV_NOT_FOUND, "worker 0", "mine");
  assert_int_equal(info_of(0).function_count, 0);
}

TEST(a_function_with_placed_nodes_spans_the_workers) {
  pdv_scope *s = open_workers(2);
  DEFINE("f", (pdv_scope_set_device(r, remote_cpu(1, 1)), times(r, x, 2)));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "4"))), "8");
  assert_true(pdv_device_counter(remote_cpu(1, 1), PDV_COUNT_COPIES_IN) > 0);
}

TEST_IN_BOTH_MODES(gradients_flow_through_remote_ops_and_calls) {
  pdv_scope *s = open_workers(1);
  DEFINE("square", pdv_mul(r, x, x));
  pdv_tensor *x = floats(s, "[1, 2]");
  pdv_watch(s, &x, 1);
  pdv_tensor *gradient = NULL;
  pdv_gradients(s, pdv_matmul(s, call(s, "square", LIST(x)), x), &x, 1, &gradient);
  EXPECT_TENSOR(gradient, "[3, 12]");
}

TEST(a_session_is_partitioned_over_the_workers) {
  open_workers(2);
  const pdv_node nodes[] = {
      NODE("x", "placeholder", FLOAT_INPUT),
      NODE("square", "mul", TAKES("x", "x"), .device = "/job:worker/task:0/cpu:1"),
      NODE("twice", "add", TAKES("x", "x"), .device = "/job:worker/task:1"),
      NODE("both", "add", TAKES("square", "twice"), .device = "/job:worker/task:1")};
  pdv_session session = 0;
  EXPECT_OK(pdv_session_create(rig.context, NULL, &session));
  EXPECT_OK(pdv_session_extend(rig.context, session, 0, nodes, COUNT_OF(nodes)));
  pdv_signature signature = {sizeof signature, (const char *[]){"x"}, 1,
                             (const char *[]){"square", "both"}, .fetch_count = 2};
  pdv_scope *s = scope_on(cpu(0));
  pdv_tensor *x = floats(s, "[3, 4]");
  pdv_tensor *outputs[2];
  EXPECT_OK(pdv_session_run(s, session, &signature, &x, outputs, NULL));
  assert_ptr_equal(pdv_tensor_device(outputs[0]), remote_cpu(0, 1));
  assert_ptr_equal(pdv_tensor_device(outputs[1]), remote_cpu(1, 0));
  EXPECT_TENSOR(outputs[1], "[15, 24]");
}

TEST(a_function_that_reaches_more_than_256_others_still_runs) {
  enum { CALLEES = 300 };
  pdv_scope *s = open_workers(1);
  pdv_scope *all = pdv_function_begin(rig.context, "all");
  pdv_tensor *total = pdv_parameter(all, PDV_FLOAT32);
  for (int i = 0; i < CALLEES; i++) {
    char name[16];
    snprintf(name, sizeof name, "%d", i);
    DEFINE(name, pdv_add(r, x, floats(r, "1")));
    total = call(all, name, &total, 1);
  }
  EXPECT_OK(pdv_function_end(all, &total, 1));
  EXPECT_TENSOR(call(s, "all", LIST(floats(s, "0"))), "300");
}
