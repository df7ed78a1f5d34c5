/* Per-replica callbacks. */
#include "support/harness.h"

static struct {
  pdv_tensor *inputs[2];
  tensor_text texts[4];
  pdv_error *errors[4];
  pdv_scope *scope;
  pdv_tensor *kept;
} seen;

static pdv_error *run(pdv_replica_fn *callback, void *arg) {
  return pdv_parallel_run(rig.parallel, callback, arg, NULL);
}

static pdv_error *run_within(pdv_scope *limit, pdv_replica_fn *callback, void *arg,
                             pdv_release_fn *release) {
  pdv_run_options options = {.size = sizeof options, .limit = limit, .release = release};
  return pdv_parallel_run(rig.parallel, callback, arg, &options);
}

static void sum_ranks(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *rank = pdv_scalar(s, PDV_FLOAT32, pdv_scope_replica(s) + 1);
  seen.texts[pdv_scope_replica(s)] = text_of(pdv_allreduce(s, rank, PDV_SUM));
}

static void expect_next_run_works(void) {
  int count = pdv_device_replica_count(rig.parallel);
  EXPECT_OK(run(sum_ranks, NULL));
  for (int i = 0; i < count; i++)
    assert_int_equal(strtol(seen.texts[i].text, NULL, 10), count * (count + 1) / 2);
}

static void introduce(pdv_scope *s, void *calls) {
  pdv_scope *nested = pdv_scope_nest(s);
  snprintf(seen.texts[pdv_scope_replica(s)].text, sizeof(tensor_text), "%d of %d on %s, %.9s %.9s",
           pdv_scope_replica(nested), pdv_scope_replica_count(nested),
           pdv_device_name(pdv_scope_device(s)) + strlen(LOCAL), text_of(pdv_replica_id(s)).text,
           text_of(pdv_shard(s, floats(s, "[7, 8]"))).text);
  pdv_scope_fail(s, pdv_scope_close(nested));
  latch_signal(calls);
}

TEST(each_replica_is_called_once_with_a_scope_on_its_component) {
  open_context(2);
  rig.parallel = parallel_over("cpu:1,cpu:0,cpu:1");
  EXPECT_OK(run(introduce, &probes.counted));
  assert_int_equal(probes.counted, 3);
  assert_string_equal(seen.texts[0].text, "0 of 3 on CPU:1, 0 [7]");
  assert_string_equal(seen.texts[1].text, "1 of 3 on CPU:0, 1 [8]");
  assert_string_equal(seen.texts[2].text, "2 of 3 on CPU:1, 2 []");
  EXPECT_OK(pdv_parallel_run(cpu(1), introduce, &probes.counted, NULL));
  assert_string_equal(seen.texts[0].text, "0 of 1 on CPU:1, 0 [7, 8]");
}

static void branch(pdv_scope *s, void *result) {
  bool condition = value_of(pdv_identity(s, seen.inputs[0])) != 0;
  pdv_assign(s, result, pdv_mul(s, seen.inputs[1], floats(s, condition ? "2" : "4")));
}

TEST_IN_BOTH_MODES(replicas_take_their_parts_of_parallel_inputs_and_may_branch_apart) {
  pdv_scope *s = open_parallel(2);
  seen.inputs[0] = pdv_identity(s, typed(s, PDV_BOOL, "{1|0}"));
  seen.inputs[1] = floats(s, "{[1]|[2]}");
  pdv_tensor *result = pdv_variable(s, seen.inputs[1]);
  EXPECT_OK(run(branch, result));
  EXPECT_TENSOR(result, "{[2]|[8]}");
}

static void send_or_receive(pdv_scope *s, void *result) {
  if (pdv_scope_replica(s) == 0) pdv_send(s, floats(s, "[6]"), 1, "key");
  pdv_assign(s, result,
             pdv_scope_replica(s) ? pdv_recv(s, PDV_FLOAT32, 0, "key") : floats(s, "[2]"));
}

TEST(one_branch_can_send_to_another) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *result = pdv_variable(s, floats(s, "[0]"));
  EXPECT_OK(run(send_or_receive, result));
  EXPECT_TENSOR(result, "{[2]|[6]}");
}

static void keep_a_result(pdv_scope *s, void *x) {
  seen.inputs[pdv_scope_replica(s)] = pdv_tensor_retain(pdv_neg(s, x));
}

