/* Queues and fences, on a back end whose work runs as late as it may. Each scope has a queue. */
#include "support/harness.h"
#include "support/mock_device.h"

static mock *open_mock(pdv_context_options options) {
  options.cpu_count = 1;
  open_context_with(options);
  return add_mock("MOCK");
}

static mock *open_plain_mock(void) { return open_mock((pdv_context_options){0}); }

static pdv_tensor *triple(pdv_scope *s, pdv_tensor *x, int key) {
  return pdv_apply(s, "triple", &x, 1, &(pdv_attr){.name = "key", .type = PDV_ATTR_INT, .i = key},
                   1);
}

TEST_IN_BOTH_MODES(ops_return_before_their_work_is_done_and_a_read_waits) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = scope_on(gpu->device);
  pdv_tensor *x = floats(s, "[1, 2]");
  pdv_tensor *sum = pdv_add(s, pdv_add(s, x, x), x);
  EXPECT_OK(pdv_tensor_wait(sum, NULL));
  assert_int_equal(gpu->host_waits, 0);
  assert_true(gpu->queued >= 3);
  EXPECT_TENSOR(sum, "[3, 6]");
  assert_int_equal(gpu->queued, 0);
}

TEST(a_constant_has_read_its_source_when_it_returns) {
  pdv_scope *s = scope_on(open_plain_mock()->device);
  float source[] = {1, 2};
  pdv_tensor *x = pdv_constant(s, PDV_FLOAT32, 1, (int64_t[]){2}, source);
  source[0] = 9;
  EXPECT_TENSOR(x, "[1, 2]");
}

TEST(a_kernel_waits_for_another_queues_write_without_the_host) {
  mock *gpu = open_plain_mock();
  pdv_scope *writer = scope_on(gpu->device);
  pdv_scope *reader = scope_on(gpu->device);
  pdv_tensor *x = floats(writer, "[1, 2]");
  pdv_tensor *y = pdv_add(writer, x, x);
  pdv_tensor *z = pdv_add(reader, y, y);
  assert_int_equal(gpu->host_waits, 0);
  assert_int_equal(gpu->queues, 2);
  EXPECT_TENSOR(z, "[4, 8]");
}

TEST(an_update_in_place_waits_for_other_queues_reads) {
  mock *gpu = open_plain_mock();
  pdv_scope *writer = scope_on(gpu->device);
  pdv_scope *reader = scope_on(gpu->device);
  pdv_tensor *v = pdv_variable(writer, floats(writer, "[1]"));
  pdv_tensor *one = floats(writer, "[1]");
  pdv_assign_add(writer, v, one);
  pdv_tensor *before = pdv_add(reader, v, v);
  int blocks = gpu->blocks;
  pdv_assign_add(writer, v, one);
  assert_int_equal(gpu->blocks, blocks);
  EXPECT_TENSOR(v, "[3]");
  EXPECT_TENSOR(before, "[4]");
}

TEST(a_copy_on_write_waits_for_its_source_and_holds_off_its_reuse) {
  mock *gpu = open_plain_mock();
  pdv_scope *maker = scope_on(gpu->device);
  pdv_scope *updater = scope_on(gpu->device);
  pdv_tensor *initial = floats(maker, "[1]");
  pdv_tensor *v = pdv_variable(maker, initial);
  pdv_assign_add(updater, v, floats(updater, "[10]"));
  pdv_scope_drop(maker, initial);
  EXPECT_TENSOR(floats(maker, "[500]"), "[500]");
  EXPECT_TENSOR(v, "[11]");
}

static void *last_queue;

static pdv_error *note_queue(pdv_call *call) {
  pdv_error *error = pdv_call_queue(call, &last_queue);
  return error ? error : pass_through(call);
}

