/* What the planner does to a function. random_graph_test.c shows that it changes no bit. */
#include "base/text.h"
#include "graph/functions.h"
#include "graph/library.h"

/* A plan's steps, as "neg chain(add relu) send@1": a star marks a constant, and a number a
 * partition other than the first. */
static const char *steps_of(const char *name, unsigned flags) {
  static char buffer[1024];
  pdvi_text text = pdvi_text_in(buffer, sizeof buffer);
  pdvi_function *function = pdvi_library_find(rig.context, name);
  const pdvi_plan *plan = NULL;
  EXPECT_OK(pdvi_function_plan(rig.context, function, flags, &plan));
  for (int i = 0, covered = 0; i < plan->step_count; i++) {
    const pdvi_step *step = plan->steps[i];
    bool is_first = !i || plan->steps[i - 1]->kind == PDVI_STEP_CHAIN;
    pdvi_text_add(&text, "%s%s%s", is_first ? "" : " ", pdvi_step_op_name(step),
                  step->is_constant ? "*" : "");
    if (step->partition) pdvi_text_add(&text, "@%d", step->partition);
    if (covered && !--covered) pdvi_text_add(&text, ")");
    if (step->kind == PDVI_STEP_CHAIN) {
      covered = step->covered;
      pdvi_text_add(&text, "(");
    }
  }
  pdvi_function_release(function);
  return buffer;
}

static int placements(void) { return atomic_exchange(&rig.events[PDV_EVENT_PLACEMENT], 0); }

static pdv_scope *open_logged(void) {
  open_context_with((pdv_context_options){.cpu_count = 2, .log_placement = true});
  return scope_on(cpu(0));
}

TEST(what_no_result_needs_is_pruned_unless_it_is_stateful) {
  open_cpus(1);
  DEFINE("f", (pdv_exp(r, x), count_calls(r, pdv_neg(r, x)), pdv_barrier(r), pdv_sum_all(r, x)));
  assert_string_equal(steps_of("f", 0), "neg count barrier sum");
}

TEST(constants_are_computed_once_for_each_device_and_replica) {
  pdv_scope *s = open_logged();
  DEFINE(
      "f",
      pdv_add(r, x, pdv_cast(r, pdv_add(r, pdv_replica_id(r), pdv_replica_count(r)), PDV_FLOAT32)));
  pdv_tensor *x = floats(s, "10");
  EXPECT_TENSOR(call(s, "f", &x, 1), "11");
  assert_int_equal(placements(), 5);
  EXPECT_TENSOR(call(s, "f", &x, 1), "11");
  assert_int_equal(placements(), 1);
  const char *specs[] = {"cpu:0,cpu:0", "cpu:0,cpu:0,cpu:0", "cpu:0,cpu:0"};
  for (int i = 0; i < COUNT_OF(specs); i++) {
    s = scope_on(parallel_over(specs[i]));
    EXPECT_TENSOR(call(s, "f", LIST(floats(s, "10"))), i == 1 ? "{13|14|15}" : "{12|13}");
  }
}

TEST(a_variable_is_made_afresh_and_a_constants_error_comes_every_time) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *v = NULL;
  DEFINE("fresh", (v = pdv_variable(r, long_vector(r, 1)), pdv_assign_add(r, v, x), v));
  DEFINE("bad", pdv_div(r, typed(r, PDV_INT32, "1"), typed(r, PDV_INT32, "0")));
  for (int i = 0; i < 3; i++) {
    assert_true(value_of(call(s, "fresh", LIST(long_vector(s, 2)))) == 3);
    EXPECT_FAILS(s, call(s, "bad", LIST(floats(s, "0"))), PDV_INVALID_ARGUMENT, "by zero");
  }
}

TEST(a_chain_ends_at_a_second_use_a_write_or_another_dtype) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *v = pdv_variable(s, floats(s, "1"));
  pdv_tensor *y = NULL;
  DEFINE("one", pdv_relu(r, pdv_sub(r, x, pdv_exp(r, x))));
  assert_string_equal(steps_of("one", 0), "chain(exp sub relu)");
  DEFINE("used twice", (y = pdv_exp(r, x), pdv_add(r, pdv_neg(r, y), y)));
  assert_string_equal(steps_of("used twice", 0), "exp chain(neg add)");
  DEFINE("write", (y = pdv_add(r, x, v), pdv_assign(r, v, x), pdv_neg(r, y)));
  assert_string_equal(steps_of("write", 0), "add assign neg");
  DEFINE("half", pdv_neg(r, pdv_exp(r, pdv_cast(r, x, PDV_FLOAT16))));
  assert_string_equal(steps_of("half", 0), "cast exp neg");
}

