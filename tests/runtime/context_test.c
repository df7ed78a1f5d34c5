/* A context's events, and its end. */
#include "support/box_device.h"
#include "support/harness.h"

TEST(a_context_needs_no_options_and_starts_no_thread) {
  EXPECT_OK(pdv_context_create(NULL, &rig.context));
  assert_true(pdv_context_device_count(rig.context) >= 1);
  pdv_scope *s = scope_on(cpu(0));
  EXPECT_TENSOR(pdv_neg(s, floats(s, "1")), "-1");
  assert_int_equal(extra_threads(), 0);
  assert_string_equal(pdv_version(), PDV_VERSION);
}

TEST(nothing_is_logged_unless_asked_for) {
  pdv_scope *s = open_parallel(2);
  pdv_scope_drop(s, pdv_neg(s, long_vector(s, 1)));
  for (int kind = 0; kind < COUNT_OF(rig.events); kind++) assert_int_equal(rig.events[kind], 0);
}

TEST_IN_BOTH_MODES(placement_is_logged_for_a_parallel_device_and_each_component) {
  open_context_with((pdv_context_options){.cpu_count = 2, .log_placement = true});
  pdv_scope *s = scope_on(parallel_over("cpu:*"));
  EXPECT_TENSOR(pdv_neg(s, floats(s, "{1|2}")), "{-1|-2}");
  assert_int_equal(rig.events[PDV_EVENT_PLACEMENT], 3);
  pdv_event event = last_event(PDV_EVENT_PLACEMENT);
  assert_true(event.size == sizeof event && event.replica == -1);
  assert_string_equal(event.op, "neg");
  assert_string_equal(event.device, LOCAL "CPU:1");
  assert_string_equal(event.message, "neg runs on CPU:1");
}

TEST(memory_is_logged_as_it_is_handed_out_and_back_until_the_close) {
  open_context_with((pdv_context_options){.cpu_count = 1, .log_memory = true});
  pdv_scope *s = scope_on(cpu(0));
  pdv_scope_drop(s, floats(s, "[1, 2]"));
  pdv_event event = last_event(PDV_EVENT_FREE);
  assert_int_equal(event.bytes, 8);
  assert_string_equal(event.op, "");
  assert_string_equal(event.message, "free 8 bytes on CPU:0");
  pdv_tensor *x = floats(s, "[1, 2, 3]");
  assert_int_equal(last_event(PDV_EVENT_ALLOCATE).bytes, 12);
  EXPECT_OK(close_context());
  pdv_scope_drop(s, x);
  assert_int_equal(rig.events[PDV_EVENT_ALLOCATE], 2);
  assert_int_equal(rig.events[PDV_EVENT_FREE], 1);
}

static void linger_in_hook(void *left, const pdv_event *event) {
  if (event->kind != PDV_EVENT_FREE) return;
  latch_signal(&probes.arrived);
  AWAIT(probes.gate && others_are_asleep());
  latch_signal(left);
}

static pdv_error *release_tensor(void *tensor) {
  pdv_tensor_release(tensor);
  return NULL;
}

TEST(the_close_waits_for_a_hook_that_is_running) {
  static latch left;
  open_context_with(
      (pdv_context_options){.log_memory = true, .hook = linger_in_hook, .hook_arg = &left});
  pdv_scope *s = scope_on(cpu(0));
  pdv_tensor *x = pdv_tensor_retain(floats(s, "1"));
  pdv_scope_drop(s, x);
  start_thread(release_tensor, x);
  latch_wait(&probes.arrived, 1);
  latch_signal(&probes.gate);
  EXPECT_OK(close_context());
  assert_int_equal(left, 1);
}

TEST_IN_BOTH_MODES(after_the_close_tensors_stay_readable_and_scopes_refuse_ops) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = pdv_neg(s, floats(s, "{[1]|[2, 3]}"));
  pdv_tensor *v = pdv_variable(s, x);
  pdv_tensor *plain = long_vector(scope_on(cpu(1)), 4);
  EXPECT_OK(close_context());
  AWAIT(extra_threads() == 0);
  EXPECT_TENSOR(x, "{[-1]|[-2, -3]}");
  EXPECT_TENSOR(v, "{[-1]|[-2, -3]}");
  assert_true(value_of(plain) == 4);
  assert_string_equal(pdv_device_name(pdv_tensor_device(x)), LOCAL "PARALLEL:0");
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_FAILED_PRECONDITION, "context is closed");
  EXPECT_FAILS(s, floats(s, "1"), PDV_FAILED_PRECONDITION, "context is closed");
  EXPECT_FAILS(s, pdv_copy(s, plain, pdv_tensor_device(plain)), PDV_FAILED_PRECONDITION);
  EXPECT_ERROR(pdv_device_remove(pdv_tensor_device(x)), PDV_NOT_FOUND);
}

TEST(the_last_handle_can_go_on_another_thread_long_after_its_context) {
  open_parallel(2);
  pdv_scope *s = pdv_scope_open(parallel_over("PARALLEL:0,cpu:1"));
  pdv_tensor *x = pdv_tensor_retain(pdv_variable(s, long_vector(s, 3)));
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_OK(close_context());
  assert_true(value_of(x) == 3);
  EXPECT_OK(join_thread(start_thread(release_tensor, x)));
}

