/* A failure on some replicas of an op: who is told what, and what is left behind. */
#include "support/box_device.h"
#include "support/harness.h"

static void expect_device_works(pdv_scope *s) {
  int count = pdv_device_replica_count(pdv_scope_device(s));
  assert_true(value_of(pdv_allreduce(s, pdv_add(s, pdv_replica_id(s), pdv_scalar(s, PDV_INT64, 1)),
                                     PDV_SUM)) == count * (count + 1) / 2.0);
}

TEST_IN_BOTH_MODES(a_failure_before_a_sum_is_the_error_whichever_replica_has_it) {
  pdv_scope *outer = open_parallel(4);
  pdv_tensor *x = floats(outer, "{1|2|3|4}");
  for (int replica = 0; replica < 4; replica++) {
    pdv_scope *s = pdv_scope_nest(outer);
    pdv_tensor *sum = pdv_allreduce(s, fail_on(s, x, REPLICA(replica)), PDV_SUM);
    assert_int_equal(EXPECT_ERROR(pdv_tensor_wait(sum, NULL), PDV_DATA_LOSS, "injected"), replica);
    assert_int_equal(EXPECT_ERROR(close_and_wait(s), PDV_DATA_LOSS, "fail on CPU"), replica);
    EXPECT_TENSOR(pdv_allreduce(outer, x, PDV_SUM), "{10|10|10|10}");
  }
}

TEST_IN_BOTH_MODES(a_failed_assertion_is_the_error_of_the_sum_that_follows) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{1|2}");
  pdv_assert(s, typed(s, PDV_BOOL, "{1|1}"), NULL);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{3|3}");
  s = pdv_scope_nest(s);
  pdv_assert(s, typed(s, PDV_BOOL, "{1|0}"), "not so");
  EXPECT_ERROR(pdv_tensor_wait(pdv_allreduce(s, x, PDV_SUM), NULL), PDV_INVALID_ARGUMENT, "not so");
  EXPECT_ERROR(close_and_wait(s), PDV_INVALID_ARGUMENT, "replica 1: assert on CPU:1");
}

/* Replica 3 fails first. That ends the others' waits, and then replica 1 fails too. */
static pdv_error *fail_in_turn(pdv_call *call) {
  if (pdv_call_replica(call) == 3) return pdv_error_new(PDV_ABORTED, "first");
  pdv_error *cancelled = NULL;
  AWAIT((cancelled = pdv_call_poll(call)));
  if (pdv_call_replica(call) != 1) return cancelled;
  pdv_error_release(cancelled);
  return pdv_error_new(PDV_OUT_OF_RANGE, "second");
}

TEST_IN_BOTH_MODES(the_first_failure_cancels_the_others_and_the_lowest_real_one_is_reported) {
  pdv_scope *s = open_parallel(4);
  define_probe("fail_in_turn", 0, fail_in_turn);
  EXPECT_FAILS(s, apply(s, "fail_in_turn", floats(s, "1")), PDV_OUT_OF_RANGE, "replica 1: ");
  expect_device_works(s);
}

TEST_IN_BOTH_MODES(an_op_that_one_replica_refuses_releases_those_that_wait_in_it) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, pdv_allreduce_weighted(s, x, floats(s, "{1|[1, 1]|1}")), PDV_INVALID_ARGUMENT,
               "replica 1", "weight");
  EXPECT_FAILS(s, pdv_allreduce(s, floats(s, "{1|1|[1, 1]}"), PDV_SUM), PDV_FAILED_PRECONDITION,
               "replica 2", "[2]");
  expect_device_works(s);
}

TEST_IN_BOTH_MODES(a_custom_components_refusal_reaches_the_caller_with_the_op_and_device) {
  open_context(1);
  add_box()->refused_op = "allreduce";
  pdv_scope *s = scope_on(parallel_over("cpu:0,BOX:0"));
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, pdv_allreduce(s, x, PDV_SUM), PDV_UNIMPLEMENTED, "replica 1",
               "allreduce on BOX:0");
  EXPECT_TENSOR(pdv_neg(s, x), "{-1|-1}");
}

TEST(a_failure_leaves_other_callers_ops_and_errors_alone) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *other = async_scope_on(parallel_over("cpu:*"));
  pdv_tensor *x = floats(other, "1");
  pdv_tensor *failed = fail_on(other, x, REPLICA(0));
  pdv_tensor *waiting = block_on(other, x, EVERY_REPLICA);
  latch_wait(&probes.arrived, 2);
  assert_true(pdv_tensor_is_done(failed));
  EXPECT_FAILS(s, fail_on(s, floats(s, "1"), REPLICA(1)), PDV_DATA_LOSS, "replica 1");
  latch_signal(&probes.gate);
  EXPECT_TENSOR(waiting, "{1|1}");
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS, "replica 0");
}

