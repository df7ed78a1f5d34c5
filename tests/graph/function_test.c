/* Recording functions, the library, and calls on each kind of device. */
#include "graph/functions.h"
#include "support/box_device.h"

TEST_IN_BOTH_MODES(a_function_outlives_a_shape_and_a_device) {
  pdv_scope *s = open_parallel(2);
  DEFINE("double", times(r, x, 2));
  EXPECT_TENSOR(call(s, "double", LIST(floats(s, "{[1, 2]|[5]}"))), "{[2, 4]|[10]}");
  EXPECT_TENSOR(call(s, "double", LIST(floats(s, "{[]|[[3]]}"))), "{[]|[[6]]}");
  pdv_scope *plain = scope_on(cpu(1));
  pdv_tensor *result = call(plain, "double", LIST(floats(plain, "7")));
  EXPECT_TENSOR(result, "14");
  assert_ptr_equal(pdv_tensor_device(result), cpu(1));
}

TEST(the_library_counts_references_and_refuses_another_body) {
  pdv_scope *s = open_cpus(1);
  DEFINE("f", times(r, x, 2));
  DEFINE("f", times(r, x, 2));
  DEFINE("g", x);
  pdv_scope *other = pdv_function_begin(rig.context, "f");
  EXPECT_ERROR(pdv_function_end(other, LIST(times(other, pdv_parameter(other, PDV_FLOAT32), 3))),
               PDV_INVALID_ARGUMENT, "\"f\" has another body");
  EXPECT_ERROR(pdv_function_remove(rig.context, "h"), PDV_INVALID_ARGUMENT, "\"h\"");

  char names[3][PDV_FUNCTION_NAME_BYTES] = {""};
  assert_int_equal(pdv_function_list(rig.context, names, 1), 2);
  assert_string_equal(names[0], "f");
  assert_string_equal(names[1], "");
  pdv_function_info info = {.size = sizeof info};
  EXPECT_OK(pdv_function_describe(rig.context, "f", &info));
  assert_true(info.references == 2 && info.parameter_count == 1 && info.result_count == 1);

  EXPECT_OK(pdv_function_remove(rig.context, "f"));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "1"))), "2");
  EXPECT_OK(pdv_function_remove(rig.context, "f"));
  EXPECT_ERROR(pdv_function_describe(rig.context, "f", NULL), PDV_NOT_FOUND, "\"f\"");
  EXPECT_FAILS(s, call(s, "f", LIST(floats(s, "1"))), PDV_NOT_FOUND, "call", "\"f\"");
  DEFINE("f", times(r, x, 3));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "1"))), "3");
}

TEST(a_queued_call_keeps_its_function) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  DEFINE("double", times(r, x, 2));
  pdv_tensor *result = call(s, "double", LIST(block_on(s, floats(s, "{1|2}"), EVERY_REPLICA)));
  EXPECT_OK(pdv_function_remove(rig.context, "double"));
  latch_signal(&probes.gate);
  EXPECT_TENSOR(result, "{2|4}");
}

TEST_IN_BOTH_MODES(collectives_inside_meet_each_other) {
  pdv_scope *s = open_parallel(2);
  DEFINE("product", pdv_allreduce(r, x, PDV_PROD));
  EXPECT_TENSOR(call(s, "product", LIST(floats(s, "{7|9}"))), "{63|63}");
}

static void define_checked_sum(void) {
  pdv_scope *r = pdv_function_begin(rig.context, "checked sum");
  pdv_assert(r, pdv_parameter(r, PDV_BOOL), "bad batch");
  EXPECT_OK(pdv_function_end(r, LIST(pdv_allreduce(r, pdv_parameter(r, PDV_FLOAT32), PDV_SUM))));
}

TEST_IN_BOTH_MODES(the_caller_gets_a_replicas_real_error_and_the_next_call_works) {
  pdv_scope *s = open_parallel(2);
  define_checked_sum();
  pdv_tensor *x = floats(s, "{1|2}");
  EXPECT_FAILS(s, call(s, "checked sum", LIST(bools(s, "{1|0}"), x)), PDV_INVALID_ARGUMENT,
               "replica 1", "bad batch", "function \"checked sum\"");
  EXPECT_TENSOR(call(s, "checked sum", LIST(bools(s, "{1|1}"), x)), "{3|3}");
}