TEST(a_part_outlives_its_whole_and_their_devices) {
  open_parallel(2);
  pdv_scope *s = pdv_scope_open(parallel_over("PARALLEL:0,cpu:1"));
  pdv_tensor *x = pdv_neg(s, long_vector(s, 3));
  pdv_tensor *part = pdv_tensor_retain(pdv_unpack(s, pdv_unpack(s, x, 0), 1));
  pdv_tensor *view = pdv_tensor_retain(pdv_unpack(s, pdv_identity(s, x), 1));
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_OK(close_context());
  assert_true(value_of(part) == -3);
  pdv_tensor_release(part);
  assert_true(value_of(view) == -3);
  assert_string_equal(pdv_device_name(pdv_tensor_device(view)), LOCAL "CPU:1");
  pdv_tensor_release(view);
}

static pdv_error *open_gate_once_closed(void *device) {
  for (pdv_error *error = NULL; !error; pdv_error_release(error)) {
    nap(1e-4);
    pdv_scope *s = pdv_scope_open(device);
    floats(s, "1");
    error = pdv_scope_close(s);
  }
  latch_signal(&probes.gate);
  return NULL;
}

static void expect_close_finishes_work_on(pdv_device *device) {
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *x = floats(s, "2");
  block_on(s, x, EVERY_REPLICA);
  pdv_scope_set_device(s, device);
  pdv_tensor *y = pdv_neg(s, pdv_replicate(s, x));
  start_thread(open_gate_once_closed, cpu(0));
  EXPECT_OK(close_context());
  assert_true(pdv_tensor_is_done(y));
  EXPECT_OK(pdv_tensor_wait(y, NULL));
}

TEST(the_close_lets_queued_work_finish_on_a_device_that_runs_ops_of_its_own) {
  open_context(1);
  expect_close_finishes_work_on(add_box()->device);
}

TEST(the_close_lets_queued_work_finish_on_a_nested_device_that_has_yet_to_start_its_threads) {
  open_parallel(2);
  expect_close_finishes_work_on(logger_over(parallel_over("PARALLEL:0,cpu:0")));
}

TEST(the_close_returns_an_error_that_no_wait_has_reported) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  fail_on(s, block_on(s, floats(s, "1"), EVERY_REPLICA), REPLICA(1));
  start_thread(open_gate_once_closed, cpu(0));
  EXPECT_ERROR(close_context(), PDV_DATA_LOSS, "replica 1");
}

static pdv_error *close_on_replica_zero(pdv_call *call) {
  /* A replica that the op had yet to reach would refuse it. */
  latch_signal(&probes.arrived);
  latch_wait(&probes.arrived, pdv_call_replica_count(call));
  pdv_error *error = pdv_call_replica(call) == 0 ? close_context() : NULL;
  return error ? error : pass_through(call);
}

TEST_IN_BOTH_MODES(a_kernel_can_close_its_own_context) {
  pdv_scope *s = open_parallel(3);
  define_probe("close", 0, close_on_replica_zero);
  EXPECT_TENSOR(apply(s, "close", floats(s, "{1|2|3}")), "{1|2|3}");
  assert_null(rig.context);
  AWAIT(extra_threads() == 0);
}

static void close_when_done(void *closed, pdv_error *error UNUSED) {
  pdv_error_release(close_context());
  latch_signal(closed);
}

TEST(so_can_a_completion_callback_with_work_queued_behind_it) {
  static latch closed;
  open_context(1);
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *x = block_on(s, floats(s, "1"), EVERY_REPLICA);
  pdv_tensor *later = pdv_neg(s, x);
  EXPECT_OK(pdv_tensor_on_done(x, close_when_done, &closed));
  latch_signal(&probes.gate);
  latch_wait(&closed, 1);
  EXPECT_TENSOR(later, "-1");
  AWAIT(extra_threads() == 0);
}

static pdv_error *work_until_refused(void *scope) {
  pdv_error *error = NULL;
  while (!error) {
    pdv_scope *s = pdv_scope_nest(scope);
    error = pdv_tensor_wait(pdv_allreduce(s, count_calls(s, long_vector(s, 1)), PDV_SUM), NULL);
    pdv_error_release(pdv_scope_close(s));
  }
  return error;
}

TEST(a_close_that_races_with_other_threads_ops_refuses_them_and_never_hangs) {
  open_parallel(2);
  pdv_device *nested = parallel_over("PARALLEL:0,cpu:0");
  int threads[] = {start_thread(work_until_refused, sync_scope_on(rig.parallel)),
                   start_thread(work_until_refused, sync_scope_on(nested)),
                   start_thread(work_until_refused, async_scope_on(nested))};
  AWAIT(probes.counted > 100);
  pdv_error_release(close_context());
  for (int i = 0; i < COUNT_OF(threads); i++)
    EXPECT_ERROR(join_thread(threads[i]), PDV_FAILED_PRECONDITION, "closed");
  pdv_error_release(pdv_executor_wait(rig_executor(), NULL));
}
