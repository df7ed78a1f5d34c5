/* The explorer: what it finds, that a seed alone decides a run, and that it never hangs. */
#include <pardev/testing.h>

#include "support/harness.h"
#include "support/shortage.h"

#define OPTIONS(...) (&(pdv_test_options){.size = sizeof(pdv_test_options), __VA_ARGS__})
#define ON_THREE(...) OPTIONS(.replicas = {3}, .modes = PDV_TEST_CALLBACK, __VA_ARGS__)

/* Who did what, in order. Threads take turns, so it needs no lock. */
static struct diary {
  char text[512];
  int length;
} diary;

static void note(int who) {
  if (diary.length + 1 < (int)sizeof diary.text) diary.text[diary.length++] = (char)('0' + who);
}

static pdv_tensor *one(pdv_scope *s) { return pdv_scalar(s, PDV_FLOAT32, 1); }

static pdv_context *context_of(pdv_scope *s) { return pdv_device_context(pdv_scope_device(s)); }

static void expect_the_same_failure(pdv_replica_fn *body, pdv_test_options *options) {
  uint64_t seed = UINT64_MAX;
  options->out_seed = &seed;
  pdv_error *first = pdv_test_run(body, NULL, options);
  assert_non_null(first);
  options->seed = seed;
  options->schedules = 1;
  for (int i = 0; i < 100; i++) {
    pdv_error *again = pdv_test_run(body, NULL, options);
    assert_string_equal(pdv_error_message(again), pdv_error_message(first));
    pdv_error_release(again);
  }
  pdv_error_release(first);
}

static void receive_before_sending(pdv_scope *s, void *arg UNUSED) {
  int replica = pdv_scope_replica(s);
  pdv_recv(s, PDV_FLOAT32, (replica + 2) % 3, "halo");
  pdv_send(s, one(s), (replica + 1) % 3, "halo");
}

TEST(a_receive_cycle_is_a_deadlock_that_says_who_waits_for_whom) {
  int blamed = EXPECT_ERROR(pdv_test_run(receive_before_sending, NULL, ON_THREE(.schedules = 5)),
                            PDV_ABORTED,
                            "3 replicas, in a callback, seed 0: deadlock: "
                            "replica 0 in recv \"halo\" waits for replica 2; "
                            "replica 1 in recv \"halo\" waits for replica 0; "
                            "replica 2 in recv \"halo\" waits for replica 1");
  assert_int_equal(blamed, 0);
}

static void cross_a_name_and_a_turn(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *x = one(s);
  pdv_request *request = NULL;
  if (pdv_scope_replica(s) == 1) pdv_barrier(s);
  pdv_scope_fail(s, pdv_start(s, "loss", NULL, &x, 1, &request));
  if (request) pdv_scope_fail(s, pdv_request_finish(request, NULL));
  if (pdv_scope_replica(s) != 1) pdv_barrier(s);
}

TEST(so_is_a_named_call_that_crosses_a_blocking_one) {
  EXPECT_ERROR(pdv_test_run(cross_a_name_and_a_turn, NULL, ON_THREE(.schedules = 1)), PDV_ABORTED,
               "replica 0 in allreduce \"loss\" waits for replica 1",
               "replica 1 in barrier, call 1 waits for replica 0, replica 2");
}

static pdv_error *attach_and_sum(int replica, void *device) {
  pdv_scope *s = NULL;
  pdv_error *error = pdv_attach(device, replica, NULL, &s);
  if (error) return error;
  note(replica);
  PDV_CHECK_VALUES(s, pdv_allreduce(s, one(s), PDV_SUM), 0, 3);
  return pdv_detach(s);
}

static void attach_threads(pdv_scope *s, void *count) {
  pdv_scope_fail(s, pdv_test_threads(*(int *)count, attach_and_sum, pdv_scope_device(s)));
}

TEST(and_a_replica_that_no_thread_attaches_as) {
  pdv_test_options *options = OPTIONS(.replicas = {3}, .modes = PDV_TEST_SYNC, .schedules = 5);
  EXPECT_OK(pdv_test_run(attach_threads, &(int){3}, options));
  EXPECT_ERROR(pdv_test_run(attach_threads, &(int){2}, options), PDV_ABORTED,
               "replica 0 in attach to \"PARALLEL:0\" waits for replica 2");
}

