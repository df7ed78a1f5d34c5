/* Every wait ends at its scope's deadline, or when another thread cancels that scope. */
#include "support/harness.h"

static struct {
  pdv_tensor *pending;
  pdv_tensor *pending_parts;
  pdv_tensor *claimed;
  pdv_device *logger;
  pdv_executor *executor;
} held;

/* Each returns its error or fails the scope, which is sync and on CPU:0. */
typedef pdv_error *wait_fn(pdv_scope *s);

static pdv_error *for_a_tensor(pdv_scope *s) { return pdv_tensor_wait(held.pending, s); }

static pdv_error *for_an_executor(pdv_scope *s) { return pdv_executor_wait(held.executor, s); }

static pdv_error *for_the_context(pdv_scope *s) { return pdv_context_wait(rig.context, s); }

static pdv_error *outcome(pdv_tensor *result) { return pdv_tensor_wait(result, NULL); }

static pdv_error *for_an_input(pdv_scope *s) { return outcome(pdv_neg(s, held.pending)); }

static pdv_error *for_a_variable(pdv_scope *s) { return outcome(pdv_read(s, held.claimed)); }

static pdv_error *to_unpack(pdv_scope *s) { return outcome(pdv_unpack(s, held.pending_parts, 0)); }

static pdv_error *to_pack(pdv_scope *s) {
  pdv_scope_set_device(s, held.logger);
  return outcome(pdv_pack(s, &held.pending, 1));
}

static pdv_error *to_copy_on(pdv_scope *s) {
  return outcome(pdv_copy(s, held.pending, held.logger));
}

static pdv_error *to_copy_off(pdv_scope *s) { return outcome(pdv_neg(s, held.pending_parts)); }

static pdv_error *to_replicate(pdv_scope *s) {
  pdv_scope_set_device(s, rig.parallel);
  return outcome(pdv_replicate(s, held.pending));
}

static pdv_error *in_a_kernel(pdv_scope *s) {
  return outcome(block_on(s, floats(s, "1"), EVERY_REPLICA));
}

static pdv_error *to_keep_order(pdv_scope *s) {
  pdv_scope_set_executor(s, held.executor);
  return outcome(count_calls(s, floats(s, "1")));
}

static wait_fn *const waits[] = {for_a_tensor,   for_an_executor, for_the_context, for_an_input,
                                 for_a_variable, to_unpack,       to_pack,         to_copy_on,
                                 to_copy_off,    to_replicate,    in_a_kernel,     to_keep_order};

static pdv_error *hold_variable(pdv_call *call UNUSED) {
  latch_signal(&probes.arrived);
  latch_wait(&probes.gate, 1);
  return NULL;
}

static void hold_everything_up(void) {
  open_parallel(2);
  define_op((pdv_op_def){.name = "hold", .min_inputs = 1, .updated_inputs = 1},
            (pdv_kernel_def){.run = hold_variable});
  held.executor = rig_executor();
  held.logger = logger_over(cpu(0));
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *x = floats(s, "1");
  held.claimed = pdv_variable(s, x);
  apply(s, "hold", held.claimed);
  held.pending = pdv_neg(s, x);
  held.pending_parts = pdv_neg(async_scope_on(held.logger), x);
  latch_wait(&probes.arrived, 1);
}

static void expect_nothing_was_harmed(void) {
  assert_false(pdv_tensor_is_done(held.pending));
  latch_signal(&probes.gate);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  EXPECT_TENSOR(held.pending_parts, "{-1}");
  EXPECT_TENSOR(pdv_replicate(sync_scope_on(rig.parallel), held.claimed), "{1|1}");
}

TEST(each_wait_ends_at_the_deadline) {
  hold_everything_up();
  for (int i = 0; i < COUNT_OF(waits); i++) {
    pdv_scope *s = pdv_scope_open(cpu(0));
    pdv_scope_set_deadline(s, 0.01);
    EXPECT_ERROR(waits[i](s), PDV_DEADLINE_EXCEEDED, "deadline");
    pdv_error_release(pdv_scope_close(s));
  }
  expect_nothing_was_harmed();
}

static pdv_error *cancel_when_all_sleep(void *scope) {
  AWAIT(others_are_asleep());
  pdv_scope_cancel(scope);
  return NULL;
}