TEST(an_async_failure_reaches_the_contexts_wait) {
  open_cpus(1);
  define_checked_sum();
  pdv_scope *s = async_scope_on(cpu(0));
  call(s, "checked sum", LIST(bools(s, "0"), floats(s, "1")));
  EXPECT_ERROR(pdv_context_wait(rig.context, NULL), PDV_INVALID_ARGUMENT, "bad batch");
  s = async_scope_on(cpu(0));
  EXPECT_TENSOR(call(s, "checked sum", LIST(bools(s, "1"), floats(s, "1"))), "1");
}

static void recover_and_sum(pdv_scope *s, void *arg) {
  pdv_tensor **sums = arg;
  int replica = pdv_scope_replica(s);
  pdv_scope *risky = pdv_scope_nest(s);
  call(risky, "checked sum", LIST(bools(risky, replica ? "0" : "1"), floats(risky, "100")));
  pdv_error_release(pdv_scope_close(risky));
  /* This one is refused outright on replica 0. */
  risky = pdv_scope_nest(s);
  call(risky, "checked sum",
       LIST(replica ? bools(risky, "1") : floats(risky, "1"), floats(risky, "100")));
  pdv_error_release(pdv_scope_close(risky));
  sums[replica] = pdv_tensor_retain(pdv_allreduce(s, floats(s, "1"), PDV_SUM));
}

TEST(a_failed_calls_collectives_take_their_numbers) {
  open_parallel(2);
  define_checked_sum();
  pdv_tensor *sums[2];
  EXPECT_OK(pdv_parallel_run(rig.parallel, recover_and_sum, sums, NULL));
  for (int i = 0; i < 2; i++) {
    EXPECT_TENSOR(sums[i], "2");
    pdv_tensor_release(sums[i]);
  }
}

TEST_IN_BOTH_MODES(variables_are_passed_and_captured_and_read_in_their_turn) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *total = pdv_variable(s, floats(s, "{0|100}"));
  pdv_scope *r = pdv_function_begin(rig.context, "move");
  pdv_tensor *from = pdv_variable_parameter(r, PDV_FLOAT32);
  pdv_tensor *plain = pdv_parameter(r, PDV_FLOAT32);
  pdv_tensor *before = pdv_neg(r, total);
  pdv_assign_add(r, total, from);
  pdv_assign(r, from, floats(r, "0"));
  EXPECT_OK(pdv_function_end(r, LIST(pdv_neg(r, before), total, pdv_abs(r, plain))));

  pdv_tensor *purse = pdv_variable(s, floats(s, "{1|2}"));
  pdv_tensor *results[3];
  pdv_invoke(s, "move", LIST(purse, purse), results, 3);
  pdv_assign(s, total, floats(s, "9"));
  EXPECT_TENSOR(results[0], "{0|100}");
  EXPECT_TENSOR(results[1], "{1|102}");
  EXPECT_TENSOR(results[2], "{1|2}");
  EXPECT_TENSOR(pdv_read(s, purse), "{0|0}");
  EXPECT_FAILS(s, pdv_invoke(s, "move", LIST(floats(s, "1"), purse), results, 3),
               PDV_INVALID_ARGUMENT, "input 0 of \"move\" must be a float32 variable");
}

TEST_IN_BOTH_MODES(a_variable_that_only_some_replicas_wrote_is_poisoned) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "0"));
  DEFINE("update", (pdv_assign_add(r, v, fail_on(r, x, REPLICA(1))), x));
  EXPECT_FAILS(s, call(s, "update", LIST(floats(s, "1"))), PDV_DATA_LOSS, "replica 1");
  EXPECT_FAILS(s, pdv_read(s, v), PDV_FAILED_PRECONDITION, "only some replicas");
}