static atomic_int arrivals;

static pdv_error *start_afresh(pdv_context *context UNUSED, pdv_device **components UNUSED,
                               int count UNUSED, void *arg UNUSED) {
  arrivals = 0;
  diary = (struct diary){0};
  return NULL;
}

/* Wrong only if replica 2 makes three ops before replica 0 has made any. */
static void trust_the_pace(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *x = one(s);
  if (pdv_scope_replica(s) == 0) arrivals = 1;
  for (int i = 0; i < 3; i++) x = pdv_neg(s, x);
  if (pdv_scope_replica(s) == 2) PDV_CHECK(s, arrivals == 1);
}

TEST(a_replica_that_gets_far_ahead_is_found_and_its_seed_fails_alike_a_hundred_times) {
  pdv_test_options *options = ON_THREE(.set_up = start_afresh, .schedules = 50);
  EXPECT_ERROR(pdv_test_run(trust_the_pace, NULL, options), PDV_FAILED_PRECONDITION, "seed ",
               "explorer_test.c:", "replica 2: arrivals == 1 is false");
  expect_the_same_failure(trust_the_pace, options);
}

static void note_after_barrier(pdv_scope *s, void *seen) {
  pdv_barrier(s);
  note(pdv_scope_replica(s));
  if (diary.length == 3) ((bool *)seen)[strtol(diary.text, NULL, 3)] = true;
}

TEST(every_order_of_three_replicas_comes_up) {
  bool seen[27] = {false};
  EXPECT_OK(
      pdv_test_run(note_after_barrier, seen, ON_THREE(.set_up = start_afresh, .schedules = 60)));
  int orders = 0;
  for (int i = 0; i < COUNT_OF(seen); i++) orders += seen[i];
  assert_int_equal(orders, 6);
}

static pdv_error *noting_kernel(pdv_call *call) {
  note(pdv_call_replica(call));
  return pass_through(call);
}

static pdv_error *register_noting(pdv_context *context, pdv_device **components, int count,
                                  void *arg) {
  pdv_op_def op = {.size = sizeof op, .name = "note", .min_inputs = 1, .output_count = 1};
  pdv_kernel_def kernel = {
      .size = sizeof kernel, .op = "note", .flags = PDV_KERNEL_OWN_OUTPUTS, .run = noting_kernel};
  op.shape_rule = same_shape;
  pdv_error *error = start_afresh(context, components, count, arg);
  if (!error) error = pdv_op_register(context, &op);
  if (!error) error = pdv_kernel_register(context, &kernel);
  /* The last component becomes two replicas, whose threads start in the middle of the run. */
  return error ? error : pdv_parallel_create(context, "cpu:1,cpu:1", NULL, &components[1]);
}

static void talk(pdv_scope *s, void *arg UNUSED) {
  int replica = pdv_scope_replica(s);
  float number = 1;
  pdv_request *request = NULL;
  pdv_buffer buffer = {PDV_FLOAT32, 1, &number, &number, 0};
  pdv_scope_fail(s, pdv_start_buffers(s, "n", NULL, &buffer, 1, &request));
  pdv_send(s, one(s), (replica + 1) % 3, "ring");
  apply(s, "note", pdv_recv(s, PDV_FLOAT32, (replica + 2) % 3, "ring"));
  while (request && !pdv_request_test(request)) note(3 + replica);
  if (request) pdv_scope_fail(s, pdv_request_finish(request, NULL));
  for (int i = 0; i < replica; i++) apply(s, "note", pdv_allreduce(s, one(s), PDV_SUM));
  pdv_join(s);
  PDV_CHECK(s, number == 3);
}

