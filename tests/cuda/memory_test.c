/* Copies, order between streams, and running out. A missing wait is a finding on the simulator even
 * where the values come out right. */
#include "cuda/driver.h"
#include "cuda/gpus.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"

enum { MIB = 1 << 20 };

static uint8_t pattern_at(size_t index) { return (uint8_t)(index ^ index >> 8 ^ index >> 20); }

static pdv_tensor *pattern(pdv_scope *s, size_t bytes) {
  uint8_t *data = malloc(bytes + 1);
  for (size_t i = 0; i < bytes; i++) data[i] = pattern_at(i);
  pdv_tensor *x = pdv_constant(s, PDV_UINT8, 1, &(int64_t){(int64_t)bytes}, data);
  memset(data, 0, bytes);
  free(data);
  return x;
}

static void expect_pattern(pdv_tensor *x, size_t bytes) {
  uint8_t *data = calloc(bytes + 1, 1);
  pdv_error *error = pdv_tensor_read(x, data, bytes);
  size_t right = 0;
  while (right < bytes && data[right] == pattern_at(right)) right++;
  free(data);
  EXPECT_OK(error);
  assert_int_equal(right, bytes);
}

TEST(bytes_go_up_and_come_back_at_sizes_around_the_staging_ring) {
  pdv_scope *s = open_gpus(1);
  const size_t sizes[] = {0, 1, 257, MIB - 1, MIB, MIB + 1, 5 * MIB + 3};
  pdv_tensor *uploaded[COUNT_OF(sizes)];
  for (int i = 0; i < COUNT_OF(sizes); i++) uploaded[i] = pattern(s, sizes[i]);
  for (int i = 0; i < COUNT_OF(sizes); i++) expect_pattern(uploaded[i], sizes[i]);
}

TEST_IN_BOTH_MODES(a_copy_goes_round_the_gpus_and_the_host_does_not_wait) {
  pdv_scope *s = open_gpus(4);
  pdv_tensor *x = pattern(s, MIB + 5);
  for (int id = 1; id <= 4; id++) x = pdv_copy(s, x, gpu(id % 4));
  EXPECT_OK(pdv_tensor_wait(x, NULL));
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), 0);
  expect_pattern(x, MIB + 5);
}

TEST(a_copy_between_gpus_may_be_larger_than_the_staging_ring) {
  pdv_scope *s = open_gpus(2);
  expect_pattern(pdv_copy(s, pattern(s, 4 * MIB + 7), gpu(1)), 4 * MIB + 7);
}

TEST(a_stream_waits_for_what_another_writes) {
  pdv_scope *s = open_gpus(1);
  pdv_scope *other = sync_scope_on(gpu(0));
  EXPECT_TENSOR(pdv_abs(other, pdv_neg(s, floats(s, "[1, 2]"))), "[1, 2]");
}

TEST(an_update_waits_for_another_streams_read) {
  pdv_scope *s = open_gpus(2);
  pdv_tensor *v = pdv_variable(s, pdv_neg(s, floats(s, "[1, 2]")));
  pdv_tensor *one = floats(s, "[1, 1]");
  pdv_assign_add(s, v, one);
  pdv_tensor *here = pdv_neg(sync_scope_on(gpu(0)), v);
  pdv_tensor *there = pdv_copy(sync_scope_on(gpu(1)), v, gpu(1));
  pdv_assign_add(s, v, one);
  EXPECT_TENSOR(v, "[1, 0]");
  EXPECT_TENSOR(here, "[-0, 1]");
  EXPECT_TENSOR(there, "[0, -1]");
}

/* As when one member of a collective writes part of another's output. */
TEST(a_copy_into_a_tensor_waits_for_another_streams_use) {
  open_gpus(2);
  pdv_scope *s = sync_scope_on(gpu(0));
  pdv_tensor *from = floats(sync_scope_on(gpu(1)), "[7]");
  pdv_tensor *to = pdv_neg(s, floats(s, "[1, 2]"));
  pdv_tensor *before = pdv_neg(s, to);
  EXPECT_OK(pdvi_copy_range(sync_scope_on(gpu(0))->runner, to, 0, from, 0, sizeof(float)));
  EXPECT_TENSOR(to, "[7, -2]");
  EXPECT_TENSOR(before, "[1, 2]");
}

