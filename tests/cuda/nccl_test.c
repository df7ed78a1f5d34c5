/* Reductions with `any_order`. nccl_test.sh counts the calls that reach NCCL, and breaks them. */
#include "collective/trials.h"
#include "cuda/driver.h"
#include "cuda/gpus.h"

/* GPU:i is on the same GPU as GPU:i+3. */
static void open_three_gpus_twice(void) {
  open_context_with((pdv_context_options){.cpu_count = 1, .gpu_count = 6, .memory_cache_bytes = 1});
  if (pdv_cuda_ordinal(gpu(2)) == 2 && pdv_cuda_ordinal(gpu(3)) == 0) return;
  print_message("it needs exactly three physical GPUs\n");
  skip();
}

static void as_op(pdv_scope *s, int r) { require_trial(s, &current, r, AS_OP); }

static void in_a_form_for_tensors(pdv_scope *s, int r) {
  static const form forms[] = {AS_OP, AS_GROUPED_OP, AS_NAMED_TENSORS};
  require_trial(s, &current, r, forms[current.seed % 3]);
}

/* The model's bits are NCCL's only where no order could change them. */
static void check_reductions(const char *spec, bool with_floats) {
  pdv_device *device = parallel_over(spec);
  for (int seed = 0, checked = 0; checked < 30; seed++) {
    trial t = draw_trial(seed, pdv_device_replica_count(device), true);
    bool is_float = PDV_DTYPE_BIT(t.dtype) & PDV_FLOAT_DTYPES;
    if (t.how.kind > PDV_REDUCESCATTER || (is_float && !with_floats)) continue;
    t.how.any_order = true;
    t.has_oddities &= !is_float;
    check_trial(device, run_on, in_a_form_for_tensors, t);
    checked++;
  }
}

TEST(two_gpus_give_the_models_bits) {
  open_three_gpus_twice();
  check_reductions("gpu:0,gpu:1", true);
}

TEST(so_do_integers_on_three) {
  open_three_gpus_twice();
  check_reductions("gpu:2,gpu:0,gpu:1,gpu:5", false);
}

TEST(devices_that_share_a_gpu_are_combined_first) {
  open_three_gpus_twice();
  check_reductions("gpu:1,gpu:4,gpu:2,gpu:5", true);
}

static trial in_any_order(int replicas, pdv_reduction reduction, pdv_dtype dtype) {
  trial t =
      plain_trial(replicas, (pdv_collective){.reduction = reduction, .any_order = true}, dtype, 99);
  t.has_oddities = true;
  return t;
}

TEST(what_nccl_would_change_keeps_the_fixed_order) {
  static const struct {
    pdv_reduction reduction;
    pdv_dtype dtype;
  } calls[] = {{PDV_MAX, PDV_BOOL},      {PDV_SUM, PDV_INT16},   {PDV_PROD, PDV_UINT16},
               {PDV_MEAN, PDV_INT32},    {PDV_MIN, PDV_FLOAT32}, {PDV_MAX, PDV_FLOAT16},
               {PDV_ADASUM, PDV_FLOAT64}};
  open_parallel_gpus(3);
  for (int i = 0; i < COUNT_OF(calls); i++)
    check_trial(rig.parallel, run_on, as_op, in_any_order(3, calls[i].reduction, calls[i].dtype));
  check_trial(parallel_over("gpu:1,gpu:1,gpu:1"), run_on, as_op,
              in_any_order(3, PDV_SUM, PDV_FLOAT32));
  check_trial(parallel_over("gpu:0,gpu:1,cpu:0"), run_on, as_op,
              in_any_order(3, PDV_SUM, PDV_FLOAT32));
}

static pdv_tensor *sum(pdv_scope *s, pdv_tensor *x) {
  pdv_collect(s, HOW(.any_order = true), &x, 1, &x);
  return x;
}

TEST_IN_BOTH_MODES(the_host_waits_for_no_warm_call) {
  pdv_scope *s = open_parallel_gpus(3);
  pdv_tensor *x = sum(s, long_vector(s, 1));
  assert_true(value_of(x) == 3);
  int64_t waits = count_on_gpus(PDV_COUNT_HOST_WAITS);
  for (int i = 0; i < 3; i++) x = sum(s, pdv_neg(s, x));
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), waits);
  assert_true(value_of(x) == -81);
}

TEST_IN_BOTH_MODES(bad_data_on_one_replica_stops_every_replicas_update) {
  pdv_scope *s = open_parallel_gpus(3);
  pdv_tensor *v = pdv_variable(s, floats(s, "1"));
  pdv_assign_add(s, v, sum(s, pdv_gather(s, floats(s, "[5]"), typed(s, PDV_INT64, "{0|7|0}"), 0)));
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  EXPECT_CONTAINS(text_of(v).text, "gather on GPU:1");
  EXPECT_TENSOR(v, "{1|1|1}");
}

#define CUDA(function, ...) assert_int_equal(pdvi_driver.function(__VA_ARGS__), CUDA_SUCCESS)

/* Another library's memory on the first GPU, in a pool that no peer has been granted. */
static struct {
  CUstream stream;
  CUmemoryPool pool;
  CUdeviceptr byte;
} pooled;