static pdv_error *own_kernel(pdv_call *op) {
  probes.counted++;
  return pass_through(op);
}

TEST(a_chain_runs_as_one_op_only_where_that_gives_the_same) {
  pdv_scope *s = open_logged();
  pdv_scope *other = pdv_function_begin(rig.context, "f");
  pdv_tensor *a = pdv_parameter(other, PDV_FLOAT32);
  EXPECT_OK(pdv_function_end(
      other, LIST(pdv_neg(other, pdv_add(other, a, pdv_parameter(other, PDV_FLOAT32))))));
  pdv_tensor *rows = floats(s, "[[1, 2], [3, 4]]");
  EXPECT_TENSOR(call(s, "f", LIST(rows, floats(s, "[10, 20]"))), "[[-11, -22], [-13, -24]]");
  assert_int_equal(placements(), 1);
  EXPECT_TENSOR(call(s, "f", LIST(rows, floats(s, "[[10], [20]]"))), "[[-11, -12], [-23, -24]]");
  assert_int_equal(placements(), 2);
  EXPECT_FAILS(s, call(s, "f", LIST(rows, floats(s, "[1, 2, 3]"))), PDV_INVALID_ARGUMENT, "add on");

  define_kernel((pdv_kernel_def){.op = "neg",
                                 .device_type = "CPU",
                                 .priority = 1,
                                 .flags = PDV_KERNEL_OWN_OUTPUTS,
                                 .run = own_kernel});
  call(s, "f", LIST(rows, rows));
  assert_int_equal(probes.counted, 1);
}

TEST(a_long_function_works_in_two_buffers_and_leaves_its_input_alone) {
  pdv_scope *s = open_cpus(1);
  pdv_scope *r = pdv_function_begin(rig.context, "f");
  pdv_tensor *x = pdv_parameter(r, PDV_INT32);
  for (int i = 0; i < 50; i++) x = i < 25 ? pdv_neg(r, x) : pdv_concat(r, &x, 1, 0);
  EXPECT_OK(pdv_function_end(r, &x, 1));
  pdv_tensor *input = pdv_full(s, PDV_INT32, 1, &(int64_t){1000}, 5);
  int64_t before = pdv_device_counter(cpu(0), PDV_COUNT_ALLOCATIONS);
  assert_true(value_of(call(s, "f", &input, 1)) == -5);
  assert_true(value_of(input) == 5);
  assert_int_equal(pdv_device_counter(cpu(0), PDV_COUNT_ALLOCATIONS) - before, 2);
}

TEST(an_elementwise_step_takes_over_its_inputs_memory) {
  pdv_scope *s = open_cpus(1);
  DEFINE("f", pdv_abs(r, pdv_neg(r, pdv_cast(r, x, PDV_INT32))));
  pdv_tensor *input = long_vector(s, 2);
  int64_t before = pdv_device_counter(cpu(0), PDV_COUNT_ALLOCATIONS);
  pdv_tensor *result = call(s, "f", &input, 1);
  assert_int_equal(pdv_device_counter(cpu(0), PDV_COUNT_ALLOCATIONS) - before, 1);
  assert_true(value_of(result) == 2);
}

TEST_IN_BOTH_MODES(an_input_that_a_nested_call_hands_back_is_left_alone) {
  pdv_scope *s = open_parallel(2);
  DEFINE("same", x);
  DEFINE("f", pdv_neg(r, call(r, "same", &x, 1)));
  pdv_tensor *input = long_vector(s, 2);
  assert_true(value_of(pdv_unpack(s, call(s, "f", &input, 1), 1)) == -2);
  assert_true(value_of(pdv_unpack(s, input, 1)) == 2);
}

TEST(a_chain_may_take_over_an_input_that_it_reads_again) {
  pdv_scope *s = open_cpus(1);
  DEFINE("f", (x = pdv_concat(r, LIST(x, x), 0), pdv_sub(r, pdv_neg(r, times(r, x, 3)), x)));
  pdv_tensor *ones = pdv_full(s, PDV_FLOAT32, 1, &(int64_t){10001}, 1);
  EXPECT_TENSOR(pdv_sum_all(s, call(s, "f", &ones, 1)), "-80008");
}