TEST(the_limits_copy_policy_applies_and_results_can_be_kept_and_packed) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *on_host = floats(scope_on(cpu(0)), "1");
  pdv_scope_set_copy_policy(s, PDV_COPY_EXPLICIT);
  EXPECT_ERROR(run_within(s, keep_a_result, on_host, NULL), PDV_INVALID_ARGUMENT, "replica 1",
               "policy");
  for (int i = 0; i < 2; i++) pdv_tensor_release(seen.inputs[i]);
  EXPECT_OK(run(keep_a_result, on_host));
  EXPECT_TENSOR(pdv_pack(s, seen.inputs, 2), "{-1|-1}");
  for (int i = 0; i < 2; i++) pdv_tensor_release(seen.inputs[i]);
}

static void fail_then_sum(pdv_scope *s, void *replicas) {
  pdv_tensor *sum = pdv_allreduce(s, fail_on(s, floats(s, "1"), *(int64_t *)replicas), PDV_SUM);
  seen.texts[pdv_scope_replica(s)] = text_of(sum);
}

TEST(a_replica_that_fails_before_a_sum_gives_everyone_its_error) {
  open_parallel(4);
  for (int replica = 0; replica < 4; replica++) {
    pdv_error *error = run(fail_then_sum, &(int64_t){REPLICA(replica)});
    assert_int_equal(EXPECT_ERROR(error, PDV_DATA_LOSS, "fail on CPU"), replica);
    for (int i = 0; i < 4; i++) EXPECT_CONTAINS(seen.texts[i].text, "injected");
    expect_next_run_works();
  }
  assert_int_equal(EXPECT_ERROR(run(fail_then_sum, &(int64_t){0xC}), PDV_DATA_LOSS), 2);
}

static void fail_or_poll(pdv_scope *s, void *arg UNUSED) {
  if (pdv_scope_replica(s) == 2) pdv_scope_fail(s, pdv_error_new(PDV_ABORTED, "mine"));
  AWAIT(pdv_scope_fail(s, pdv_scope_poll(s)));
  seen.texts[pdv_scope_replica(s)] = text_of(pdv_scope_fail(s, NULL));
}

TEST(other_replicas_can_poll_for_a_failure_and_the_caller_gets_the_real_one) {
  open_parallel(3);
  assert_int_equal(EXPECT_ERROR(run(fail_or_poll, NULL), PDV_ABORTED, "replica 2", "mine"), 2);
  EXPECT_CONTAINS(seen.texts[0].text, "CANCELLED");
}

static void sum_in_odd_dtype(pdv_scope *s, void *dtype) {
  pdv_tensor *x = floats(s, "0.1");
  if (pdv_scope_replica(s) == 0) x = pdv_cast(s, x, *(pdv_dtype *)dtype);
  seen.texts[pdv_scope_replica(s)] = text_of(pdv_allreduce(s, x, PDV_SUM));
}

TEST(mixed_dtypes_are_an_error_on_every_replica_even_of_one_size) {
  open_parallel(3);
  pdv_dtype dtypes[] = {PDV_BFLOAT16, PDV_INT32};
  for (int i = 0; i < COUNT_OF(dtypes); i++) {
    assert_int_equal(EXPECT_ERROR(run(sum_in_odd_dtype, &dtypes[i]), PDV_FAILED_PRECONDITION,
                                  pdv_dtype_name(dtypes[i]), "float32"),
                     0);
    for (int replica = 0; replica < 3; replica++)
      EXPECT_CONTAINS(seen.texts[replica].text, "dtype");
  }
  expect_next_run_works();
}

static void differ_at_the_sixth_call(pdv_scope *s, void *arg UNUSED) {
  for (int call = 1; call <= 6; call++)
    pdv_allreduce(s, floats(s, "1"), call == 6 && pdv_scope_replica(s) == 2 ? PDV_MEAN : PDV_SUM);
}

TEST(a_differing_call_is_named_by_its_number_and_replica) {
  open_parallel(4);
  EXPECT_ERROR(run(differ_at_the_sixth_call, NULL), PDV_FAILED_PRECONDITION, "call 6", "replica 2",
               "mean", "sum");
}

static void recover_and_sum_again(pdv_scope *s, void *arg) {
  pdv_scope *attempt = pdv_scope_nest(s);
  fail_then_sum(attempt, &(int64_t){REPLICA(1)});
  seen.errors[pdv_scope_replica(s)] = pdv_scope_close(attempt);
  sum_ranks(s, arg);
}

TEST(a_skipped_sum_fails_everywhere_so_replicas_can_recover_in_step) {
  open_parallel(3);
  EXPECT_OK(run(recover_and_sum_again, NULL));
  for (int i = 0; i < 3; i++) {
    EXPECT_ERROR(seen.errors[i], PDV_DATA_LOSS, "replica 1");
    assert_string_equal(seen.texts[i].text, "6");
  }
}