TEST_IN_BOTH_MODES(a_plain_tensor_is_taken_only_to_be_spread) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *rows = floats(sync_scope_on(cpu(0)), "[1, 2, 3]");
  DEFINE("split", pdv_neg(r, pdv_shard(r, x)));
  DEFINE("negate", pdv_neg(r, x));
  DEFINE("same", x);
  EXPECT_TENSOR(call(s, "split", &rows, 1), "{[-1, -2]|[-3]}");
  EXPECT_TENSOR(call(s, "same", &rows, 1), "{[1, 2, 3]|[1, 2, 3]}");
  EXPECT_FAILS(s, call(s, "negate", &rows, 1), PDV_INVALID_ARGUMENT, "pdv_replicate", "pdv_shard");
}

TEST_IN_BOTH_MODES(it_runs_on_wrapping_and_nested_devices) {
  open_context(4);
  DEFINE("sum",
         pdv_allreduce(r, pdv_add(r, x, pdv_cast(r, pdv_replica_id(r), PDV_FLOAT32)), PDV_SUM));
  pdv_device *recording = recording_over(cpu(0));
  pdv_scope *s = scope_on(recording);
  EXPECT_TENSOR(pdv_unpack(s, call(s, "sum", LIST(floats(s, "5"))), 0), "5");
  assert_string_equal(pdv_recording_names(recording, 0, (char[64]){0}, 64),
                      "replicate replica_id cast add allreduce");
  s = scope_on(logger_over(parallel_over("cpu:0-1")));
  EXPECT_TENSOR(pdv_unpack(s, call(s, "sum", LIST(floats(s, "5"))), 0), "{11|11}");
  parallel_over("cpu:2-3");
  s = scope_on(parallel_over("PARALLEL:0,PARALLEL:1"));
  EXPECT_TENSOR(call(s, "sum", LIST(floats(s, "1"))), "{{10|10}|{10|10}}");
}

TEST_IN_BOTH_MODES(it_takes_a_composite_variable_and_updates_each_part_where_it_is) {
  pdv_scope *s = open_cpus(2);
  pdv_device *composite = NULL;
  EXPECT_OK(pdv_composite_device(rig.context, "cpu:0-1", NULL, &composite));
  pdv_scope *other = sync_scope_on(cpu(1));
  pdv_tensor *parts[] = {pdv_variable(s, floats(s, "1")), pdv_variable(other, floats(other, "2"))};
  pdv_tensor *both = pdv_pack(sync_scope_on(composite), parts, 2);

  pdv_scope *r = pdv_function_begin(rig.context, "exchange");
  pdv_tensor *packed = pdv_variable_parameter(r, PDV_FLOAT32);
  pdv_tensor *sum = pdv_add(r, pdv_unpack(r, packed, 0), pdv_unpack(r, packed, 1));
  for (int i = 0; i < 2; i++) {
    pdv_tensor *part = pdv_unpack(r, packed, i);
    pdv_scope_set_device(r, cpu(i));
    pdv_assign_add(r, part, sum);
  }
  EXPECT_OK(pdv_function_end(r, &sum, 1));
  EXPECT_TENSOR(call(s, "exchange", &both, 1), "3");
  EXPECT_TENSOR(parts[0], "4");
  EXPECT_TENSOR(parts[1], "5");
}

TEST(a_symbol_has_no_value_and_a_node_no_custom_device) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *r = pdv_function_begin(rig.context, "f");
  pdv_tensor *x = pdv_neg(r, pdv_parameter(r, PDV_FLOAT32));
  assert_int_equal(pdv_tensor_dtype(x), PDV_FLOAT32);
  EXPECT_ERROR(pdv_tensor_read(x, &(float){0}, 4), PDV_FAILED_PRECONDITION, "symbol", "\"f\"");
  pdv_scope *plain = sync_scope_on(cpu(0));
  EXPECT_FAILS(plain, pdv_neg(plain, x), PDV_FAILED_PRECONDITION, "symbol");
  EXPECT_FAILS(r, (pdv_scope_set_device(r, rig.parallel), pdv_neg(r, x)), PDV_UNIMPLEMENTED,
               "custom device PARALLEL:0");
  EXPECT_FAILS(r, (pdv_scope_set_placement(r, "cpu:9"), pdv_neg(r, x)), PDV_INVALID_ARGUMENT,
               "CPU:9");
  EXPECT_FAILS(r, pdv_add(r, x, typed(r, PDV_INT32, "1")), PDV_INVALID_ARGUMENT, "add", "int32");
  EXPECT_FAILS(r, apply(r, "no such op", x), PDV_NOT_FOUND, "no such op");
  EXPECT_FAILS(r, pdv_parameter(r, 99), PDV_INVALID_ARGUMENT, "pdv_parameter");
  EXPECT_FAILS(s, pdv_parameter(s, PDV_FLOAT32), PDV_FAILED_PRECONDITION, "records no function");

  pdv_scope *left_open = pdv_scope_nest(r);
  EXPECT_OK(pdv_function_end(r, &x, 1));
  pdv_neg(left_open, floats(left_open, "1"));
  EXPECT_ERROR(pdv_scope_close(left_open), PDV_FAILED_PRECONDITION, "has been ended");
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "{1|2}"))), "{-1|-2}");
}