static void call_in_partitions(pdv_scope *parent) {
  pdv_context *context = context_of(parent);
  pdv_scope *r = pdv_function_begin(context, "f");
  pdv_tensor *x = apply(r, "note", pdv_parameter(r, PDV_FLOAT32));
  pdv_scope_set_device(r, pdv_context_device(context, 1));
  x = apply(r, "note", x);
  pdv_scope_fail(parent, pdv_function_end(r, &x, 1));
  pdv_scope *s = pdv_scope_nest(parent);
  pdv_scope_set_device(s, pdv_context_device(context, 0));
  x = one(s);
  pdv_invoke(s, "f", &x, 1, &x, 1);
  PDV_CHECK_VALUES(s, x, 0, 1);
  pdv_scope_fail(parent, pdv_scope_close(s));
}

static void use_everything(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *total = pdv_variable(s, one(s));
  for (int i = 0; i < 2; i++) {
    pdv_assign_add(s, total, pdv_allreduce(s, apply(s, "note", one(s)), PDV_SUM));
    note(9);
  }
  pdv_scope_fail(s, pdv_parallel_run(pdv_scope_device(s), talk, NULL, NULL));
  call_in_partitions(s);
  pdv_scope_fail(s, pdv_test_threads(3, attach_and_sum, pdv_scope_device(s)));
  PDV_CHECK_VALUES(s, total, 0, 7);
}

/* Shakes the bells that all threads of the process share. */
static pdv_error *cancel_often(void *is_done) {
  for (; !latch_has(is_done, 1); nap(1e-4)) pdv_executor_cancel(rig_executor());
  return NULL;
}

TEST(the_seed_alone_decides_the_order_whatever_else_the_process_does) {
  open_context(1);
  rig_executor();
  static latch is_done;
  start_thread(cancel_often, &is_done);
  struct diary last = {0};
  for (uint64_t seed = 1; seed <= 8; seed++) {
    pdv_test_options *options = OPTIONS(.replicas = {2}, .set_up = register_noting, .schedules = 1,
                                        .modes = seed % 2 ? PDV_TEST_SYNC : PDV_TEST_ASYNC);
    options->seed = seed;
    EXPECT_OK(pdv_test_run(use_everything, NULL, options));
    assert_string_not_equal(diary.text, last.text);
    last = diary;
    EXPECT_OK(pdv_test_run(use_everything, NULL, options));
    assert_string_equal(diary.text, last.text);
  }
}

static void wait_a_day(pdv_scope *s, void *arg UNUSED) {
  pdv_scope_set_deadline(s, 86400 * (pdv_scope_replica(s) + 1));
  receive_before_sending(s, NULL);
}

static void poll_for_the_deadline(pdv_scope *s, void *arg UNUSED) {
  pdv_scope_set_deadline(s, 1e-4);
  while (!pdv_scope_fail(s, pdv_scope_poll(s))) continue;
}

TEST(deadlines_pass_in_the_schedules_own_time) {
  EXPECT_ERROR(pdv_test_run(wait_a_day, NULL, ON_THREE(.schedules = 1)), PDV_DEADLINE_EXCEEDED,
               "replica 2 did not arrive by the deadline; replica 0 waited 86400.000 s");
  EXPECT_ERROR(pdv_test_run(poll_for_the_deadline, NULL, ON_THREE(.schedules = 1)),
               PDV_DEADLINE_EXCEEDED, "the scope's deadline has passed");
  pdv_context_options context = {.size = sizeof context, .collective_seconds = 3600};
  EXPECT_ERROR(
      pdv_test_run(receive_before_sending, NULL, ON_THREE(.schedules = 1, .context = &context)),
      PDV_DEADLINE_EXCEEDED, "waited 3600.000 s");
}

static void meet_by_spinning(pdv_scope *s UNUSED, void *yields) {
  for (arrivals++; arrivals < 3;)
    if (yields) pdv_test_yield();
}

TEST(a_wait_of_the_tests_own_must_yield) {
  EXPECT_OK(
      pdv_test_run(meet_by_spinning, &arrivals, ON_THREE(.set_up = start_afresh, .schedules = 5)));
  EXPECT_ERROR(pdv_test_run(meet_by_spinning, NULL,
                            ON_THREE(.set_up = start_afresh, .schedules = 5, .seconds = 0.05)),
               PDV_DEADLINE_EXCEEDED, "did not end in 0.05 s", "needs pdv_test_yield");
}