TEST(each_executor_has_one_queue_on_a_device) {
  mock *gpu = open_plain_mock();
  define_probe("note_queue", 0, note_queue);
  pdv_scope *scopes[] = {sync_scope_on(gpu->device), async_scope_on(gpu->device),
                         async_scope_on(gpu->device)};
  void *queues[3];
  for (int i = 0; i < 3; i++) {
    EXPECT_TENSOR(apply(scopes[i], "note_queue", floats(scopes[i], "1")), "1");
    queues[i] = last_queue;
  }
  assert_ptr_not_equal(queues[0], queues[1]);
  assert_ptr_equal(queues[1], queues[2]);
}

/* Each way of writing to a buffer that has come from the cache. */
static pdv_tensor *overwrite(pdv_scope *s, int way, pdv_tensor *on_device, pdv_tensor *on_host) {
  if (way == 0) return floats(s, "[50]");
  return way == 1 ? pdv_add(s, on_device, on_device) : pdv_replicate(s, on_host);
}

TEST(cached_memory_is_not_overwritten_before_other_queues_have_read_it) {
  mock *gpu = open_plain_mock();
  pdv_scope *owner = scope_on(gpu->device);
  pdv_scope *reader = scope_on(gpu->device);
  pdv_tensor *on_device = floats(owner, "[25]");
  pdv_tensor *on_host = floats(scope_on(cpu(0)), "[50]");
  for (int way = 0; way < 3; way++) {
    pdv_tensor *x = floats(owner, "[1]");
    pdv_tensor *doubled = pdv_add(reader, x, x);
    int blocks = gpu->blocks;
    int host_waits = gpu->host_waits;
    pdv_scope_drop(owner, x);
    pdv_tensor *reused = overwrite(owner, way, on_device, on_host);
    assert_int_equal(gpu->blocks, blocks);
    assert_int_equal(gpu->host_waits, host_waits);
    EXPECT_TENSOR(reused, "[50]");
    EXPECT_TENSOR(doubled, "[2]");
  }
}

TEST(scratch_from_the_cache_waits_for_its_last_reader) {
  mock *gpu = open_plain_mock();
  pdv_scope *owner = scope_on(gpu->device);
  pdv_scope *reader = scope_on(gpu->device);
  pdv_tensor *input = floats(owner, "[5]");
  pdv_tensor *x = floats(owner, "[1]");
  pdv_tensor *y = floats(owner, "[2]");
  pdv_tensor *from_x = pdv_add(reader, x, x);
  pdv_tensor *from_y = pdv_add(scope_on(gpu->device), y, y);
  pdv_scope_drop(owner, x);
  pdv_scope_drop(owner, y);
  EXPECT_TENSOR(triple(owner, input, 0), "[15]");
  EXPECT_TENSOR(from_x, "[2]");
  EXPECT_TENSOR(from_y, "[4]");
}

TEST(an_input_that_is_reused_as_the_output_waits_for_its_readers) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = async_scope_on(gpu->device);
  pdv_scope *reader = sync_scope_on(gpu->device);
  pdv_tensor *x = floats(s, "[1]");
  pdv_tensor *ten = floats(s, "[10]");
  pdv_tensor *doubled = pdv_add(reader, x, x);
  block_on(s, ten, EVERY_REPLICA);
  pdv_tensor *sum = pdv_add(s, x, ten);
  pdv_scope_drop(s, x);
  int blocks = gpu->blocks;
  latch_signal(&probes.gate);
  EXPECT_TENSOR(sum, "[11]");
  assert_int_equal(gpu->blocks, blocks);
  EXPECT_TENSOR(doubled, "[2]");
}

TEST(memory_is_freed_only_after_the_work_that_uses_it) {
  mock *gpu = open_plain_mock();
  pdv_scope *owner = pdv_scope_open(gpu->device);
  pdv_scope *reader = scope_on(gpu->device);
  pdv_tensor *x = floats(owner, "[1]");
  pdv_tensor *doubled = pdv_add(reader, x, x);
  EXPECT_OK(pdv_scope_close(owner));
  assert_int_equal(gpu->blocks, 2);
  pdv_context_clear_caches(rig.context);
  assert_int_equal(gpu->blocks, 1);
  EXPECT_TENSOR(doubled, "[2]");
}

