/* Ops, copies and variables on one remote device. */
#include "remote/workers.h"

TEST(workers_offer_their_plain_devices_by_task) {
  open_workers(2);
  const char *names[] = {LOCAL "CPU:0", WORKER(0) "CPU:0", WORKER(0) "CPU:1", WORKER(1) "CPU:0",
                         WORKER(1) "CPU:1"};
  assert_int_equal(pdv_context_device_count(rig.context), COUNT_OF(names));
  for (int i = 0; i < COUNT_OF(names); i++)
    assert_string_equal(pdv_device_name(pdv_context_device(rig.context, i)), names[i]);
  assert_string_equal(pdv_device_type(remote_cpu(1, 1)), "CPU");
}

TEST_IN_BOTH_MODES(a_result_stays_remote_until_it_is_read_and_goes_when_it_is_released) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *x = floats(s, "[[1, 2], [3, 4]]");
  pdv_tensor *product = pdv_matmul(s, x, x);
  assert_ptr_equal(pdv_tensor_device(product), remote_cpu(0, 0));
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_int_equal(info_of(0).tensor_count, 2);
  assert_int_equal(pdv_device_counter(cpu(0), PDV_COUNT_COPIES_IN), 0);
  EXPECT_TENSOR(product, "[[7, 10], [15, 22]]");

  /* No later request carries these releases. */
  pdv_scope_drop(s, product);
  pdv_scope_drop(s, x);
  AWAIT(workers.bytes == 0);
  assert_int_equal(info_of(0).tensor_count, 0);
  assert_int_equal(info_of(0).tensor_bytes, 0);
}

TEST_IN_BOTH_MODES(inputs_are_copied_between_any_two_processes) {
  pdv_scope *s = open_workers(2);
  pdv_tensor *first = floats(s, "[1, 2]");
  pdv_tensor *local = floats(scope_on(cpu(0)), "[10, 20]");
  pdv_scope *second = scope_on(remote_cpu(1, 1));
  pdv_tensor *sum = pdv_add(second, first, local);
  assert_ptr_equal(pdv_tensor_device(sum), remote_cpu(1, 1));
  EXPECT_TENSOR(pdv_neg(scope_on(cpu(0)), sum), "[-11, -22]");
  EXPECT_TENSOR(pdv_copy(s, sum, remote_cpu(1, 0)), "[11, 22]");
  pdv_scope_set_copy_policy(second, PDV_COPY_EXPLICIT);
  EXPECT_FAILS(second, pdv_neg(second, first), PDV_INVALID_ARGUMENT, WORKER(0) "CPU:0");
}

TEST(a_tensor_larger_than_any_message_goes_there_and_back) {
  enum { COUNT = 700001 };
  pdv_scope *s = open_workers(1);
  int32_t *values = malloc(COUNT * sizeof *values);
  for (int i = 0; i < COUNT; i++) values[i] = i;
  pdv_tensor *x = pdv_constant(s, PDV_INT32, 1, (int64_t[]){COUNT}, values);
  memset(values, 0, COUNT * sizeof *values);
  EXPECT_OK(pdv_tensor_read(pdv_replicate(s, x), values, COUNT * sizeof *values));
  int wrong = 0;
  for (int i = 0; i < COUNT; i++) wrong += values[i] != i;
  free(values);
  assert_int_equal(wrong, 0);
}

TEST_IN_BOTH_MODES(one_block_serves_under_two_shapes_at_once) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *row = floats(s, "[1, 2]");
  pdv_tensor *column = pdv_reshape(s, row, 2, (int64_t[]){2, 1});
  EXPECT_TENSOR(pdv_mul(s, column, row), "[[1, 2], [2, 4]]");
  EXPECT_TENSOR(pdv_sum_all(s, floats(s, "[]")), "0");
}