static void poll_in_vain(pdv_scope *s, void *arg UNUSED) {
  while (!pdv_scope_error(s)) pdv_scope_fail(s, pdv_scope_poll(s));
}

TEST(a_run_that_does_yield_and_never_ends_is_told_so) {
  EXPECT_ERROR(pdv_test_run(poll_in_vain, NULL, ON_THREE(.schedules = 1, .seconds = 0.1)),
               PDV_DEADLINE_EXCEEDED, "did not end in 0.1 s", "a loop polls in vain");
}

static pdv_error *block_neg(pdv_context *context UNUSED, pdv_device **components, int count UNUSED,
                            void *arg UNUSED) {
  pdv_fault fault = {sizeof fault, PDV_FAULT_BLOCK, .op = "neg"};
  pdv_error *error = pdv_fault_device_create(components[0], &components[0]);
  return error ? error : pdv_fault_add(components[0], &fault);
}

static void negate(pdv_scope *s, void *condition) {
  PDV_CHECK(s, *(bool *)condition);
  pdv_scope *other = pdv_scope_open(pdv_scope_device(s));
  pdv_neg(other, one(other));
  PDV_CHECK(s, !pdv_scope_error(other)); /* a consequence of the deadlock, and no news */
  pdv_error_release(pdv_scope_close(other));
}

static void await_a_block(pdv_scope *s, void *arg UNUSED) {
  pdv_scope_fail(s, pdv_fault_await_blocked(pdv_device_component(pdv_scope_device(s), 0), 1, NULL));
}

#define WITH_A_BLOCK OPTIONS(.replicas = {1}, .set_up = block_neg, .schedules = 1)

TEST(a_deadlock_names_the_fault_that_blocks_or_does_not) {
  EXPECT_ERROR(pdv_test_run(negate, &(bool){true}, WITH_A_BLOCK), PDV_ABORTED,
               "deadlock: the thread of FAULT:0 waits for pdv_fault_unblock");
  pdv_error *error = pdv_test_run(await_a_block, NULL, WITH_A_BLOCK);
  assert_string_equal(pdv_error_message(error),
                      "1 replica, sync, seed 0: deadlock: the test's thread waits for a fault to "
                      "block an op");
  pdv_error_release(error);
}

TEST(a_check_that_failed_before_a_deadlock_is_what_the_test_hears) {
  EXPECT_ERROR(pdv_test_run(negate, &(bool){false}, WITH_A_BLOCK), PDV_FAILED_PRECONDITION,
               "condition is false");
}

static pdv_error *forward(void *state UNUSED, pdv_call *call) { return pdv_call_forward(call); }

static void count_binding(void *count) { ++*(int *)count; }

static pdv_error *wrap_in_binder(pdv_context *context, pdv_device **components, int count UNUSED,
                                 void *bindings) {
  static const pdv_device_table table = {
      .size = sizeof table, .bind_thread = count_binding, .execute = forward};
  pdv_device_def def = {.size = sizeof def, .name = "BINDER", .table = &table, .state = bindings};
  def.components = &(pdv_device *){components[0]};
  def.component_count = 1;
  return pdv_device_register(context, &def, &components[0]);
}

static void expect_one_binding(pdv_scope *s, void *bindings) {
  PDV_CHECK(s, *(int *)bindings == 1);
  *(int *)bindings = 0;
}

TEST(a_device_still_prepares_its_threads) {
  EXPECT_OK(pdv_test_run(expect_one_binding, &(int){0},
                         OPTIONS(.replicas = {1}, .modes = PDV_TEST_CALLBACK,
                                 .set_up = wrap_in_binder, .schedules = 1)));
}

static pdv_error *hold_variables(pdv_call *call) {
  pdv_test_yield();
  note(pdv_call_input_count(call));
  return NULL;
}

static pdv_tensor *pair[2];

/* Thread 0 updates both variables, and the others one each. */
static pdv_error *update_often(int index, void *device) {
  pdv_scope *s = pdv_scope_open(device);
  for (int i = 0; i < 8; i++)
    pdv_apply(s, index ? "hold" : "hold_both", &pair[index == 2], index ? 1 : 2, NULL, 0);
  return pdv_scope_close(s);
}