TEST(each_wait_ends_when_another_thread_cancels_an_enclosing_scope) {
  hold_everything_up();
  for (int i = 0; i < COUNT_OF(waits); i++) {
    pdv_scope *outer = sync_scope_on(cpu(0));
    pdv_scope *s = pdv_scope_nest(outer);
    int canceller = start_thread(cancel_when_all_sleep, outer);
    EXPECT_ERROR(waits[i](s), PDV_CANCELLED, "cancelled");
    EXPECT_OK(join_thread(canceller));
    pdv_error_release(pdv_scope_close(s));
  }
  expect_nothing_was_harmed();
}

TEST(a_wait_that_gives_up_loses_no_error) {
  open_context(1);
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *x = floats(s, "1");
  EXPECT_ERROR(outcome(fail_on(s, x, EVERY_REPLICA)), PDV_DATA_LOSS);
  block_on(s, x, EVERY_REPLICA);
  pdv_scope *limit = sync_scope_on(cpu(0));
  pdv_scope_set_deadline(limit, 0);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), limit), PDV_DEADLINE_EXCEEDED);
  EXPECT_ERROR(pdv_context_wait(rig.context, limit), PDV_DEADLINE_EXCEEDED);
  latch_signal(&probes.gate);
  EXPECT_ERROR(pdv_context_wait(rig.context, NULL), PDV_DATA_LOSS);
}

TEST(a_caller_held_at_the_in_flight_limit_is_let_go_by_a_cancellation) {
  open_context(1);
  pdv_executor *executor = NULL;
  pdv_executor_options options = {.size = sizeof options, .in_flight_limit = 2};
  EXPECT_OK(pdv_executor_create(rig.context, &options, &executor));
  pdv_scope *s = sync_scope_on(cpu(0));
  pdv_scope_set_executor(s, executor);
  pdv_tensor *running = stick_on(s, floats(s, "1"), EVERY_REPLICA);
  latch_wait(&probes.arrived, 1);
  start_thread(cancel_when_all_sleep, s);
  pdv_tensor *queued = count_calls(s, running);
  latch_signal(&probes.gate);
  EXPECT_ERROR(outcome(queued), PDV_CANCELLED);
  EXPECT_TENSOR(running, "1");
  EXPECT_ERROR(pdv_executor_close(executor), PDV_CANCELLED, "count");
  assert_int_equal(probes.counted, 0);
}

TEST_IN_BOTH_MODES(ops_past_a_deadline_are_skipped_until_it_is_taken_away) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  EXPECT_OK(pdv_scope_poll(s));
  pdv_scope_set_deadline(s, 0);
  EXPECT_ERROR(pdv_scope_poll(s), PDV_DEADLINE_EXCEEDED);
  EXPECT_FAILS(s, count_calls(s, x), PDV_DEADLINE_EXCEEDED, "count");
  assert_int_equal(probes.counted, 0);
  pdv_scope_set_deadline(s, INFINITY);
  EXPECT_TENSOR(count_calls(s, x), "1");
}

TEST_IN_BOTH_MODES(cancelling_a_nested_scope_leaves_its_parent_alone) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_cancel(s), count_calls(s, x)), PDV_CANCELLED, "count");
  assert_int_equal(probes.counted, 0);
  EXPECT_OK(pdv_scope_poll(s));
  EXPECT_TENSOR(count_calls(s, x), "1");
}

static pdv_error *cancel_once_deferred(void *scope) {
  AWAIT(probes.deferred[0]);
  pdv_scope_cancel(scope);
  return NULL;
}

TEST(a_sync_caller_gives_up_on_a_deferred_kernel_which_finishes_after_everything_has_closed) {
  open_context(1);
  pdv_scope *s = pdv_scope_open(cpu(0));
  int canceller = start_thread(cancel_once_deferred, s);
  defer(s, long_vector(s, 5));
  EXPECT_OK(join_thread(canceller));
  EXPECT_ERROR(pdv_scope_close(s), PDV_CANCELLED, "defer on CPU:0", "gave up waiting");
  EXPECT_OK(close_context());
  assert_true(((const float *)pdv_call_input(probes.deferred[0], 0)->data)[LONG_VECTOR - 1] == 5);
  EXPECT_ERROR(pdv_call_poll(probes.deferred[0]), PDV_CANCELLED);
  finish_deferred(0, NULL);
}
