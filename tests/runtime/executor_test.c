/* Async executors: order, pending handles, errors, limits and cancellation. */
#include "support/harness.h"

static pdv_scope *open_async(void) {
  open_context(2);
  return async_scope_on(cpu(0));
}

static pdv_error *wait_for_rig(void) { return pdv_executor_wait(rig_executor(), NULL); }

static pdv_executor *executor_with_limit(int in_flight_limit) {
  pdv_executor_options options = {.size = sizeof options, .in_flight_limit = in_flight_limit};
  pdv_executor *executor = NULL;
  EXPECT_OK(pdv_executor_create(rig.context, &options, &executor));
  return executor;
}

static pdv_scope *scope_with(pdv_executor *executor, pdv_device *device) {
  pdv_scope *s = sync_scope_on(device);
  pdv_scope_set_executor(s, executor);
  return s;
}

static struct {
  pthread_t thread;
  int count;
  float values[300];
} seen;

static pdv_error *note(pdv_call *call) {
  seen.thread = pthread_self();
  seen.values[seen.count++] = *(const float *)pdv_call_input(call, 0)->data;
  return pass_through(call);
}

TEST_IN_BOTH_MODES(ops_run_in_order_on_the_callers_thread_or_on_the_executors) {
  pdv_scope *s = open_cpus(1);
  define_probe("note", 0, note);
  seen.count = 0;
  for (int i = 0; i < COUNT_OF(seen.values); i++) apply(s, "note", pdv_scalar(s, PDV_FLOAT32, i));
  EXPECT_OK(wait_for_rig());
  assert_int_equal(seen.count, COUNT_OF(seen.values));
  for (int i = 0; i < seen.count; i++) assert_int_equal(seen.values[i], i);
  assert_int_equal(pthread_equal(seen.thread, pthread_self()) != 0, !rig.is_async);
}

TEST(a_pending_handle_has_its_dtype_and_device_and_its_shape_blocks) {
  pdv_scope *s = open_async();
  pdv_tensor *y = pdv_cast(s, block_on(s, floats(s, "[1, 2, 3]"), EVERY_REPLICA), PDV_INT16);
  assert_false(pdv_tensor_is_done(y));
  assert_int_equal(pdv_tensor_dtype(y), PDV_INT16);
  assert_ptr_equal(pdv_tensor_device(y), cpu(0));
  start_thread(open_gate_when_all_sleep, NULL);
  int rank = 0;
  int64_t dims[PDV_MAX_RANK];
  EXPECT_OK(pdv_tensor_shape(y, &rank, dims));
  assert_true(rank == 1 && dims[0] == 3 && pdv_tensor_is_done(y));
}

TEST(a_shape_error_poisons_its_output_and_is_reported_once) {
  pdv_scope *s = open_async();
  pdv_tensor *square = floats(s, "[[1, 2], [3, 4]]");
  pdv_tensor *bad = pdv_matmul(s, square, floats(s, "[[1, 2], [3, 4], [5, 6]]"));
  assert_null(pdv_scope_error(s));
  EXPECT_ERROR(pdv_tensor_read(bad, (float[4]){0}, 16), PDV_INVALID_ARGUMENT, "matmul on CPU:0");
  EXPECT_TENSOR(pdv_matmul(s, square, square), "[[7, 10], [15, 22]]");
  EXPECT_ERROR(wait_for_rig(), PDV_INVALID_ARGUMENT, "matmul", "[3, 2]");
  EXPECT_OK(wait_for_rig());
  EXPECT_ERROR(pdv_tensor_wait(bad, NULL), PDV_INVALID_ARGUMENT, "matmul");
}

static pdv_error *refuse(pdv_call *call UNUSED) {
  return pdv_error_new(PDV_INVALID_ARGUMENT, "never");
}

TEST_IN_BOTH_MODES(what_can_be_checked_at_submission_fails_there_and_never_runs) {
  pdv_scope *s = open_cpus(1);
  define_op((pdv_op_def){.name = "picky", .min_inputs = 1, .dtype_rule = refuse},
            (pdv_kernel_def){.run = note});
  seen.count = 0;
  pdv_tensor *inputs[] = {floats(s, "[[1]]"), typed(s, PDV_FLOAT64, "[[1]]")};
  pdv_tensor *output = inputs[0];
  EXPECT_ERROR(pdv_execute(s, "picky", inputs, 1, NULL, 0, NULL, 0), PDV_INVALID_ARGUMENT, "picky");
  EXPECT_ERROR(pdv_execute(s, "matmul", inputs, 2, NULL, 0, &output, 1), PDV_INVALID_ARGUMENT,
               "matmul", "float32", "float64");
  assert_null(output);
  EXPECT_OK(wait_for_rig());
  assert_int_equal(seen.count, 0);
}