static void close_pooled(void *arg UNUSED) {
  CUDA(cuMemFreeAsync, pooled.byte, pooled.stream);
  CUDA(cuStreamSynchronize, pooled.stream);
  CUDA(cuMemPoolDestroy, pooled.pool);
  CUDA(cuStreamDestroy, pooled.stream);
  CUDA(cuCtxPopCurrent, &(CUcontext){NULL});
  CUDA(cuDevicePrimaryCtxRelease, 0);
}

static pdv_tensor *borrow_pooled(pdv_scope *s, unsigned char value) {
  CUcontext context = NULL;
  int has_pools = 0;
  CUDA(cuDeviceGetAttribute, &has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
  if (!has_pools) skip();
  CUDA(cuDevicePrimaryCtxRetain, &context, 0);
  CUDA(cuCtxPushCurrent, context);
  CUDA(cuStreamCreate, &pooled.stream, CU_STREAM_NON_BLOCKING);
  CUDA(cuMemPoolCreate, &pooled.pool,
       &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}});
  CUDA(cuMemAllocFromPoolAsync, &pooled.byte, 1, pooled.pool, pooled.stream);
  CUDA(cuMemsetD8Async, pooled.byte, value, 1, pooled.stream);
  CUDA(cuStreamSynchronize, pooled.stream);
  after_teardown(close_pooled, NULL);
  return pdv_cuda_borrow(s, PDV_UINT8, 0, NULL, pdvi_pointer(pooled.byte), NULL, NULL, NULL);
}

TEST(peers_do_not_reach_into_another_librarys_pool) {
  open_gpus(2);
  pdv_scope *s = sync_scope_on(parallel_over("gpu:1,gpu:0"));
  pdv_tensor *parts[] = {typed(sync_scope_on(gpu(1)), PDV_UINT8, "4"),
                         borrow_pooled(sync_scope_on(gpu(0)), 3)};
  pdv_tensor *x = pdv_pack(s, parts, 2);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{7|7}");
  EXPECT_TENSOR(sum(s, x), "{7|7}");
  EXPECT_TENSOR(pdv_add(sync_scope_on(gpu(1)), parts[0], parts[1]), "7");
}

static void make_mistakes(pdv_scope *s, int r) {
  pdv_tensor *x = number(s, r);
  REQUIRE_FAILS(s, sum(s, r == 2 ? typed(s, PDV_INT32, "1") : x), PDV_FAILED_PRECONDITION,
                "replica 2 has dtype int32");
  REQUIRE_FAILS(s, sum(s, r == 0 ? typed(s, PDV_BFLOAT16, "1") : x), PDV_FAILED_PRECONDITION,
                "replica 0 has dtype bfloat16");
  REQUIRE_FAILS(s, r == 0 ? pdv_allreduce(s, x, PDV_SUM) : sum(s, x), PDV_FAILED_PRECONDITION,
                "replica 0 has any_order false");
  if (r == 1) latch_wait(&reached[0], 2);
  REQUIRE_FAILS(s, (pdv_scope_set_deadline(s, r == 1 ? 1e6 : 0.05), sum(s, x)),
                PDV_DEADLINE_EXCEEDED);
  latch_signal(&reached[0]);
  REQUIRE_TENSOR(sum(s, x), "3");
}

TEST(checks_and_deadlines_stay_on) {
  open_parallel_gpus(3);
  EXPECT_OK(run_on(rig.parallel, make_mistakes));
}

static pdv_scope *waiting;

static void cancel_a_call(pdv_scope *s, int r) {
  pdv_tensor *x = sum(s, number(s, 1));
  if (r == 1) {
    latch_wait(&reached[0], 1);
    pdv_scope_cancel(waiting);
    latch_signal(&reached[1]);
    latch_wait(&reached[2], 1);
    return;
  }
  waiting = pdv_scope_nest(s);
  latch_signal(&reached[0]);
  sum(waiting, x);
  latch_wait(&reached[1], 1);
  REQUIRE_ERROR(pdv_scope_close(waiting), PDV_CANCELLED);
  latch_signal(&reached[2]);
}

TEST(a_call_that_one_replica_never_makes_can_be_cancelled) {
  open_parallel_gpus(2);
  EXPECT_OK(run_on(rig.parallel, cancel_a_call));
}

static int groups[2];

/* Two groups that share two GPUs, and whose calls come in any order. */
static void regrow_and_sum(pdv_scope *s, int r) {
  pdv_scope_set_group(s, groups[r / 3]);
  pdv_tensor *x = long_vector(s, 1);
  pdv_tensor *grown = NULL;
  for (int i = 1; i <= 10; i++) {
    if (r == 1 && grown) pdv_scope_drop(s, grown);
    if (r == 1) grown = pdv_full(s, PDV_UINT8, 1, &(int64_t){300 * i}, 1);
    x = sum(s, x);
  }
  REQUIRE(value_of(x) == (r < 3 ? 59049 : 1024));
}

TEST(one_replica_may_free_and_regrow_a_buffer_while_two_groups_sum) {
  open_three_gpus_twice();
  rig.parallel = parallel_over("gpu:0-4");
  groups[0] = GROUP(0, 1, 2);
  groups[1] = GROUP(3, 4);
  EXPECT_OK(run_on(rig.parallel, regrow_and_sum));
}