TEST_IN_BOTH_MODES(a_variable_changes_in_place_and_its_snapshots_do_not) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *variable = pdv_variable(s, long_vector(s, 1));
  pdv_tensor *delta = long_vector(s, 2);
  pdv_assign_add(s, variable, delta);
  pdv_tensor *before = pdv_read(s, variable);
  for (int i = 0; i < 3; i++) pdv_assign_add(s, variable, delta);
  assert_true(value_of(pdv_read(s, variable)) == 9 && value_of(before) == 3);
  /* The variable draws the op, wherever that was asked for. */
  pdv_assign_add(sync_scope_on(cpu(0)), variable, delta);
  assert_true(value_of(variable) == 11);
}

TEST(work_leaves_the_process_only_if_a_pattern_names_the_job) {
  pdv_scope *s = open_workers(2);
  pdv_tensor *x = floats(s, "1");
  pdv_scope_set_placement(s, "/job:worker/task:1");
  assert_ptr_equal(pdv_tensor_device(pdv_neg(s, x)), remote_cpu(1, 0));
  pdv_scope_set_placement(s, "");
  assert_ptr_equal(pdv_tensor_device(pdv_neg(s, x)), cpu(0));
  pdv_scope_set_placement(s, "CPU:1");
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_INVALID_ARGUMENT, "CPU:1");
}

TEST_IN_BOTH_MODES(a_kernels_error_names_its_worker_and_harms_nothing) {
  pdv_scope *s = open_workers(2);
  pdv_scope_set_device(s, remote_cpu(1, 1));
  pdv_tensor *x = floats(s, "3");
  EXPECT_FAILS(s, fail_on(s, x, EVERY_REPLICA), PDV_DATA_LOSS,
               "worker 1 (process 2): fail on CPU:1: injected");
  EXPECT_TENSOR(pdv_neg(s, x), "-3");
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_int_equal(info_of(1).tensor_count, 2);
}

TEST(an_async_failure_reaches_its_dependents_and_stops_later_updates) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *one = floats(s, "1");
  pdv_tensor *variable = pdv_variable(s, one);
  pdv_scope *async = async_scope_on(remote_cpu(0, 0));
  pdv_assign_add(async, variable, one);
  pdv_tensor *dependent = pdv_neg(async, fail_on(async, one, EVERY_REPLICA));
  pdv_tensor *independent = pdv_neg(async, one);
  pdv_assign_add(async, variable, one);
  pdv_assign(async, variable, one);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS, "injected");
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  EXPECT_ERROR(pdv_tensor_read(dependent, &(float){0}, sizeof(float)), PDV_DATA_LOSS, "injected");
  EXPECT_TENSOR(independent, "-1");
  EXPECT_FAILS(s, pdv_assign(s, variable, dependent), PDV_DATA_LOSS, "injected");
  EXPECT_TENSOR(variable, "2");
}

TEST(async_ops_travel_in_batches_and_the_executor_waits_for_them) {
  enum { OPS = 500 };
  pdv_scope *s = open_workers(1);
  pdv_tensor *one = floats(s, "1");
  int64_t before = info_of(0).batch_count;
  pdv_scope *async = async_scope_on(remote_cpu(0, 0));
  pdv_tensor *sum = stick_on(async, one, EVERY_REPLICA);
  for (int i = 0; i < OPS; i++) sum = pdv_add(async, sum, one);
  EXPECT_OK(pdv_tensor_wait(sum, NULL));
  pdv_scope *limit = sync_scope_on(cpu(0));
  pdv_scope_set_deadline(limit, 0.002);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), limit), PDV_DEADLINE_EXCEEDED);
  latch_signal(&probes.gate);
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  EXPECT_TENSOR(sum, "501");
  assert_in_range(info_of(0).batch_count - before, 2, OPS / 20);
}

TEST(a_deadline_stops_the_kernel_and_names_the_worker) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.02), block_on(s, x, EVERY_REPLICA)),
               PDV_DEADLINE_EXCEEDED, "gave up waiting for worker 0 (process 1)");
  EXPECT_TENSOR(pdv_neg(s, x), "-1");
}

TEST(a_deaf_kernel_is_left_behind_and_its_result_is_freed) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.02), stick_on(s, x, EVERY_REPLICA)),
               PDV_DEADLINE_EXCEEDED, "gave up waiting for worker 0 (process 1)");
  EXPECT_TENSOR(pdv_neg(sync_scope_on(remote_cpu(0, 1)), floats(sync_scope_on(cpu(0)), "2")), "-2");
  latch_signal(&probes.gate);
  assert_int_equal(info_of(0).tensor_count, 2);
}