TEST(a_failed_or_closed_recording_adds_nothing) {
  open_cpus(1);
  char long_name[PDV_FUNCTION_NAME_BYTES + 1] = "";
  memset(long_name, 'x', PDV_FUNCTION_NAME_BYTES);
  const char *bad_names[] = {NULL, "", long_name};
  for (int i = 0; i < COUNT_OF(bad_names); i++)
    EXPECT_ERROR(pdv_function_end(pdv_function_begin(rig.context, bad_names[i]), NULL, 0),
                 PDV_INVALID_ARGUMENT, "1 to 95 bytes");
  EXPECT_ERROR(pdv_function_end(pdv_function_begin(NULL, "f"), NULL, 0), PDV_INVALID_ARGUMENT);
  EXPECT_ERROR(pdv_function_end(pdv_function_begin(rig.context, "f"), LIST(NULL)),
               PDV_INVALID_ARGUMENT, "a result is NULL");
  EXPECT_ERROR(pdv_function_end(pdv_scope_open(cpu(0)), NULL, 0), PDV_FAILED_PRECONDITION);
  EXPECT_OK(pdv_scope_close(pdv_function_begin(rig.context, "f")));
  assert_int_equal(pdv_function_list(rig.context, NULL, 0), 0);
}

TEST_IN_BOTH_MODES(a_call_with_the_wrong_inputs_or_outputs_is_refused) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *captured = floats(s, "1");
  DEFINE("f", pdv_add(r, x, captured));
  pdv_tensor *results[2];
  EXPECT_FAILS(s, call(s, "f", NULL, 0), PDV_INVALID_ARGUMENT, "\"f\" takes 1 inputs, not 0");
  EXPECT_FAILS(s, call(s, "f", LIST(captured, captured)), PDV_INVALID_ARGUMENT,
               "takes 1 inputs, not 2");
  EXPECT_FAILS(s, call(s, "f", LIST(bools(s, "1"))), PDV_INVALID_ARGUMENT, "float32", "bool");
  EXPECT_FAILS(s, call(s, "f", LIST(NULL)), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_FAILS(s, call(s, "f", NULL, 1), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_FAILS(s, call(s, NULL, NULL, 0), PDV_NOT_FOUND);
  EXPECT_FAILS(s, pdv_invoke(s, "f", &captured, 1, results, 2), PDV_INVALID_ARGUMENT,
               "1 results, not 2");
  assert_non_null(call(NULL, "f", &captured, 1));
}

static pdv_error *add_nodes(const pdv_node *nodes, int count, const char *result) {
  return pdv_function_add(rig.context,
                          &(pdv_function_def){sizeof(pdv_function_def), "built", nodes, count,
                                              (const char *[]){"x"}, 1, &result, 1});
}

TEST(a_function_is_built_from_nodes_in_any_order) {
  pdv_scope *s = open_cpus(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "10"));
  const pdv_node nodes[] = {
      NODE("sum", "add", TAKES("scaled:0", "v", "^bump")),
      NODE("scaled", "mul", TAKES("x", "a:b"), .device = "cpu:1"),
      NODE("bump", "assign_add", TAKES("v", "a:b")),
      NODE("a:b", "constant", .tensor = floats(s, "3")),
      NODE("v", "constant", .tensor = v),
      NODE("x", "placeholder", FLOAT_INPUT),
  };
  EXPECT_OK(add_nodes(nodes, COUNT_OF(nodes), "sum"));
  EXPECT_TENSOR(call(s, "built", LIST(floats(s, "2"))), "19");
  EXPECT_TENSOR(call(s, "built", LIST(floats(s, "2"))), "22");
}