static pdv_error *use_large_scratch(pdv_call *call) {
  void *scratch = NULL;
  pdv_error *error = pdv_call_scratch(call, 1 << 16, &scratch);
  return error ? error : pass_through(call);
}

TEST(scratch_that_the_cache_cannot_keep_is_freed_after_its_kernels_work) {
  mock *gpu = open_mock((pdv_context_options){.memory_cache_bytes = 1});
  define_probe("scratch", 0, use_large_scratch);
  pdv_scope *s = scope_on(gpu->device);
  apply(s, "scratch", floats(s, "[1]"));
  assert_int_equal(gpu->blocks, 1);
  assert_int_equal(gpu->queued, 0);
}

typedef struct loan {
  mock *gpu;
  void *handle;
} loan;

static void end_loan(void *arg) { mock_free(((loan *)arg)->gpu, ((loan *)arg)->handle); }

TEST(a_borrowed_buffer_is_released_only_after_the_work_that_reads_it) {
  static loan lent;
  lent.gpu = open_plain_mock();
  lent.handle = mock_allocate(lent.gpu, (float[]){1, 2}, 2 * sizeof(float));
  pdv_scope *s = scope_on(lent.gpu->device);
  pdv_tensor *x = pdv_borrow(s, PDV_FLOAT32, 1, (int64_t[]){2}, lent.handle, end_loan, &lent);
  pdv_tensor *doubled = pdv_add(s, x, x);
  pdv_scope_drop(s, x);
  assert_int_equal(lent.gpu->blocks, 1);
  EXPECT_TENSOR(doubled, "[2, 4]");
}

TEST(a_kernels_state_is_evicted_or_cleared_only_after_the_work_that_uses_it) {
  mock *gpu = open_mock((pdv_context_options){.kernel_cache_entries = 1});
  pdv_scope *s = scope_on(gpu->device);
  pdv_tensor *x = triple(s, triple(s, floats(s, "[1]"), 0), 1);
  pdv_context_clear_caches(rig.context);
  EXPECT_TENSOR(triple(s, x, 1), "[27]");
  assert_int_equal(pdv_device_counter(gpu->device, PDV_COUNT_KERNEL_STATES), 3);
}

TEST(a_tensor_outlives_the_queue_that_wrote_it) {
  mock *gpu = open_plain_mock();
  pdv_executor *executor = NULL;
  EXPECT_OK(pdv_executor_create(rig.context, NULL, &executor));
  pdv_scope *s = scope_on(gpu->device);
  pdv_tensor *x = floats(s, "[1]");
  pdv_scope_set_executor(s, executor);
  pdv_tensor *doubled = pdv_add(s, x, x);
  pdv_scope_set_executor(s, NULL);
  EXPECT_OK(pdv_executor_close(executor));
  assert_int_equal(gpu->queues, 1);
  EXPECT_TENSOR(pdv_add(s, doubled, x), "[3]");
  EXPECT_OK(close_context());
  EXPECT_TENSOR(doubled, "[2]");
}

TEST_IN_BOTH_MODES(large_tensors_cross_between_two_devices_in_pieces) {
  mock *first = open_plain_mock();
  mock *second = add_mock("MOCK");
  pdv_scope *s = scope_on(cpu(0));
  pdv_tensor *x = pdv_arange(s, PDV_FLOAT32, 0, 700000, 1);
  pdv_tensor *there = pdv_copy(s, pdv_copy(s, x, first->device), second->device);
  assert_ptr_equal(pdv_tensor_device(there), second->device);
  assert_true(value_of(pdv_equal(s, there, x)) == 1);
  assert_int_equal(pdv_device_counter(second->device, PDV_COUNT_COPIES_IN), 1);
}

TEST(an_empty_tensor_needs_no_device_memory) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = scope_on(gpu->device);
  pdv_tensor *x = floats(s, "[]");
  EXPECT_TENSOR(pdv_copy(s, pdv_add(s, x, x), cpu(0)), "[]");
  assert_int_equal(gpu->blocks, 0);
}