TEST(a_kernels_error_comes_from_the_submission_if_sync_and_from_the_wait_if_not) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  pdv_tensor *y = NULL;
  pdv_attr everywhere = {.name = "replicas", .type = PDV_ATTR_INT, .i = EVERY_REPLICA};
  assert_int_equal(EXPECT_ERROR(pdv_execute(s, "fail", &x, 1, &everywhere, 1, &y, 1), PDV_DATA_LOSS,
                                "fail on CPU:0: injected"),
                   -1);
  EXPECT_TENSOR(count_calls(s, x), "1");
  pdv_scope_set_executor(s, rig_executor());
  EXPECT_OK(pdv_execute(s, "fail", &x, 1, &everywhere, 1, &y, 1));
  pdv_tensor_release(y);
  EXPECT_ERROR(wait_for_rig(), PDV_DATA_LOSS, "fail on CPU:0: injected");
}

TEST(a_failure_poisons_its_dependants_and_nothing_else) {
  pdv_scope *s = open_async();
  pdv_tensor *x = block_on(s, floats(s, "1"), EVERY_REPLICA);
  pdv_tensor *dependant = pdv_neg(s, pdv_add(s, x, fail_on(s, x, EVERY_REPLICA)));
  pdv_tensor *unrelated = pdv_neg(s, x);
  latch_signal(&probes.gate);
  EXPECT_ERROR(pdv_tensor_wait(dependant, NULL), PDV_DATA_LOSS, "fail on CPU:0");
  EXPECT_TENSOR(unrelated, "-1");
  EXPECT_ERROR(wait_for_rig(), PDV_DATA_LOSS);
  pdv_scope *sync = sync_scope_on(cpu(1));
  EXPECT_FAILS(sync, pdv_neg(sync, dependant), PDV_DATA_LOSS, "fail on CPU:0");
}

TEST(a_failure_stops_the_later_stateful_ops_of_its_scope_and_of_those_nested_in_it) {
  pdv_scope *parent = open_async();
  pdv_scope *s = pdv_scope_nest(parent);
  pdv_scope *child = pdv_scope_nest(s);
  pdv_tensor *x = floats(parent, "1");
  pdv_tensor *before = count_calls(s, x);
  fail_on(s, x, EVERY_REPLICA);
  pdv_tensor *after[] = {count_calls(s, x), count_calls(child, x)};
  EXPECT_TENSOR(count_calls(parent, x), "1");
  EXPECT_TENSOR(count_calls(async_scope_on(cpu(0)), x), "1");
  EXPECT_TENSOR(before, "1");
  for (int i = 0; i < 2; i++) EXPECT_ERROR(pdv_tensor_wait(after[i], NULL), PDV_DATA_LOSS);
  assert_int_equal(probes.counted, 3);
  EXPECT_OK(pdv_scope_close(child));
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_ERROR(wait_for_rig(), PDV_DATA_LOSS);
}

TEST(no_op_reads_a_variable_whose_update_a_failure_has_stopped) {
  pdv_scope *s = open_async();
  pdv_tensor *x = floats(s, "1");
  pdv_tensor *v = pdv_variable(s, x);
  fail_on(s, x, EVERY_REPLICA);
  pdv_assign_add(s, v, x);
  EXPECT_ERROR(pdv_tensor_wait(pdv_add(s, x, v), NULL), PDV_DATA_LOSS);
  EXPECT_ERROR(pdv_tensor_wait(pdv_read(s, v), NULL), PDV_DATA_LOSS);
  EXPECT_TENSOR(pdv_add(s, x, x), "2");
  EXPECT_ERROR(wait_for_rig(), PDV_DATA_LOSS);
  EXPECT_TENSOR(pdv_neg(async_scope_on(cpu(0)), v), "-1");
}