TEST(an_async_failure_on_one_replica_poisons_dependants_whole_and_spares_the_rest) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  pdv_tensor *x = stick_on(s, floats(s, "{1|2}"), REPLICA(1));
  pdv_tensor *dependant = pdv_neg(s, fail_on(s, x, REPLICA(0)));
  pdv_tensor *unrelated = pdv_neg(s, x);
  assert_false(pdv_tensor_is_done(dependant));
  latch_signal(&probes.gate);
  EXPECT_TENSOR(unrelated, "{-1|-2}");
  EXPECT_FAILS(s, pdv_unpack(s, dependant, 1), PDV_DATA_LOSS, "replica 0");
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS, "replica 0");
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
}

static void expect_poisoned_until_assigned(pdv_scope *s, pdv_tensor *v, const char *cause) {
  const char *advice = "assign it";
  pdv_tensor *x = floats(s, "{[5]|[6]}");
  EXPECT_FAILS(s, pdv_read(s, v), PDV_FAILED_PRECONDITION, advice, cause);
  EXPECT_FAILS(s, pdv_assign_add(s, v, x), PDV_FAILED_PRECONDITION, advice, cause);
  for (int i = 0; i < 2; i++)
    EXPECT_ERROR(pdv_tensor_read(pdv_unpack(s, v, i), &(float){0}, 4), PDV_FAILED_PRECONDITION);
  pdv_assign(s, v, x);
  pdv_assign_add(s, v, x);
  EXPECT_TENSOR(pdv_read(s, v), "{[10]|[12]}");
}

TEST_IN_BOTH_MODES(an_update_that_only_some_replicas_make_poisons_the_variable) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "[1]"));
  pdv_tensor *ragged = floats(s, "{[1]|[1, 1]}");
  EXPECT_FAILS(s, pdv_assign_add(s, v, ragged), PDV_INVALID_ARGUMENT, "replica 1");
  expect_poisoned_until_assigned(s, v, "assign_add on CPU:1");
  EXPECT_FAILS(s, pdv_assign(s, v, ragged), PDV_INVALID_ARGUMENT, "replica 1");
  expect_poisoned_until_assigned(s, v, "assign on CPU:1");
}

TEST_IN_BOTH_MODES(an_update_that_no_replica_makes_leaves_the_variable_sound) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "[1]"));
  EXPECT_FAILS(s, pdv_assign_add(s, v, floats(s, "[1, 1]")), PDV_INVALID_ARGUMENT, "replica 0");
  EXPECT_TENSOR(pdv_read(s, v), "{[1]|[1]}");
}

/* Replica 0 runs ahead and updates `v`; replica 1 will fail once the gate opens. */
static void split_an_async_update(pdv_scope *outer, pdv_tensor *v) {
  pdv_scope *s = pdv_scope_nest(outer);
  pdv_tensor *x = floats(s, "[1]");
  fail_on(s, stick_on(s, x, REPLICA(1)), REPLICA(1));
  pdv_assign_add(s, v, x);
  count_calls(s, x);
  EXPECT_OK(pdv_scope_close(s));
  AWAIT(probes.counted == 1);
}

TEST(a_replica_that_runs_ahead_of_anothers_async_failure_poisons_what_it_updated) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  pdv_tensor *v = pdv_variable(s, floats(s, "[1]"));
  split_an_async_update(s, v);
  pdv_tensor *read_meanwhile = pdv_read(s, v);
  latch_signal(&probes.gate);
  EXPECT_ERROR(pdv_tensor_wait(read_meanwhile, NULL), PDV_FAILED_PRECONDITION, "assign it");
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS);
  assert_int_equal(probes.counted, 1);
  expect_poisoned_until_assigned(sync_scope_on(rig.parallel), v, "injected");
}

TEST(an_assignment_heals_even_if_one_replica_makes_it_before_the_failure_is_known) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  pdv_tensor *v = pdv_variable(s, floats(s, "[1]"));
  split_an_async_update(s, v);
  pdv_assign(s, v, floats(s, "[7]"));
  count_calls(s, floats(s, "0"));
  AWAIT(probes.counted == 2);
  latch_signal(&probes.gate);
  EXPECT_TENSOR(pdv_read(s, v), "{[7]|[7]}");
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS);
}

typedef struct updates {
  pdv_tensor *matched, *split;
  int failing_replica;
} updates;

static void update_then_fail(pdv_scope *s, void *arg) {
  const updates *plan = arg;
  pdv_tensor *one = floats(s, "[1]");
  pdv_assign_add(s, plan->matched, one);
  pdv_assign_add(s, plan->split, one);
  pdv_assign_add(s, plan->split, fail_on(s, one, REPLICA(plan->failing_replica)));
}

TEST(a_failed_callback_poisons_the_variables_whose_updates_do_not_match) {
  pdv_scope *s = open_parallel(2);
  for (int replica = 0; replica < 2; replica++) {
    updates plan = {pdv_variable(s, floats(s, "[1]")), pdv_variable(s, floats(s, "[1]")), replica};
    EXPECT_ERROR(pdv_parallel_run(rig.parallel, update_then_fail, &plan, NULL), PDV_DATA_LOSS);
    EXPECT_TENSOR(pdv_read(s, plan.matched), "{[2]|[2]}");
    expect_poisoned_until_assigned(s, plan.split, "injected");
  }
}