static pdv_tensor *sum_of_sums(pdv_scope *r, pdv_tensor *x, int count) {
  pdv_tensor *parts[40];
  for (int i = 0; i < count; i++) parts[i] = i ? pdv_transpose(r, parts[i - 1], 0, NULL) : x;
  pdv_tensor *late = pdv_softmax(r, x, 0);
  for (int i = 0; i < count; i++)
    late = pdv_concat(r, LIST(late, pdv_allreduce(r, parts[i], PDV_SUM)), 0);
  return late;
}

TEST_IN_BOTH_MODES(allreduces_share_a_bucket_which_starts_once_its_inputs_are_made) {
  pdv_scope *s = open_parallel(2);
  DEFINE("f", sum_of_sums(r, x, 3));
  assert_string_equal(steps_of("f", PDVI_PLAN_LOCKSTEP),
                      "transpose transpose grouped softmax concat concat concat");
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "{[1]|[2]}"))), "{[1, 3, 3, 3]|[1, 3, 3, 3]}");
  EXPECT_FAILS(s, call(s, "f", LIST(floats(s, "{[1]|[2, 3]}"))), PDV_FAILED_PRECONDITION,
               "allreduce", "shape");
  DEFINE("many", sum_of_sums(r, x, 34));
  EXPECT_CONTAINS(steps_of("many", PDVI_PLAN_LOCKSTEP),
                  "transpose grouped transpose transpose grouped softmax");
}

TEST(a_bucket_ends_at_a_dependency_another_reduction_or_an_effect) {
  open_cpus(1);
  DEFINE("dependent", pdv_allreduce(r, pdv_neg(r, pdv_allreduce(r, x, PDV_SUM)), PDV_SUM));
  assert_string_equal(steps_of("dependent", PDVI_PLAN_LOCKSTEP), "allreduce neg allreduce");
  DEFINE("unlike", (pdv_allreduce(r, x, PDV_SUM), pdv_allreduce(r, x, PDV_MAX)));
  assert_string_equal(steps_of("unlike", PDVI_PLAN_LOCKSTEP), "allreduce allreduce");
  DEFINE("effect", (pdv_allreduce(r, x, PDV_SUM), count_calls(r, x), pdv_allreduce(r, x, PDV_SUM)));
  assert_string_equal(steps_of("effect", PDVI_PLAN_LOCKSTEP), "allreduce count allreduce");
}

TEST(an_allreduce_stays_behind_its_control_input) {
  open_cpus(1);
  const pdv_node nodes[] = {NODE("x", "placeholder", FLOAT_INPUT), NODE("check", "exp", TAKES("x")),
                            NODE("y", "allreduce", TAKES("x", "^check"))};
  pdv_function_def def = {
      sizeof def, "f", nodes, 3, (const char *[]){"x"}, 1, (const char *[]){"y"}, 1};
  EXPECT_OK(pdv_function_add(rig.context, &def));
  assert_string_equal(steps_of("f", PDVI_PLAN_LOCKSTEP), "exp allreduce");
}

static pdv_scope *on(pdv_scope *r, int id) {
  pdv_scope_set_device(r, cpu(id));
  return r;
}

static pdv_error *meet_another_kernel(pdv_call *op) {
  latch_signal(&probes.counted);
  latch_wait(&probes.counted, 2);
  return pass_through(op);
}

TEST_IN_BOTH_MODES(partitions_run_at_once_and_are_joined_by_send_and_recv) {
  pdv_scope *s = open_cpus(3);
  define_probe("meet", 0, meet_another_kernel);
  pdv_tensor *a = NULL;
  pdv_tensor *b = NULL;
  DEFINE("f", (x = pdv_neg(r, x), a = apply(on(r, 1), "meet", x), b = apply(on(r, 2), "meet", x),
               pdv_add(on(r, 1), a, b)));
  assert_string_equal(steps_of("f", PDVI_PLAN_PARTITIONED),
                      "neg send send recv@1 meet@1 recv@2 meet@2 send@2 recv@1 add@1");
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "2"))), "-4");
}