TEST(the_wait_reports_the_earliest_submitted_error_not_the_first_to_happen) {
  pdv_scope *s = open_async();
  defer(s, floats(s, "1"));
  EXPECT_ERROR(pdv_tensor_wait(fail_on(s, floats(s, "1"), EVERY_REPLICA), NULL), PDV_DATA_LOSS);
  finish_deferred(0, pdv_error_new(PDV_ABORTED, "late"));
  EXPECT_ERROR(wait_for_rig(), PDV_ABORTED, "late");
  EXPECT_OK(wait_for_rig());
}

TEST(the_contexts_wait_drains_every_executor_and_clears_their_errors) {
  pdv_scope *s = open_async();
  pdv_executor *other = executor_with_limit(0);
  pdv_scope *t = scope_with(other, cpu(1));
  pdv_assert(s, block_on(s, typed(s, PDV_BOOL, "0"), EVERY_REPLICA), "first");
  pdv_assert(t, block_on(t, typed(t, PDV_BOOL, "0"), EVERY_REPLICA), "second");
  start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_ERROR(pdv_context_wait(rig.context, NULL), PDV_INVALID_ARGUMENT, "assert");
  pdv_scope *fresh = async_scope_on(cpu(0));
  pdv_assert(fresh, typed(fresh, PDV_BOOL, "1"), NULL);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  EXPECT_OK(pdv_executor_close(other));
}

TEST(an_op_waits_for_an_input_that_another_executor_is_making) {
  pdv_scope *s = open_async();
  pdv_executor *other = executor_with_limit(0);
  pdv_tensor *x = block_on(s, floats(s, "3"), EVERY_REPLICA);
  pdv_tensor *y = pdv_neg(scope_with(other, cpu(1)), x);
  start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_TENSOR(pdv_add(sync_scope_on(cpu(0)), y, y), "-6");
  EXPECT_OK(pdv_executor_close(other));
}

static atomic_int submitted;

static pdv_error *submit_six(void *scope) {
  pdv_tensor *x = floats(scope, "1");
  for (submitted = 0; submitted < 6; submitted++) apply(scope, "turnstile", x);
  return NULL;
}

/* Each signal of the gate lets one op through. */
static pdv_error *turnstile(pdv_call *call) {
  latch_wait(&probes.gate, ++probes.arrived);
  return pass_through(call);
}

static void expect_submitter_stops_at(int passed, int count) {
  AWAIT(probes.arrived == passed + 1 && submitted >= count);
  AWAIT(others_are_asleep());
  assert_int_equal(submitted, count);
}

TEST(the_op_that_reaches_the_limit_blocks_its_caller_until_half_have_finished) {
  open_context(1);
  define_probe("turnstile", 0, turnstile);
  pdv_executor *executor = executor_with_limit(4);
  submitted = 0;
  int submitter = start_thread(submit_six, scope_with(executor, cpu(0)));
  expect_submitter_stops_at(0, 3);
  probes.gate = 1;
  expect_submitter_stops_at(1, 3);
  probes.gate = 2;
  expect_submitter_stops_at(2, 5);
  probes.gate = 6;
  EXPECT_OK(join_thread(submitter));
  EXPECT_OK(pdv_executor_close(executor));
}

TEST(with_a_limit_of_one_each_op_is_done_when_it_returns) {
  open_parallel(2);
  pdv_executor *executor = executor_with_limit(1);
  pdv_device *devices[] = {cpu(0), rig.parallel};
  for (int i = 0; i < 20; i++) {
    pdv_scope *s = scope_with(executor, devices[i % 2]);
    assert_true(pdv_tensor_is_done(pdv_neg(s, floats(s, "1"))));
  }
  EXPECT_OK(pdv_executor_close(executor));
}

TEST(closing_drains_and_returns_the_error_and_later_ops_are_refused) {
  open_parallel(2);
  pdv_executor *executor = executor_with_limit(0);
  pdv_scope *s = scope_with(executor, cpu(0));
  pdv_tensor *x = floats(s, "1");
  pdv_tensor *last = fail_on(s, count_calls(s, block_on(s, x, EVERY_REPLICA)), EVERY_REPLICA);
  start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_ERROR(pdv_executor_close(executor), PDV_DATA_LOSS);
  assert_true(pdv_tensor_is_done(last) && probes.counted == 1);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_FAILED_PRECONDITION, "neg", "closed");
  pdv_scope_set_device(s, rig.parallel);
  EXPECT_FAILS(s, pdv_replicate(s, x), PDV_FAILED_PRECONDITION, "closed");
  pdv_scope_set_executor(s, NULL);
  EXPECT_TENSOR(pdv_replicate(s, x), "{1|1}");
  AWAIT(extra_threads() == 2);
}