static void assign_then_update(pdv_scope *s, void *v) {
  pdv_assign(s, v, floats(s, "[3]"));
  if (pdv_scope_replica(s) == 0) pdv_assign_add(s, v, v);
}

TEST(a_callback_can_heal_a_variable_and_may_let_replicas_differ_if_none_fails) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "[1]"));
  EXPECT_FAILS(s, pdv_assign(s, v, floats(s, "{1|[1]}")), PDV_INVALID_ARGUMENT);
  EXPECT_OK(pdv_parallel_run(rig.parallel, assign_then_update, v, NULL));
  EXPECT_TENSOR(pdv_read(s, v), "{[6]|[3]}");
}

static pdv_error *cancel_once_stuck(void *scope) {
  latch_wait(&probes.arrived, 1);
  pdv_scope_cancel(scope);
  return NULL;
}

static void await_recovery(pdv_scope *outer) {
  for (pdv_code code = PDV_UNAVAILABLE; code == PDV_UNAVAILABLE; nap(1e-4)) {
    pdv_scope *s = pdv_scope_nest(outer);
    floats(s, "1");
    code = pdv_error_code(pdv_scope_error(s));
    pdv_error_release(pdv_scope_close(s));
  }
  expect_device_works(outer);
}

TEST(a_caller_can_give_up_on_a_stuck_op_and_the_device_is_unavailable_until_it_is_back) {
  pdv_scope *outer = open_parallel(2);
  pdv_scope *s = pdv_scope_nest(outer);
  int canceller = start_thread(cancel_once_stuck, s);
  stick_on(s, long_vector(s, 1), REPLICA(1));
  EXPECT_OK(join_thread(canceller));
  EXPECT_ERROR(pdv_scope_close(s), PDV_CANCELLED, "block on PARALLEL:0", "replica 1 (CPU:1)");
  pdv_scope *scopes[] = {outer, async_scope_on(rig.parallel)};
  for (int i = 0; i < 2; i++) EXPECT_FAILS(scopes[i], floats(scopes[i], "1"), PDV_UNAVAILABLE);
  latch_signal(&probes.gate);
  await_recovery(outer);
}

TEST(an_op_queued_behind_a_stuck_one_is_given_up_at_its_deadline_and_never_runs) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "1");
  stick_on(async_scope_on(rig.parallel), x, EVERY_REPLICA);
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.02), count_calls(s, x)), PDV_DEADLINE_EXCEEDED,
               "count on PARALLEL:0");
  latch_signal(&probes.gate);
  await_recovery(s);
  assert_int_equal(probes.counted, 0);
}

static pdv_error *open_gate_after_stalls(void *arg UNUSED) {
  latch_wait(&probes.arrived, 1);
  int before = rig.events[PDV_EVENT_STALL];
  AWAIT(rig.events[PDV_EVENT_STALL] >= before + 2 && last_event(PDV_EVENT_STALL).replica == 1);
  latch_signal(&probes.gate);
  return NULL;
}

TEST(a_long_wait_for_an_op_is_reported_again_and_again_and_is_no_error) {
  open_context_with((pdv_context_options){.cpu_count = 2, .stall_seconds = 0.01});
  pdv_scope *s = scope_on(parallel_over("cpu:*"));
  pdv_tensor *x = floats(s, "{1|2}");
  int opener = start_thread(open_gate_after_stalls, NULL);
  EXPECT_TENSOR(stick_on(s, x, REPLICA(1)), "{1|2}");
  EXPECT_OK(join_thread(opener));
  pdv_event event = last_event(PDV_EVENT_STALL);
  assert_string_equal(event.op, "block");
  assert_string_equal(event.device, LOCAL "PARALLEL:0");
}

typedef struct asked {
  pthread_t thread;
  int count;
  bool elsewhere;
} asked;

static bool interrupt_when_asked_twice(void *arg) {
  asked *seen = arg;
  seen->elsewhere |= !pthread_equal(seen->thread, pthread_self());
  return ++seen->count == 2;
}

TEST_IN_BOTH_MODES(an_interrupt_is_asked_on_the_waiting_thread_until_it_cancels) {
  pdv_scope *outer = open_parallel(2);
  pdv_scope *interruptible = pdv_scope_nest(outer);
  asked seen = {.thread = pthread_self()};
  pdv_scope_set_interrupt(interruptible, interrupt_when_asked_twice, &seen);
  pdv_scope *s = pdv_scope_nest(interruptible);
  pdv_tensor *blocked = block_on(s, floats(s, "1"), REPLICA(1));
  EXPECT_ERROR(pdv_tensor_wait(blocked, s), PDV_CANCELLED, "the scope was cancelled");
  EXPECT_ERROR(close_and_wait(s), PDV_CANCELLED, "the scope was cancelled");
  EXPECT_OK(pdv_scope_close(interruptible));
  assert_int_equal(seen.count, 2);
  assert_false(seen.elsewhere);
  expect_device_works(outer);
}