#define EXPECT_BAD_NODES(nodes, ...) \
  EXPECT_ERROR(add_nodes(nodes, COUNT_OF(nodes), "y"), __VA_ARGS__)
#define WITH_X(...) ((pdv_node[]){NODE("x", "placeholder", FLOAT_INPUT), __VA_ARGS__})

TEST(bad_nodes_are_named) {
  open_cpus(1);
  EXPECT_BAD_NODES(WITH_X(NODE("y", "add", TAKES("x", "z")), NODE("z", "neg", TAKES("x", "^y"))),
                   PDV_INVALID_ARGUMENT, "node \"z\"", "cycle", "\"y\"");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "neg", TAKES("y"))), PDV_INVALID_ARGUMENT, "cycle");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "neg", TAKES("w"))), PDV_NOT_FOUND, "node \"y\"", "\"w\"");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "neg", TAKES("x:99999999999999999999"))), PDV_INVALID_ARGUMENT,
                   "no output");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "negate", TAKES("x"))), PDV_NOT_FOUND, "node \"y\"", "negate");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "add", TAKES("x"))), PDV_INVALID_ARGUMENT, "2 inputs");
  EXPECT_BAD_NODES(WITH_X(NODE("x", "neg", TAKES("x"))), PDV_INVALID_ARGUMENT, "another node");
  EXPECT_BAD_NODES(WITH_X(NODE("y:0", "neg", TAKES("x"))), PDV_INVALID_ARGUMENT, "colon");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "constant", .tensor = NULL)), PDV_INVALID_ARGUMENT, "a tensor");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "placeholder", .attrs = NULL)), PDV_INVALID_ARGUMENT, "dtype");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "placeholder", FLOAT_INPUT)), PDV_INVALID_ARGUMENT, "\"y\"",
                   "not fed");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "neg", .input_count = 1)), PDV_INVALID_ARGUMENT, "is NULL");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "neg", TAKES("x"), .output_count = PDV_MAX_OUTPUTS + 1)),
                   PDV_INVALID_ARGUMENT, "0 to 4096");
  EXPECT_BAD_NODES(WITH_X(NODE("y", "pack", TAKES("x"))), PDV_UNIMPLEMENTED, "cannot be recorded");
  EXPECT_BAD_NODES(WITH_X(NODE("z", "neg", TAKES("x"))), PDV_NOT_FOUND, "\"y\"");
  assert_int_equal(pdv_function_list(rig.context, NULL, 0), 0);
}

static struct {
  atomic_int released;
  atomic_int_fast64_t ids[2];
} steps;

static void release_count(void *state) { steps.released += *(int *)state; }

static pdv_error *count_in_step(pdv_call *op) {
  void *count = NULL;
  pdv_error *error = pdv_call_step_state(op, &steps, sizeof(int), release_count, &count);
  if (error) return error;
  ++*(int *)count;
  steps.ids[pdv_call_replica(op)] = pdv_call_step(op);
  return pass_through(op);
}

TEST(each_parameter_is_a_placeholder_of_its_own) {
  open_context(1);
  pdv_node nodes[] = {NODE("x", "placeholder", FLOAT_INPUT), NODE("y", "neg", TAKES("x"))};
  static const char *const lists[][2] = {{"x", "y"}, {"x", "x:0"}};
  for (int i = 0; i < COUNT_OF(lists); i++) {
    pdv_function_def def = {sizeof def, "f", nodes, 2, lists[i], 2, &nodes[1].name, 1};
    EXPECT_ERROR(pdv_function_add(rig.context, &def), PDV_INVALID_ARGUMENT, lists[i][1],
                 "no placeholder, or is given twice");
  }
}