TEST(cancelling_an_executor_ends_what_was_submitted_and_not_what_follows) {
  pdv_scope *s = open_async();
  pdv_tensor *x = floats(s, "1");
  pdv_tensor *running = block_on(s, x, EVERY_REPLICA);
  pdv_tensor *queued = pdv_neg(s, x);
  latch_wait(&probes.arrived, 1);
  pdv_executor_cancel(rig_executor());
  EXPECT_TENSOR(pdv_neg(s, x), "-1");
  EXPECT_ERROR(pdv_tensor_wait(running, NULL), PDV_CANCELLED, "block");
  EXPECT_ERROR(pdv_tensor_wait(queued, NULL), PDV_CANCELLED, "neg");
  EXPECT_ERROR(wait_for_rig(), PDV_CANCELLED, "block");
}

TEST(closing_a_scope_does_not_wait_for_its_ops_which_keep_their_inputs) {
  pdv_scope *s = pdv_scope_nest(open_async());
  pdv_tensor *y = pdv_tensor_retain(pdv_neg(s, block_on(s, long_vector(s, 2), EVERY_REPLICA)));
  EXPECT_OK(pdv_scope_close(s));
  assert_false(pdv_tensor_is_done(y));
  latch_signal(&probes.gate);
  assert_true(value_of(y) == -2);
  pdv_tensor_release(y);
}

typedef struct report {
  latch calls;
  int turn;
  pdv_code code;
  pthread_t thread;
} report;

static void note_done(void *arg, pdv_error *error) {
  report *self = arg;
  self->turn = probes.counted++;
  self->code = pdv_error_code(error);
  self->thread = pthread_self();
  latch_signal(&self->calls);
}

TEST(completion_callbacks_run_once_in_order_with_the_poison) {
  pdv_scope *s = open_async();
  pdv_tensor *good = block_on(s, floats(s, "1"), EVERY_REPLICA);
  pdv_tensor *bad = fail_on(s, good, EVERY_REPLICA);
  pdv_tensor *watched[] = {good, good, bad, bad};
  static report reports[4];
  for (int i = 0; i < 3; i++) EXPECT_OK(pdv_tensor_on_done(watched[i], note_done, &reports[i]));
  assert_int_equal(probes.counted, 0);
  latch_signal(&probes.gate);
  EXPECT_ERROR(wait_for_rig(), PDV_DATA_LOSS);
  EXPECT_OK(pdv_tensor_on_done(watched[3], note_done, &reports[3]));
  for (int i = 0; i < 4; i++) {
    assert_int_equal(reports[i].calls, 1);
    assert_int_equal(reports[i].turn, i);
    assert_int_equal(reports[i].code, i < 2 ? PDV_OK : PDV_DATA_LOSS);
    assert_int_equal(pthread_equal(reports[i].thread, pthread_self()) != 0, i == 3);
  }
}

static struct {
  pdv_executor *executor;
  pdv_tensor *later;
  pdv_error *errors[4];
} waits;

static void wait_for_everything(void *arg UNUSED, pdv_error *error UNUSED) {
  waits.errors[0] = pdv_executor_wait(waits.executor, NULL);
  waits.errors[1] = pdv_context_wait(rig.context, NULL);
  waits.errors[2] = pdv_tensor_wait(waits.later, NULL);
  pdv_scope *s = pdv_scope_open(pdv_tensor_device(waits.later));
  pdv_neg(s, waits.later);
  waits.errors[3] = pdv_scope_close(s);
}

TEST(a_completion_callback_that_waits_for_later_work_is_refused) {
  pdv_scope *s = open_async();
  pdv_tensor *first = block_on(s, floats(s, "1"), EVERY_REPLICA);
  waits.executor = rig_executor();
  waits.later = pdv_neg(s, first);
  EXPECT_OK(pdv_tensor_on_done(first, wait_for_everything, NULL));
  latch_signal(&probes.gate);
  EXPECT_OK(wait_for_rig());
  for (int i = 0; i < COUNT_OF(waits.errors); i++)
    EXPECT_ERROR(waits.errors[i], PDV_FAILED_PRECONDITION, "cannot wait");
}