TEST_IN_BOTH_MODES(a_failure_or_a_deadline_ends_every_partition) {
  pdv_scope *s = open_cpus(3);
  pdv_tensor *blocked = NULL;
  DEFINE("fails", (blocked = block_on(on(r, 1), x, EVERY_REPLICA),
                   pdv_add(r, blocked, fail_on(on(r, 2), x, EVERY_REPLICA))));
  pdv_scope *other = pdv_function_begin(rig.context, "blocks");
  pdv_tensor *y = pdv_neg(other, pdv_parameter(other, PDV_FLOAT32));
  EXPECT_OK(pdv_function_end(other, LIST(block_on(on(other, 1), y, EVERY_REPLICA))));
  y = floats(s, "[1]");
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.02), call(s, "blocks", &y, 1)),
               PDV_DEADLINE_EXCEEDED);
  EXPECT_FAILS(s, call(s, "fails", &y, 1), PDV_DATA_LOSS, "CPU:2");
}

TEST(queued_calls_keep_their_partitions_while_the_context_closes) {
  open_cpus(3);
  define_probe("meet", 0, meet_another_kernel);
  pdv_tensor *a = NULL;
  DEFINE("f", (a = apply(on(r, 1), "meet", x), pdv_add(r, a, apply(on(r, 2), "meet", x))));
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *result = call(s, "f", LIST(block_on(s, floats(s, "2"), EVERY_REPLICA)));
  int opener = start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_OK(close_context());
  EXPECT_OK(join_thread(opener));
  EXPECT_TENSOR(result, "4");
}

TEST(a_partitions_thread_goes_with_its_device) {
  pdv_scope *s = open_cpus(2);
  DEFINE("f", (x = pdv_neg(r, x), pdv_abs(on(r, 1), x)));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "2"))), "2");
  assert_int_equal(extra_threads(), 1);
  EXPECT_OK(pdv_device_remove(cpu(1)));
  AWAIT(extra_threads() == 0);
  EXPECT_FAILS(s, call(s, "f", LIST(floats(s, "2"))), PDV_FAILED_PRECONDITION, "removed");
  AWAIT(extra_threads() == 0);
}

enum { DEEP = 100000 };

static pdv_error *add_and_call_a_deep_chain(void *out_value) {
  pdv_node *nodes = calloc(DEEP + 1, sizeof *nodes);
  struct {
    char text[16];
    const char *address;
  } *names = calloc(DEEP + 1, sizeof *names);
  pdv_attr dtype = {"dtype", PDV_ATTR_DTYPE, .i = PDV_FLOAT32};
  for (int i = 0; i <= DEEP; i++) {
    snprintf(names[i].text, sizeof names[i].text, "%d", i);
    names[i].address = names[i].text;
    nodes[i] = i < DEEP ? (pdv_node){sizeof *nodes, names[i].text, i ? "neg" : "abs",
                                     &names[i + 1].address, .input_count = 1}
                        : (pdv_node){sizeof *nodes, names[i].text, "placeholder", .attrs = &dtype,
                                     .attr_count = 1};
  }
  pdv_function_def def = {sizeof def,        "deep", nodes, DEEP + 1, &names[DEEP].address, 1,
                          &names[0].address, 1};
  pdv_error *error = pdv_function_add(rig.context, &def);
  free(nodes);
  free(names);
  if (error) return error;
  pdv_scope *s = pdv_scope_open(pdv_context_device(rig.context, 0));
  pdv_tensor *x = floats(s, "-3");
  pdv_watch(s, &x, 1);
  pdv_gradients(s, call(s, "deep", &x, 1), &x, 1, &x);
  *(double *)out_value = value_of(pdv_sub(s, call(s, "deep", LIST(floats(s, "-3"))), x));
  return pdv_scope_close(s);
}

static void run_deep_chain(pdv_scope *s, void *out_value) {
  pdv_scope_fail(s, add_and_call_a_deep_chain(out_value));
}

TEST(a_chain_of_100000_nodes_is_sorted_planned_run_and_differentiated_on_a_small_stack) {
  if (PDVI_THREAD_SANITIZER) skip(); /* one thread does it all */
  open_context(1);
  pdv_device *small = NULL;
  pdv_parallel_options options = {.size = sizeof options, .stack_bytes = 512 << 10};
  EXPECT_OK(pdv_parallel_create(rig.context, "cpu:0", &options, &small));
  double value = 0;
  EXPECT_OK(pdv_parallel_run(small, run_deep_chain, &value, NULL));
  assert_true(value == 4);
}