static void contend_for_variables(pdv_scope *s, void *first_freed) {
  for (int count = 1; count <= 2; count++) {
    pdv_op_def op = {.size = sizeof op, .name = count == 1 ? "hold" : "hold_both"};
    op.min_inputs = count;
    op.updated_inputs = (1U << count) - 1;
    pdv_kernel_def kernel = {.size = sizeof kernel, .op = op.name, .run = hold_variables};
    pdv_scope_fail(s, pdv_op_register(context_of(s), &op));
    pdv_scope_fail(s, pdv_kernel_register(context_of(s), &kernel));
  }
  pdv_scope_set_device(s, pdv_context_device(context_of(s), 0));
  /* The order of these frees decides the addresses of the pair, and nothing else. */
  pdv_tensor *x = one(s);
  pdv_scope *scratch = pdv_scope_nest(s);
  for (int i = 0; i < 2; i++) pair[i] = pdv_tensor_retain(pdv_variable(scratch, x));
  pdv_scope_fail(s, pdv_scope_close(scratch));
  for (int i = 0; i < 2; i++) pdv_tensor_release(pair[i ^ *(int *)first_freed]);
  for (int i = 0; i < 2; i++) pair[i] = pdv_variable(s, x);
  pdv_scope_fail(s, pdv_test_threads(3, update_often, pdv_scope_device(s)));
}

TEST(the_addresses_of_variables_decide_nothing) {
  pdv_test_options *options =
      OPTIONS(.replicas = {1}, .modes = PDV_TEST_SYNC, .set_up = start_afresh, .schedules = 1);
  for (options->seed = 1; options->seed <= 4; options->seed++) {
    EXPECT_OK(pdv_test_run(contend_for_variables, &(int){0}, options));
    struct diary first = diary;
    EXPECT_OK(pdv_test_run(contend_for_variables, &(int){1}, options));
    assert_string_equal(diary.text, first.text);
  }
}

static _Atomic(pdv_call *) forgotten;

static pdv_error *forget(pdv_call *call) {
  forgotten = call;
  pdv_call_defer(call);
  return NULL;
}

static void run_an_op_that_never_ends(pdv_scope *s, void *arg UNUSED) {
  pdv_op_def op = {.size = sizeof op, .name = "forget", .flags = PDV_OP_STATEFUL};
  pdv_kernel_def kernel = {.size = sizeof kernel, .op = "forget", .run = forget};
  pdv_scope_fail(s, pdv_op_register(context_of(s), &op));
  pdv_scope_fail(s, pdv_kernel_register(context_of(s), &kernel));
  pdv_apply(s, "forget", NULL, 0, NULL, 0);
}

TEST(a_run_that_cannot_be_cancelled_is_left_behind_and_cleans_up_if_it_ends) {
  EXPECT_ERROR(
      pdv_test_run(run_an_op_that_never_ends, NULL, OPTIONS(.replicas = {1}, .schedules = 1)),
      PDV_ABORTED, "deadlock: the thread of CPU:0 waits for an op to end", "left behind");
  pdv_call_finish(forgotten, NULL);
}

static void sum_ones(pdv_scope *s, void *arg UNUSED) {
  PDV_CHECK_REPEATABLE(s, pdv_allreduce(s, one(s), PDV_SUM));
}

static void explore_again(pdv_scope *s, void *arg UNUSED) {
  pdv_scope_fail(s, pdv_test_run(sum_ones, NULL, OPTIONS(.schedules = 1)));
}

TEST(the_explorer_does_not_nest) {
  EXPECT_ERROR(pdv_test_run(explore_again, NULL, OPTIONS(.schedules = 1)), PDV_INVALID_ARGUMENT,
               "the explorer is running already");
}

static pdv_error *explore_a_sum(void) {
  return pdv_test_run(sum_ones, NULL,
                      OPTIONS(.replicas = {2}, .modes = PDV_TEST_SYNC, .schedules = 1));
}

TEST(a_lack_of_memory_is_an_error_and_no_deadlock) { sweep(explore_a_sum, NULL); }