static pdv_error *wait_for_own_executor(pdv_call *call UNUSED) {
  return pdv_executor_wait(waits.executor, NULL);
}

static pdv_error *close_own_executor(pdv_call *call) {
  pdv_error *error = pdv_executor_close(waits.executor);
  return error ? error : pass_through(call);
}

TEST(a_kernel_cannot_wait_for_its_executor_but_can_close_it) {
  open_context(1);
  define_probe("wait", 0, wait_for_own_executor);
  define_probe("close", 0, close_own_executor);
  waits.executor = executor_with_limit(0);
  pdv_scope *s = scope_with(waits.executor, cpu(0));
  pdv_tensor *x = block_on(s, floats(s, "1"), EVERY_REPLICA);
  apply(s, "wait", apply(s, "close", x));
  latch_signal(&probes.gate);
  EXPECT_ERROR(pdv_context_wait(rig.context, NULL), PDV_FAILED_PRECONDITION, "pdv_executor_wait");
}

static int64_t allocations(void) {
  return pdv_device_counter(cpu(0), PDV_COUNT_ALLOCATIONS) +
         pdv_device_counter(cpu(1), PDV_COUNT_ALLOCATIONS);
}

TEST(an_input_that_nobody_else_holds_becomes_the_output) {
  open_parallel(2);
  pdv_device *devices[] = {cpu(0), rig.parallel, logger_over(rig.parallel)};
  for (int i = 0; i < COUNT_OF(devices); i++) {
    pdv_scope *s = async_scope_on(devices[i]);
    pdv_tensor *kept = long_vector(s, 1);
    pdv_tensor *dropped = long_vector(s, 2);
    EXPECT_OK(wait_for_rig());
    int64_t before = allocations();
    probes.gate = 0;
    block_on(s, kept, EVERY_REPLICA);
    pdv_tensor *sum = pdv_add(s, kept, dropped);
    pdv_scope_drop(s, dropped);
    latch_signal(&probes.gate);
    assert_true(value_of(sum) == 3 && value_of(kept) == 1);
    assert_int_equal(allocations(), before);
  }
}

TEST(an_input_is_never_overwritten_while_anything_can_still_see_it) {
  open_parallel(2);
  pdv_scope *host = sync_scope_on(cpu(0));
  pdv_scope *both = sync_scope_on(rig.parallel);
  pdv_scope *twice = sync_scope_on(parallel_over("cpu:0,cpu:0"));
  static float lent[LONG_VECTOR] = {1};
  pdv_tensor *inputs[] = {
      long_vector(host, 1),
      long_vector(host, 1),
      long_vector(both, 1),
      long_vector(both, 1),
      long_vector(both, 1),
      pdv_borrow(host, PDV_FLOAT32, 1, (int64_t[]){LONG_VECTOR}, lent, NULL, NULL)};
  pdv_tensor *views[] = {pdv_reshape(host, inputs[0], 2, (int64_t[]){2, -1}),
                         pdv_variable(host, inputs[1]), pdv_unpack(both, inputs[2], 1),
                         pdv_identity(both, inputs[3]), pdv_variable(both, inputs[4])};
  pdv_tensor *part = long_vector(host, 1);
  pdv_tensor *packed = pdv_pack(twice, (pdv_tensor *[]){part, part}, 2);
  pdv_scope_drop(host, part);

  pdv_scope *s = async_scope_on(pdv_tensor_device(packed));
  block_on(s, packed, EVERY_REPLICA);
  pdv_tensor *negated = pdv_neg(s, packed);
  pdv_scope_drop(twice, packed);
  for (int i = 0; i < COUNT_OF(inputs); i++) {
    pdv_device *device = pdv_tensor_device(inputs[i]);
    pdv_scope *owner = device == rig.parallel ? both : host;
    pdv_scope_set_device(s, device);
    block_on(s, pdv_scalar(owner == both ? s : host, PDV_FLOAT32, 0), EVERY_REPLICA);
    pdv_neg(s, inputs[i]);
    pdv_scope_drop(owner, inputs[i]);
  }
  latch_signal(&probes.gate);
  EXPECT_OK(wait_for_rig());
  for (int i = 0; i < COUNT_OF(views); i++) assert_true(value_of(views[i]) == 1);
  assert_true(value_of(negated) == -1 && lent[0] == 1);
}