static float seen_on_host;

static pdv_error *look_then_share(pdv_call *call) {
  seen_on_host = *(const float *)pdv_call_input(call, 0)->data;
  return pass_through(call);
}

static pdv_scope *open_with_host_input_op(mock **out_gpu) {
  *out_gpu = open_plain_mock();
  define_op(
      (pdv_op_def){.name = "look", .min_inputs = 1, .output_count = 1, .shape_rule = same_shape},
      (pdv_kernel_def){.flags = PDV_KERNEL_OWN_OUTPUTS, .host_inputs = 1, .run = look_then_share});
  return scope_on((*out_gpu)->device);
}

TEST(a_kernel_can_ask_for_an_input_in_host_memory_but_cannot_share_that_copy) {
  mock *gpu = NULL;
  pdv_scope *s = open_with_host_input_op(&gpu);
  pdv_tensor *x = floats(s, "[7]");
  EXPECT_FAILS(s, apply(s, "look", pdv_add(s, x, x)), PDV_INTERNAL, "pdv_call_share");
  assert_true(seen_on_host == 14);
}

TEST(a_cpu_kernel_can_share_a_host_input_that_came_from_a_device) {
  mock *gpu = NULL;
  pdv_tensor *x = long_vector(open_with_host_input_op(&gpu), 7);
  assert_true(value_of(apply(scope_on(cpu(0)), "look", x)) == 7);
}

TEST(a_failed_allocation_is_tried_again_with_the_cache_emptied) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = scope_on(gpu->device);
  pdv_scope_drop(s, long_vector(s, 1));
  gpu->fail[MOCK_FULL] = 1;
  EXPECT_TENSOR(floats(s, "[1]"), "[1]");
  assert_int_equal(gpu->blocks, 1);
}

TEST(a_flush_leaves_the_device_running_and_a_wait_for_it_keeps_its_deadline) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = async_scope_on(gpu->device);
  pdv_tensor *x = floats(s, "[1]");
  pdv_tensor *sum = pdv_add(s, x, x);
  gpu->is_stuck = true;
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  assert_true(pdv_tensor_is_done(sum));
  assert_int_equal(pdv_device_counter(gpu->device, PDV_COUNT_HOST_WAITS), 0);

  pdv_scope *limit = sync_scope_on(cpu(0));
  pdv_scope_set_deadline(limit, 0.02);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), limit), PDV_DEADLINE_EXCEEDED, "deadline");
  gpu->is_stuck = false;
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  assert_int_equal(gpu->queued, 0);
}

TEST_IN_BOTH_MODES(each_slots_failure_reaches_the_caller_and_the_device_works_afterwards) {
  mock *gpu = open_plain_mock();
  pdv_tensor *on_host = floats(scope_on(cpu(0)), "[1]");
  pdv_tensor *from_another_queue = floats(scope_on(gpu->device), "[2]");
  pdv_scope *s = scope_on(gpu->device);
  for (int fault = MOCK_ALLOCATE; fault <= MOCK_WAIT_FENCE; fault++) {
    /* Opening a queue comes first, and happens once. */
    int slot = fault < MOCK_COPY ? MOCK_OPEN_QUEUE - fault : fault;
    gpu->fail[slot] = 100;
    EXPECT_FAILS(s, pdv_add(s, on_host, from_another_queue), PDV_ABORTED, "add on MOCK:0", "fault");
    gpu->fail[slot] = 0;
  }
  EXPECT_TENSOR(pdv_add(s, on_host, from_another_queue), "[3]");
}

TEST(a_late_failure_is_returned_by_the_read_of_what_depends_on_it) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = scope_on(gpu->device);
  pdv_tensor *x = floats(s, "[1]");
  gpu->fail[MOCK_LATE] = 1;
  pdv_tensor *bad = pdv_add(s, pdv_add(s, x, x), x);
  EXPECT_ERROR(pdv_tensor_read(bad, &(float){0}, sizeof(float)), PDV_ABORTED, "mock work failed");
  EXPECT_TENSOR(pdv_add(s, x, x), "[2]");
}