static void only_the_first_sums(pdv_scope *s, void *arg) {
  if (pdv_scope_replica(s) == 0) sum_ranks(s, arg);
}

TEST(a_replica_that_returns_while_another_waits_for_it_is_an_error_at_once) {
  open_parallel(2);
  assert_int_equal(EXPECT_ERROR(run(only_the_first_sums, NULL), PDV_FAILED_PRECONDITION), 1);
  expect_next_run_works();
}

/* Only the last sum has a deadline, so that a slow start cannot be taken for the fault. */
static void stick_at_step_five(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *x = long_vector(s, 1);
  for (int step = 1; step < 5; step++) x = pdv_allreduce(s, x, PDV_SUM);
  if (pdv_scope_replica(s) == 1) latch_wait(&probes.gate, 1);
  /* Replica 0 gives up only once replica 2 waits too. */
  if (pdv_scope_replica(s) == 0) {
    AWAIT(probes.arrived && others_are_asleep());
    pdv_scope_set_deadline(s, 0.2);
  }
  if (pdv_scope_replica(s) == 2) latch_signal(&probes.arrived);
  seen.errors[pdv_scope_replica(s)] = pdv_tensor_wait(pdv_allreduce(s, x, PDV_SUM), NULL);
  probes.counted++;
}

TEST(a_stuck_replica_is_named_at_the_deadline_and_the_run_can_return_without_it) {
  open_parallel(3);
  static latch released;
  pdv_error *error = run_within(NULL, stick_at_step_five, &released, signal_release);
  assert_int_equal(EXPECT_ERROR(error, PDV_DEADLINE_EXCEEDED, "call 5", "replica 1"), 1);
  assert_int_equal(released, 0);
  EXPECT_ERROR(run(sum_ranks, NULL), PDV_UNAVAILABLE);
  latch_signal(&probes.gate);
  latch_wait(&released, 1);
  for (int i = 0; i < 3; i++) EXPECT_ERROR(seen.errors[i], PDV_DEADLINE_EXCEEDED);
  expect_next_run_works();
  assert_int_equal(released, 1);
}

static void second_is_late(pdv_scope *s, void *arg) {
  if (pdv_scope_replica(s) == 1) latch_wait(&probes.gate, 1);
  sum_ranks(s, arg);
  if (pdv_scope_replica(s) == 0) latch_signal(&probes.gate);
}

TEST(a_collective_waits_as_long_as_the_context_says) {
  open_context_with((pdv_context_options){.cpu_count = 2, .collective_seconds = 0.02});
  rig.parallel = parallel_over("cpu:*");
  assert_int_equal(EXPECT_ERROR(run(second_is_late, NULL), PDV_DEADLINE_EXCEEDED), 1);
}

static pdv_error *open_gate_after_stalls(void *count) {
  AWAIT(rig.events[PDV_EVENT_STALL] >= *(int *)count);
  latch_signal(&probes.gate);
  return NULL;
}

TEST(a_scopes_deadline_takes_the_place_of_the_contexts_so_a_slow_replica_succeeds) {
  open_context_with(
      (pdv_context_options){.cpu_count = 2, .collective_seconds = 0.001, .stall_seconds = 0.01});
  rig.parallel = parallel_over("cpu:*");
  pdv_scope *limit = scope_on(cpu(0));
  pdv_scope_set_deadline(limit, 1000);
  static int stalls = 6;
  start_thread(open_gate_after_stalls, &stalls);
  EXPECT_OK(run_within(limit, second_is_late, NULL, NULL));
  assert_string_equal(seen.texts[0].text, "3");
}

static void fail_while_second_is_stuck(pdv_scope *s, void *arg UNUSED) {
  if (pdv_scope_replica(s) == 1) latch_wait(&probes.gate, 1);
  fail_on(s, floats(s, "1"), REPLICA(0));
  probes.counted++;
}

TEST(without_a_release_function_a_run_waits_for_every_callback_and_reports_stalls) {
  open_context_with((pdv_context_options){.cpu_count = 2, .stall_seconds = 0.05});
  rig.parallel = parallel_over("cpu:*");
  static int stalls = 4;
  start_thread(open_gate_after_stalls, &stalls);
  EXPECT_ERROR(run(fail_while_second_is_stuck, NULL), PDV_DATA_LOSS);
  assert_int_equal(probes.counted, 2);
  assert_string_equal(last_event(PDV_EVENT_STALL).op, "run");
}