static pdv_error *count_up(pdv_call *call) {
  int64_t count = (int64_t) * (const float *)pdv_call_input(call, 0)->data;
  pdv_error *error = pdv_call_set_shape(call, 0, 1, &count);
  if (!error) error = pdv_call_allocate(call, 0);
  for (int64_t i = 0; !error && i < count; i++)
    ((float *)pdv_call_output(call, 0)->data)[i] = (float)i;
  return error;
}

static pdv_error *add_count_up(pdv_context *context) {
  pdv_op_def op = {sizeof op, "count_up", .min_inputs = 1, .output_count = 1};
  pdv_kernel_def kernel = {sizeof kernel, op.name, "CPU", .run = count_up};
  pdv_error *error = pdv_op_register(context, &op);
  return error ? error : pdv_kernel_register(context, &kernel);
}

TEST_IN_BOTH_MODES(an_op_that_only_the_worker_has_runs_there) {
  workers.prepare = add_count_up;
  pdv_scope *s = open_workers(1);
  EXPECT_TENSOR(pdv_neg(s, apply(s, "count_up", floats(s, "3"))), "[-0, -1, -2]");
  EXPECT_TENSOR(apply(s, "count_up", floats(s, "0")), "[]");
  EXPECT_FAILS(s, apply(s, "absent", floats(s, "0")), PDV_NOT_FOUND, "worker 0", "absent");
}

TEST(a_registered_name_of_any_length_is_no_malformed_message) {
  pdv_scope *s = open_workers(1);
  char name[2000] = {0};
  memset(name, 'x', sizeof name - 1);
  define_probe(name, 0, NULL);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, apply(s, name, x), PDV_NOT_FOUND, "worker 0");
  EXPECT_TENSOR(pdv_neg(s, x), "-1");
}

TEST(an_op_that_the_two_sides_define_differently_is_an_error) {
  workers.prepare = add_count_up;
  pdv_scope *s = open_workers(1);
  define_probe("count_up", 0, NULL);
  EXPECT_FAILS(s, apply(s, "count_up", floats(s, "3")), PDV_FAILED_PRECONDITION, "differently");
}

TEST(this_processs_memory_cannot_be_lent_to_another) {
  pdv_scope *s = open_workers(1);
  latch released = 0;
  EXPECT_FAILS(s, pdv_borrow(s, PDV_FLOAT32, 0, NULL, &(float){1}, signal_release, &released),
               PDV_INVALID_ARGUMENT, "use pdv_constant");
  assert_int_equal(released, 1);
}

TEST(closing_frees_everything_on_every_worker) {
  pdv_scope *s = open_workers(2);
  pdv_tensor *x = long_vector(s, 1);
  pdv_variable(sync_scope_on(remote_cpu(1, 1)), x);
  assert_true(info_of(1).tensor_bytes > 0 && workers.contexts == 2);
  EXPECT_OK(close_context());
  assert_true(workers.bytes == 0 && workers.contexts == 0);
  float values[LONG_VECTOR];
  EXPECT_ERROR(pdv_tensor_read(x, values, sizeof values), PDV_FAILED_PRECONDITION,
               "worker 0 (process 1): the context is closed");
}

TEST(two_contexts_on_one_worker_share_nothing) {
  pdv_scope *s = open_workers(1);
  pdv_tensor *x = floats(s, "5");
  pdv_context *other = NULL;
  EXPECT_OK(pdv_context_create(NULL, &other));
  EXPECT_OK(pdv_remote_connect(other, workers.cluster, NULL));
  pdv_worker_info info = {.size = sizeof info};
  EXPECT_OK(pdv_remote_describe(other, 0, &info));
  assert_true(info.tensor_count == 0 && info.context_id != info_of(0).context_id);
  EXPECT_OK(pdv_context_close(other));
  assert_int_equal(workers.contexts, 1);
  EXPECT_TENSOR(x, "5");
}
