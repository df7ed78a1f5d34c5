#include "support/box_device.h"
#include "support/harness.h"

static pdv_device *recording;

static const char *names(int replica) {
  static char text[256];
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  return pdv_recording_names(recording, replica, text, sizeof text);
}

TEST_IN_BOTH_MODES(it_says_which_ops_ran_where_and_on_what) {
  open_parallel(2);
  pdv_scope *s = scope_on(recording = recording_over(rig.parallel));
  pdv_tensor *rows = floats(sync_scope_on(cpu(0)), "[[1, 2], [3, 4], [5, 6]]");
  pdv_allreduce(s, pdv_sum_all(s, pdv_shard(s, rows)), PDV_SUM);
  pdv_barrier(s);
  assert_string_equal(names(1), "shard sum allreduce barrier");
  assert_int_equal(pdv_recording_count(recording, PDV_ALL_REPLICAS, "sum"), 2);
  assert_int_equal(pdv_recording_count(recording, 0, NULL), 4);
  const pdv_recorded_op *shard = pdv_recording_op(recording, 1, 0);
  assert_string_equal(shard->device, "CPU:1");
  assert_string_equal(shard->signature, "float32[3, 2] -> float32[1, 2]");
  assert_true(shard->order < pdv_recording_op(recording, 0, 2)->order);
  assert_ptr_equal(pdv_recording_op(recording, PDV_ALL_REPLICAS, shard->order), shard);
  assert_null(pdv_recording_op(recording, 1, 4));
  pdv_recording_clear(recording);
  assert_string_equal(names(PDV_ALL_REPLICAS), "");
}

static void branch(pdv_scope *scope, void *x) {
  if (pdv_scope_replica(scope)) pdv_neg(scope, x);
  pdv_abs(scope, x);
}

static pdv_error *attach_and_branch(int replica, void *x) {
  pdv_scope *scope = NULL;
  pdv_error *error = pdv_attach(recording, replica, NULL, &scope);
  if (error) return error;
  branch(scope, x);
  return pdv_detach(scope);
}

static pdv_error *be_replica_1(void *x) { return attach_and_branch(1, x); }

TEST(callbacks_and_attached_threads_are_recorded_and_direct_users_are_not) {
  pdv_scope *direct = open_parallel(2);
  recording = recording_over(rig.parallel);
  pdv_tensor *x = floats(direct, "1");
  EXPECT_OK(pdv_parallel_run(rig.parallel, branch, x, NULL));
  EXPECT_OK(pdv_parallel_run(recording, branch, x, NULL));
  int thread = start_thread(be_replica_1, x);
  EXPECT_OK(attach_and_branch(0, x));
  EXPECT_OK(join_thread(thread));
  assert_string_equal(names(0), "abs abs");
  assert_string_equal(names(1), "neg abs neg abs");
}

TEST(as_a_component_it_sees_each_op_of_its_replica_once) {
  open_context(2);
  recording = recording_over(add_box()->device);
  pdv_device *parallel = parallel_over("CPU:0,RECORDING:0");
  pdv_tensor *x = floats(scope_on(parallel), "1");
  EXPECT_OK(pdv_parallel_run(parallel, branch, x, NULL));
  assert_string_equal(names(0), "");
  assert_string_equal(names(1), "replicate neg abs");
  assert_string_equal(pdv_recording_op(recording, 1, 1)->device, "BOX:0");
}

TEST(a_failed_op_is_recorded_with_its_code) {
  open_context(1);
  pdv_scope *s = scope_on(recording = recording_over(faults_over(cpu(0))));
  ADD_FAULT(device_named("FAULT:0"), .op = "neg", .code = PDV_ABORTED);
  EXPECT_FAILS(s, pdv_abs(s, pdv_neg(s, floats(s, "[1]"))), PDV_ABORTED);
  assert_string_equal(names(0), "replicate neg");
  assert_int_equal(pdv_recording_op(recording, 0, 1)->code, PDV_ABORTED);
  assert_string_equal(pdv_recording_op(recording, 0, 1)->signature, "float32[1] -> float32");
}

TEST(a_full_recording_says_so_and_lets_ops_run) {
  open_context(1);
  pdv_recording_options options = {.size = sizeof options, .memory_bytes = 1000};
  EXPECT_OK(pdv_recording_device_create(cpu(0), &options, &recording));
  pdv_scope *s = scope_on(recording);
  pdv_tensor *x = floats(s, "1");
  for (int i = 0; i < 21; i++) x = pdv_neg(s, x);
  EXPECT_TENSOR(x, "{-1}");
  EXPECT_CONTAINS(names(0), "neg ...");
  assert_null(pdv_recording_op(recording, 0, 10));
  assert_int_equal(pdv_recording_count(recording, 0, "abs"), -1);
  pdv_recording_clear(recording);
  pdv_abs(s, x);
  assert_string_equal(names(0), "abs");
}

TEST(bad_arguments_are_refused) {
  open_context(1);
  EXPECT_ERROR(pdv_recording_device_create(NULL, NULL, &recording), PDV_INVALID_ARGUMENT, "inner");
  EXPECT_ERROR(pdv_recording_device_create(cpu(0), &(pdv_recording_options){.size = 1}, &recording),
               PDV_INVALID_ARGUMENT, "size");
  recording = faults_over(cpu(0));
  assert_string_equal(names(0), "<not a recording device>");
  assert_int_equal(pdv_recording_count(NULL, 0, NULL), -1);
  assert_null(pdv_recording_op(cpu(0), 0, 0));
  pdv_recording_clear(NULL);
  floats(scope_on(recording = recording_over(cpu(0))), "1");
  assert_null(pdv_recording_op(recording, 0, -1));
  assert_null(pdv_recording_op(recording, PDV_MAX_REPLICAS, 0));
  assert_int_equal(pdv_recording_count(recording, -2, NULL), 0);
  assert_string_equal(pdv_recording_names(recording, 0, NULL, 9), "");
  assert_string_equal(pdv_recording_names(recording, 0, (char[6]){0}, 6), "re...");
}