TEST(the_argument_is_released_once_however_the_run_ends) {
  pdv_scope *limit = open_parallel(2);
  static latch released;
  EXPECT_OK(run_within(NULL, sum_ranks, &released, signal_release));
  EXPECT_ERROR(run_within(NULL, NULL, &released, signal_release), PDV_INVALID_ARGUMENT);
  pdv_scope_set_deadline(limit, 0);
  EXPECT_ERROR(run_within(limit, sum_ranks, &released, signal_release), PDV_DEADLINE_EXCEEDED);
  EXPECT_OK(close_context());
  EXPECT_ERROR(run_within(NULL, sum_ranks, &released, signal_release), PDV_FAILED_PRECONDITION);
  assert_int_equal(released, 4);
}

static void second_only_polls(pdv_scope *s, void *arg) {
  latch_signal(&probes.arrived);
  if (pdv_scope_replica(s) == 0) sum_ranks(s, arg);
  AWAIT(pdv_scope_fail(s, pdv_scope_poll(s)));
}

static pdv_error *cancel_when_all_sleep(void *limit) {
  AWAIT(probes.arrived == 2 && others_are_asleep());
  pdv_scope_cancel(limit);
  return NULL;
}

TEST(a_third_thread_can_cancel_a_run_and_then_every_thread_ends) {
  open_context(2);
  rig.parallel = parallel_over("cpu:*");
  pdv_scope *limit = scope_on(cpu(0));
  int canceller = start_thread(cancel_when_all_sleep, limit);
  EXPECT_ERROR(run_within(limit, second_only_polls, NULL, NULL), PDV_CANCELLED);
  EXPECT_OK(join_thread(canceller));
  expect_next_run_works();
  EXPECT_OK(pdv_device_remove(rig.parallel));
  AWAIT(extra_threads() == 0);
}

static pdv_error *op_on(pdv_scope *scope, pdv_device *device) {
  pdv_scope_set_device(scope, device);
  pdv_replica_id(scope);
  return pdv_scope_close(scope);
}

static void misuse(pdv_scope *s, void *other) {
  pdv_error *errors[] = {run(sum_ranks, NULL),
                         run_within(s, sum_ranks, NULL, NULL),
                         pdv_parallel_run(other, sum_ranks, NULL, NULL),
                         op_on(pdv_scope_nest(s), rig.parallel),
                         op_on(pdv_scope_nest(s), other),
                         op_on(pdv_scope_open(other), rig.parallel),
                         pdv_context_wait(rig.context, NULL),
                         pdv_scope_close(s)};
  for (int i = 0; i < COUNT_OF(errors); i++) {
    probes.counted += pdv_error_code(errors[i]) == PDV_FAILED_PRECONDITION;
    pdv_error_release(errors[i]);
  }
  pdv_scope_fail(s, op_on(pdv_scope_open(other), pdv_scope_device(s)));
}

TEST(a_replica_cannot_use_a_parallel_device_wait_for_the_context_or_close_its_scope) {
  open_parallel(2);
  EXPECT_OK(run(misuse, logger_over(parallel_over("cpu:*"))));
  assert_int_equal(probes.counted, 2 * 8);
}

static pdv_error *use_own_device(pdv_call *call UNUSED) {
  return op_on(pdv_scope_open(rig.parallel), rig.parallel);
}

TEST_IN_BOTH_MODES(nor_can_a_kernel_on_one) {
  pdv_scope *s = open_parallel(2);
  define_probe("reenter", 0, use_own_device);
  EXPECT_FAILS(s, apply(s, "reenter", floats(s, "1")), PDV_FAILED_PRECONDITION, "replica's thread");
}

static void leave_a_scope_open(pdv_scope *s, void *arg UNUSED) {
  if (pdv_scope_replica(s) == 0) return;
  seen.scope = pdv_scope_nest(s);
  seen.kept = long_vector(seen.scope, 2);
}

TEST(a_scope_that_outlives_its_callback_refuses_ops_and_can_be_closed) {
  open_parallel(2);
  EXPECT_OK(run(leave_a_scope_open, NULL));
  EXPECT_OK(close_context());
  assert_true(value_of(seen.kept) == 2);
  assert_int_equal(pdv_scope_replica(seen.scope), 0);
  EXPECT_ERROR(pdv_scope_poll(seen.scope), PDV_FAILED_PRECONDITION, "outlived");
  pdv_allreduce(seen.scope, seen.kept, PDV_SUM);
  EXPECT_ERROR(pdv_scope_close(seen.scope), PDV_FAILED_PRECONDITION, "outlived");
}