static pdv_error *ask_for_two_sizes(pdv_call *call) {
  static const char key;
  void *state = NULL;
  pdv_error *error = pdv_call_step_state(call, &key, 4, NULL, &state);
  return error ? error : pdv_call_step_state(call, &key, 8, NULL, &state);
}

TEST(a_steps_state_keeps_its_size) {
  pdv_scope *s = open_cpus(1);
  define_probe("grow", PDV_OP_STATEFUL, ask_for_two_sizes);
  DEFINE("f", apply(r, "grow", x));
  EXPECT_FAILS(s, call(s, "f", LIST(floats(s, "1"))), PDV_INVALID_ARGUMENT, "4 bytes, not 8");
}

TEST(a_step_has_an_id_and_state_that_ends_with_it) {
  pdv_scope *s = open_parallel(2);
  define_probe("count in step", PDV_OP_STATEFUL, count_in_step);
  DEFINE("inner", apply(r, "count in step", x));
  DEFINE("outer", call(r, "inner", LIST(apply(r, "count in step", x))));
  steps.released = 0;
  int64_t earlier = 0;
  for (int turn = 1; turn <= 2; turn++) {
    call(s, "outer", LIST(floats(s, "1")));
    assert_int_equal(steps.released, 4 * turn);
    assert_true(steps.ids[0] == steps.ids[1] && steps.ids[0] > earlier);
    earlier = steps.ids[0];
  }
  EXPECT_FAILS(s, apply(s, "count in step", floats(s, "1")), PDV_FAILED_PRECONDITION, "a step");
}

static void note_release(void *arg) { *(bool *)arg = true; }

TEST(a_steps_messages_end_with_it) {
  pdv_scope *s = open_cpus(1);
  DEFINE("post", (pdv_send(r, x, 0, "lost"), floats(r, "0")));
  static const float value = 1;
  bool is_released = false;
  pdv_tensor *sent = pdv_borrow(s, PDV_FLOAT32, 0, NULL, &value, note_release, &is_released);
  call(s, "post", &sent, 1);
  pdv_scope_drop(s, sent);
  assert_true(is_released);
}

static void fail_before_calls(pdv_scope *s, void *arg) {
  pdv_tensor **sums = arg;
  const char *names[] = {"negate", "sum", "outer"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    pdv_scope *risky = pdv_scope_nest(s);
    call(risky, names[i], LIST(fail_on(risky, floats(risky, "100"), REPLICA(1))));
    pdv_error_release(pdv_scope_close(risky));
  }
  pdv_scope *risky = pdv_scope_nest(s);
  call(risky, "fails first", LIST(floats(risky, "100")));
  pdv_error_release(pdv_scope_close(risky));
  sums[pdv_scope_replica(s)] = pdv_tensor_retain(pdv_allreduce(s, floats(s, "1"), PDV_SUM));
}

TEST(the_collectives_of_calls_that_a_failure_skipped_take_their_numbers) {
  open_parallel(2);
  DEFINE("negate", pdv_neg(r, x));
  DEFINE("sum", pdv_allreduce(r, x, PDV_SUM));
  DEFINE("outer", call(r, "sum", LIST(branch(r, bools(r, "1"), "negate", "negate", x))));
  DEFINE("fails first", call(r, "outer", LIST(fail_on(r, x, REPLICA(1)))));
  pdv_tensor *sums[2];
  EXPECT_OK(pdv_parallel_run(rig.parallel, fail_before_calls, sums, NULL));
  for (int i = 0; i < 2; i++) {
    EXPECT_TENSOR(sums[i], "2");
    pdv_tensor_release(sums[i]);
  }
}

TEST_IN_BOTH_MODES(a_new_body_is_never_given_what_the_old_one_captured) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *first = floats(s, "10");
  pdv_tensor *second = floats(s, "20");
  DEFINE("inner", pdv_add(r, x, first));
  DEFINE("outer", call(r, "inner", &x, 1));
  EXPECT_OK(pdv_function_remove(rig.context, "inner"));
  DEFINE("inner", pdv_sub(r, x, first));
  EXPECT_TENSOR(call(s, "outer", LIST(floats(s, "1"))), "-9");
  EXPECT_OK(pdv_function_remove(rig.context, "inner"));
  DEFINE("inner", pdv_add(r, x, second));
  EXPECT_FAILS(s, call(s, "outer", LIST(floats(s, "1"))), PDV_FAILED_PRECONDITION, "\"inner\"",
               "other tensors");
}