TEST(an_executors_wait_waits_for_the_device_and_returns_its_late_failure) {
  mock *gpu = open_plain_mock();
  pdv_device *devices[] = {gpu->device, parallel_over("MOCK:0,MOCK:0")};
  for (int i = 0; i < COUNT_OF(devices); i++) {
    pdv_scope *s = async_scope_on(devices[i]);
    pdv_tensor *x = floats(s, "[1]");
    gpu->fail[MOCK_LATE] = 1;
    pdv_add(s, pdv_add(s, x, x), x);
    EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_ABORTED, "MOCK:0", "work failed");
    assert_int_equal(gpu->queued, 0);
    EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  }
}

TEST_IN_BOTH_MODES(replicas_on_devices_and_on_the_host_shard_compute_and_reduce_together) {
  open_plain_mock();
  add_mock("MOCK");
  pdv_scope *s = scope_on(parallel_over("MOCK:0,CPU:0,MOCK:1,MOCK:0"));
  pdv_tensor *x = pdv_shard(s, floats(scope_on(device_named("MOCK:1")), "[1, 2, 3, 4]"));
  pdv_tensor *v = pdv_variable(s, x);
  pdv_assign_add(s, v, pdv_allreduce(s, pdv_add(s, x, x), PDV_SUM));
  EXPECT_TENSOR(pdv_read(s, v), "{[21]|[22]|[23]|[24]}");
  assert_true(value_of(pdv_allreduce(s, long_vector(s, 2), PDV_SUM)) == 8);
}

TEST(a_collective_does_not_overwrite_a_peers_cached_memory_before_its_readers_are_done) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = scope_on(parallel_over("MOCK:0,MOCK:0"));
  pdv_scope *reader = pdv_scope_open(gpu->device);
  pdv_tensor *x = floats(s, "[10]");
  pdv_tensor *old = floats(s, "[1]");
  pdv_tensor *part = pdv_unpack(reader, old, 1);
  pdv_tensor *doubled = pdv_add(scope_on(gpu->device), part, part);
  EXPECT_OK(pdv_scope_close(reader));
  pdv_scope_drop(s, old);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{[20]|[20]}");
  EXPECT_TENSOR(doubled, "[2]");
}

static void close_without_waiting(void *executor, pdv_error *error UNUSED) {
  pdv_error_release(pdv_executor_close(executor));
  pdv_error_release(close_context());
  probes.counted++;
}

TEST(an_executor_that_nobody_waited_for_leaves_no_fence_behind) {
  mock *gpu = open_plain_mock();
  pdv_executor *executor = NULL;
  EXPECT_OK(pdv_executor_create(rig.context, NULL, &executor));
  pdv_scope *s = pdv_scope_open(gpu->device);
  pdv_scope_set_executor(s, executor);
  pdv_tensor *x = block_on(s, floats(s, "[1]"), EVERY_REPLICA);
  EXPECT_OK(pdv_tensor_on_done(pdv_add(s, x, x), close_without_waiting, executor));
  EXPECT_OK(pdv_scope_close(s));
  latch_signal(&probes.gate);
  AWAIT(probes.counted && extra_threads() == 0);
  assert_int_equal(gpu->fences, 0);
}

TEST(a_removed_device_is_destroyed_with_its_last_tensor_even_if_that_was_read_since) {
  mock *gpu = open_plain_mock();
  pdv_scope *s = pdv_scope_open(gpu->device);
  pdv_tensor *x = pdv_tensor_retain(floats(s, "[1]"));
  EXPECT_OK(pdv_device_remove(gpu->device));
  EXPECT_FAILS(s, floats(s, "[2]"), PDV_FAILED_PRECONDITION, "removed");
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_TENSOR(x, "[1]");
  assert_int_equal(gpu->destroyed, 0);
  pdv_tensor_release(x);
  assert_int_equal(gpu->destroyed, 1);
}
