/* Contexts, devices and ops, when the host is short of memory. */
#include "base/error.h"
#include "support/harness.h"
#include "support/mock_device.h"
#include "support/shortage.h"

/* An inner device starts more threads for its first op under another. */
static pdv_error *use_once(pdv_device *device) {
  pdv_scope *s = pdv_scope_open(device);
  pdv_replica_id(s);
  return pdv_scope_close(s);
}

static pdv_error *create_everything(void) {
  pdv_context_options options = {.size = sizeof options, .cpu_count = 2};
  pdv_context *context = NULL;
  pdv_device *device = NULL;
  pdv_executor *executor = NULL;
  pdv_error *error = pdv_context_create(&options, &context);
  if (!error) error = pdv_parallel_create(context, "cpu:0", NULL, &device);
  if (!error) error = pdv_parallel_create(context, "PARALLEL:0", NULL, &device);
  if (!error) error = use_once(device);
  if (!error) error = pdv_composite_device(context, "cpu:*", NULL, &device);
  if (!error) error = pdv_executor_create(context, NULL, &executor);
  error = pdvi_error_first(error, pdv_executor_close(executor));
  error = pdvi_error_first(error, pdv_context_close(context));
  return error;
}

TEST(creation_fails_cleanly) { sweep(create_everything, NULL); }

static pdv_error *trace_a_function(void) {
  pdv_trace *trace = NULL;
  pdv_program_list *programs = NULL;
  char *summary = NULL;
  pdv_error *error = pdv_trace_start(rig.context, NULL, &trace);
  if (error) return error;
  pdv_scope *r = pdv_function_begin(rig.context, "f");
  pdv_tensor *x = pdv_neg(r, pdv_parameter(r, PDV_FLOAT32));
  if (!(error = pdv_function_end(r, &x, 1))) {
    error = pdvi_error_first(use_once(rig.parallel), pdv_programs_list(rig.context, &programs));
    error = pdvi_error_first(error, pdv_function_remove(rig.context, "f"));
  }
  pdv_trace_stop(trace);
  if (!error) error = pdv_trace_summary(trace, &summary);
  if (!error) error = pdv_trace_write(trace, "/dev/null");
  pdv_text_free(summary);
  pdv_programs_free(programs);
  pdv_trace_free(trace);
  return error;
}

TEST(tracing_fails_cleanly) {
  open_parallel(2);
  sweep(trace_a_function, NULL);
}

static pdv_device *device;
static pdv_executor *executor;
static latch loans;

static void end_loan(void *arg UNUSED) { loans--; }

static void ignore_done(void *arg UNUSED, pdv_error *error UNUSED) {}

static void add_sum(pdv_scope *s, void *v) { pdv_assign_add(s, v, pdv_allreduce(s, v, PDV_SUM)); }

static pdv_error *train(void) {
  static const float ones[LONG_VECTOR] = {1, 1};
  pdv_scope *s = pdv_scope_open(device);
  pdv_scope_set_executor(s, executor);
  loans++;
  pdv_tensor *x = pdv_borrow(s, PDV_FLOAT32, 1, (int64_t[]){LONG_VECTOR}, ones, end_loan, NULL);
  pdv_tensor *v = pdv_variable(s, pdv_replicate(s, x));
  pdv_assign_add(s, v, pdv_allreduce(s, v, PDV_MEAN));
  pdv_tensor *updated = pdv_read(s, v);
  pdv_scope_fail(s, pdv_tensor_on_done(updated, ignore_done, NULL));
  if (executor) pdv_scope_fail(s, pdv_executor_wait(executor, NULL));
  if (!pdv_scope_error(s)) pdv_scope_fail(s, pdv_parallel_run(device, add_sum, v, NULL));
  pdv_tensor *part = pdv_sum_all(s, v);
  while (!pdv_scope_error(s) && pdv_device_component_count(pdv_tensor_device(part)))
    part = pdv_unpack(s, part, 0);
  float total = 0;
  pdv_error *error = pdv_tensor_read(part, &total, sizeof total);
  if (!error && total != 4.0 * (1 + pdv_device_replica_count(device)))
    error = pdv_error_new(PDV_INTERNAL, "%g", total);
  error = pdvi_error_first(error, pdv_scope_close(s));
  error = pdvi_error_first(error, pdv_context_wait(rig.context, NULL));
  return error;
}

/* Spare records would hide the allocations. */
static void recover_and_cool_down(void) {
  EXPECT_OK(train());
  assert_int_equal(loans, 0);
  AWAIT(others_are_asleep());
  pdv_context_clear_caches(rig.context);
}

TEST_IN_BOTH_MODES(training_fails_cleanly_and_works_once_memory_is_back) {
  open_parallel(2);
  /* Five parts do not fit in a handle. */
  device = parallel_over("PARALLEL:0,cpu:*,cpu:*");
  if (!rig.is_async) device = logger_over(device);
  executor = rig.is_async ? rig_executor() : NULL;
  recover_and_cool_down();
  sweep(train, recover_and_cool_down);
  device = NULL;
  executor = NULL;
}

static pdv_error *add_on_two_queues(void) {
  pdv_scope *writer = pdv_scope_open(device);
  pdv_scope *reader = pdv_scope_open(device);
  pdv_tensor *x = floats(writer, "1");
  pdv_tensor *y = pdv_add(writer, x, x);
  float sum = 0;
  pdv_error *error = pdv_tensor_read(pdv_add(reader, x, y), &sum, sizeof sum);
  if (!error && sum != 3) error = pdv_error_new(PDV_INTERNAL, "%g", sum);
  error = pdvi_error_first(error, pdv_scope_close(reader));
  error = pdvi_error_first(error, pdv_scope_close(writer));
  pdv_context_clear_caches(rig.context);
  return error;
}

TEST(work_whose_fence_cannot_be_noted_is_waited_for_instead) {
  open_context(1);
  device = add_mock("MOCK")->device;
  EXPECT_OK(add_on_two_queues());
  sweep(add_on_two_queues, NULL);
  device = NULL;
}

TEST(a_warm_step_asks_the_host_for_nothing) {
  pdv_scope *outer = open_parallel(3);
  pdv_tensor *v = pdv_variable(outer, long_vector(outer, 0));
  for (int step = 0; step < 50; step++) {
    if (step == 10) allocations = 0;
    pdv_scope *s = pdv_scope_open(rig.parallel);
    add_sum(s, v);
    EXPECT_OK(pdv_parallel_run(rig.parallel, add_sum, v, NULL));
    EXPECT_OK(pdv_scope_close(s));
  }
  assert_int_equal(allocations, 0);
}