TEST_IN_BOTH_MODES(a_plain_variable_is_refused_through_a_nested_call_too) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *host = sync_scope_on(cpu(0));
  pdv_tensor *v = pdv_variable(host, floats(host, "0"));
  DEFINE("bump", (pdv_assign_add(r, v, x), x));
  DEFINE("spread", pdv_add(r, x, pdv_replicate(r, v)));
  DEFINE("calls bump", branch(r, bools(r, "1"), "spread", "bump", x));
  DEFINE("calls spread", call(r, "spread", &x, 1));
  EXPECT_FAILS(s, call(s, "calls bump", LIST(floats(s, "1"))), PDV_INVALID_ARGUMENT,
               "captured tensor 0", "pdv_replicate");
  EXPECT_TENSOR(call(s, "calls spread", LIST(floats(s, "{1|2}"))), "{1|2}");
}

TEST_IN_BOTH_MODES(it_runs_on_a_device_that_keeps_payloads) {
  open_context(1);
  DEFINE("f", pdv_neg(r, times(r, x, 2)));
  DEFINE("same", x);
  pdv_scope *s = scope_on(add_box()->device);
  pdv_tensor *x = floats(s, "[1, 2]");
  EXPECT_TENSOR(pdv_copy(s, call(s, "f", &x, 1), cpu(0)), "[-2, -4]");
  EXPECT_TENSOR(pdv_copy(s, branch(s, bools(s, "0"), "f", "same", x), cpu(0)), "[1, 2]");
}

TEST_IN_BOTH_MODES(an_empty_function_and_a_result_given_twice) {
  pdv_scope *s = open_parallel(2);
  EXPECT_OK(pdv_function_end(pdv_function_begin(rig.context, "empty"), NULL, 0));
  pdv_invoke(s, "empty", NULL, 0, NULL, 0);
  EXPECT_ERROR(pdv_function_add(rig.context, &(pdv_function_def){.size = sizeof(pdv_function_def)}),
               PDV_INVALID_ARGUMENT, "name");
  pdv_scope *r = pdv_function_begin(rig.context, "twice");
  pdv_tensor *y = pdv_neg(r, pdv_parameter(r, PDV_FLOAT32));
  EXPECT_OK(pdv_function_end(r, LIST(y, y)));
  pdv_tensor *results[2];
  pdv_invoke(s, "twice", LIST(long_vector(s, 2)), results, 2);
  pdv_tensor *other = pdv_neg(s, results[0]);
  pdv_scope_drop(s, results[0]);
  assert_true(value_of(pdv_unpack(s, other, 1)) == 2);
  assert_true(value_of(pdv_unpack(s, results[1], 1)) == -2);
}

static pdv_error *call_on_the_host(pdv_call *op) {
  pdv_scope *s = pdv_scope_open(pdv_context_device(rig.context, 0));
  probes.counted += (int)value_of(call(s, "placed", LIST(floats(s, "-2"))));
  pdv_error *error = pdv_scope_close(s);
  return error ? error : pass_through(op);
}

TEST_IN_BOTH_MODES(a_kernel_calls_a_function_that_has_partitions) {
  pdv_scope *s = open_parallel(2);
  define_probe("calls", 0, call_on_the_host);
  DEFINE("placed", (x = pdv_neg(r, x), pdv_scope_set_device(r, cpu(1)), pdv_abs(r, x)));
  DEFINE("f", apply(r, "calls", x));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "1"))), "{1|1}");
  assert_int_equal(probes.counted, 4);
}