TEST(cached_memory_is_not_reused_while_another_gpu_reads_it) {
  pdv_scope *s = open_gpus(2);
  pdv_tensor *x = long_vector(s, 1);
  pdv_tensor *copy = pdv_copy(sync_scope_on(gpu(1)), x, gpu(1));
  pdv_scope_drop(s, x);
  int64_t allocations = pdv_device_counter(gpu(0), PDV_COUNT_ALLOCATIONS);
  pdv_tensor *in_its_place = long_vector(s, 2);
  assert_int_equal(pdv_device_counter(gpu(0), PDV_COUNT_ALLOCATIONS), allocations);
  assert_true(value_of(in_its_place) == 2);
  assert_true(value_of(copy) == 1);
}

TEST(memory_that_the_cache_cannot_keep_is_freed_after_its_last_use) {
  open_context_with((pdv_context_options){.gpu_count = 2, .memory_cache_bytes = 1});
  pdv_scope *s = sync_scope_on(gpu(0));
  pdv_tensor *x = pattern(s, MIB);
  pdv_tensor *copy = pdv_copy(sync_scope_on(gpu(1)), x, gpu(1));
  pdv_scope_drop(s, x);
  assert_int_equal(pdv_device_counter(gpu(0), PDV_COUNT_BYTES_HELD), 0);
  assert_true(value_of(pdv_full(s, PDV_FLOAT32, 1, &(int64_t){MIB / 4}, 7)) == 7);
  expect_pattern(copy, MIB);
}

static pdv_error *do_nothing(pdv_call *call UNUSED) { return NULL; }

static pdv_error *shape_of_bytes(pdv_call *call) {
  return pdv_call_set_shape(call, 0, 1, &(int64_t){pdv_call_int(call, "bytes", 0)});
}

/* Memory that nothing touches, in eighths of the GPU's. */
static pdv_tensor *reserve(pdv_scope *s, int eighths) {
  static const pdv_attr_def attr = {"bytes", PDV_ATTR_INT, true};
  if (!pdv_op_find(rig.context, "reserve"))
    define_op((pdv_op_def){.name = "reserve",
                           .min_inputs = 1,
                           .output_count = 1,
                           .attrs = &attr,
                           .attr_count = 1,
                           .shape_rule = shape_of_bytes},
              (pdv_kernel_def){.run = do_nothing});
  size_t total = 0;
  assert_int_equal(pdvi_driver.cuDeviceTotalMem(&total, 0), CUDA_SUCCESS);
  pdv_attr bytes = {"bytes", PDV_ATTR_INT, .i = (int64_t)(total / 8) * eighths};
  return pdv_apply(s, "reserve", (pdv_tensor *[]){typed(s, PDV_UINT8, "0")}, 1, &bytes, 1);
}

TEST_IN_BOTH_MODES(running_out_lists_the_largest_buffers_and_the_device_works_afterwards) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *small = pdv_neg(s, long_vector(s, 1));
  pdv_tensor *large = reserve(s, 5);
  EXPECT_FAILS(s, reserve(s, 5), PDV_RESOURCE_EXHAUSTED, "reserve on GPU:0", "out of memory",
               "the largest are ", " bytes from reserve on GPU:0, 400 bytes from ");
  EXPECT_FAILS(s, reserve(s, 800), PDV_RESOURCE_EXHAUSTED, "out of memory");
  pdv_scope_drop(s, large);
  EXPECT_OK(pdv_tensor_wait(reserve(s, 5), NULL));
  assert_true(value_of(pdv_neg(s, small)) == 1);
}

TEST(running_out_takes_what_other_queues_have_cached) {
  open_context_with((pdv_context_options){.gpu_count = 1, .memory_cache_bytes = SIZE_MAX / 2});
  pdv_scope *s = sync_scope_on(gpu(0));
  pdv_scope *other = pdv_scope_open(gpu(0));
  reserve(other, 5);
  EXPECT_OK(pdv_scope_close(other));
  int64_t cached = pdv_device_counter(gpu(0), PDV_COUNT_BYTES_HELD);
  assert_true(cached > 100 * MIB);
  EXPECT_OK(pdv_tensor_wait(reserve(s, 5), NULL));
  assert_true(pdv_device_counter(gpu(0), PDV_COUNT_BYTES_HELD) < cached + MIB);
}