static pdv_error *call_while_it_changes(void *device) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < 200; i++) {
    pdv_scope *s = pdv_scope_open(device);
    pdv_scope *r = pdv_function_begin(rig.context, "f");
    pdv_tensor *x = pdv_add(r, pdv_parameter(r, PDV_FLOAT32), pdv_neg(r, floats(r, "1")));
    pdv_scope_set_device(r, pdv_context_device(rig.context, 1));
    pdv_scope_fail(s, pdv_function_end(r, LIST(pdv_allreduce(r, x, PDV_MAX))));
    pdv_tensor *result = call(s, "f", LIST(floats(s, "3")));
    if (pdv_device_component_count(device)) result = pdv_unpack(s, result, 0);
    probes.counted += !pdv_scope_error(s) && value_of(result) == 2;
    pdv_scope_fail(s, pdv_function_remove(rig.context, "f"));
    if (i % 16 == 0) pdv_context_clear_caches(rig.context);
    error = pdv_scope_close(s);
  }
  return error;
}

TEST(threads_add_call_and_remove_one_function_at_once) {
  open_parallel(2);
  int threads[] = {start_thread(call_while_it_changes, rig.parallel),
                   start_thread(call_while_it_changes, cpu(0)),
                   start_thread(call_while_it_changes, cpu(0))};
  for (int i = 0; i < COUNT_OF(threads); i++) EXPECT_OK(join_thread(threads[i]));
  assert_int_equal(probes.counted, 600);
  assert_int_equal(pdv_function_list(rig.context, NULL, 0), 0);
}

static pdv_error *attach_and_sum(void *replica) {
  pdv_scope *s = NULL;
  pdv_error *error = pdv_attach(rig.parallel, *(int *)replica, NULL, &s);
  if (error) return error;
  probes.counted += (int)value_of(call(s, "sum", LIST(floats(s, "1"))));
  return pdv_detach(s);
}

TEST(attached_threads_meet_in_a_function) {
  open_parallel(2);
  DEFINE("sum", pdv_allreduce(r, x, PDV_SUM));
  int replicas[] = {0, 1};
  int other = start_thread(attach_and_sum, &replicas[1]);
  EXPECT_OK(attach_and_sum(&replicas[0]));
  EXPECT_OK(join_thread(other));
  assert_int_equal(probes.counted, 4);
}

TEST(a_recording_outlives_its_context) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *captured = pdv_variable(s, floats(s, "1"));
  DEFINE("kept", pdv_add(r, x, captured));
  pdv_scope *r = pdv_function_begin(rig.context, "late");
  pdv_tensor *y = call(r, "kept", LIST(pdv_parameter(r, PDV_FLOAT32)));
  EXPECT_OK(close_context());
  EXPECT_FAILS(s, call(s, "kept", &captured, 1), PDV_FAILED_PRECONDITION, "closed");
  EXPECT_ERROR(pdv_function_end(r, &y, 1), PDV_FAILED_PRECONDITION, "closed");
}

static void update_on_the_first_alone(pdv_scope *s, void *variable) {
  if (pdv_scope_replica(s) == 0) pdv_invoke(s, "double", (pdv_tensor *[]){variable}, 1, NULL, 0);
  pdv_barrier(s);
  if (pdv_scope_replica(s) == 1) pdv_scope_fail(s, pdv_error_new(PDV_ABORTED, "stop"));
}

TEST(a_write_by_a_function_on_a_parallel_device_of_one_counts_as_its_replicas) {
  open_context(2);
  parallel_over("cpu:0");
  pdv_device *device = parallel_over("PARALLEL:0,cpu:1");
  pdv_scope *s = scope_on(device);
  pdv_tensor *v = pdv_variable(s, pdv_scalar(s, PDV_FLOAT32, 1));
  pdv_scope *r = pdv_function_begin(rig.context, "double");
  pdv_tensor *own = pdv_variable_parameter(r, PDV_FLOAT32);
  pdv_assign_add(r, own, pdv_read(r, own));
  EXPECT_OK(pdv_function_end(r, NULL, 0));
  EXPECT_ERROR(pdv_parallel_run(device, update_on_the_first_alone, v, NULL), PDV_ABORTED);
  EXPECT_FAILS(s, pdv_read(s, v), PDV_FAILED_PRECONDITION, "only some replicas");
}
