/* Collectives among GPUs that the host does not wait for. A read would order all that came before
 * it, so these tests read last; the simulator reports any use that no event has ordered. */
#include "collective/replicas.h"
#include "cuda/gpus.h"

enum { ROUNDS = 4 };

static pdv_tensor *by_name(pdv_scope *s, const pdv_collective *how, pdv_tensor *x) {
  pdv_request *request = NULL;
  pdv_tensor *result = NULL;
  REQUIRE_OK(pdv_start(s, "x", how, &x, 1, &request));
  REQUIRE_OK(pdv_request_finish(request, &result));
  pdv_tensor *kept = pdv_neg(s, pdv_neg(s, result));
  pdv_tensor_release(result);
  return kept;
}

/* Triples `x` on three replicas through every kind of call, whose buffers are reused at once. */
static pdv_tensor *triple(pdv_scope *s, pdv_tensor *x) {
  pdv_scope *step = pdv_scope_nest(s);
  x = pdv_allgather(step, pdv_reducescatter(step, x, PDV_SUM));
  x = pdv_allreduce(step, pdv_broadcast(step, x, 2), PDV_MEAN);
  x = pdv_allreduce(step, pdv_alltoall(step, x, NULL, NULL), PDV_ADASUM);
  pdv_tensor_retain(x);
  REQUIRE_OK(pdv_scope_close(step));
  pdv_tensor *kept = pdv_abs(s, x);
  pdv_tensor_release(x);
  return kept;
}

static pdv_tensor *ones(pdv_scope *s) { return pdv_full(s, PDV_FLOAT32, 1, &(int64_t){300}, 1); }

TEST_IN_BOTH_MODES(the_host_waits_for_no_warm_call) {
  pdv_scope *s = open_parallel_gpus(3);
  pdv_tensor *x = triple(s, ones(s));
  assert_true(value_of(x) == 3);
  int64_t waits = count_on_gpus(PDV_COUNT_HOST_WAITS);
  for (int i = 0; i < ROUNDS; i++) x = triple(s, x);
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), waits);
  assert_true(value_of(x) == 243);
  assert_true(count_on_gpus(PDV_COUNT_HOST_WAITS) > waits);
  expect_no_complaint();
}

static void chain_named_calls(pdv_scope *s, int r UNUSED) {
  pdv_tensor *x = ones(s);
  for (int i = 0; i < ROUNDS; i++) {
    x = by_name(s, HOW(.kind = PDV_REDUCESCATTER), x);
    x = by_name(s, HOW(.kind = PDV_ALLGATHER), x);
  }
  REQUIRE(pdv_device_counter(pdv_scope_device(s), PDV_COUNT_HOST_WAITS) == 0);
  pdv_barrier(s);
  REQUIRE(value_of(x) == 81);
}

TEST(nor_for_a_named_one) {
  open_parallel_gpus(3);
  EXPECT_OK(run_on(rig.parallel, chain_named_calls));
}

static pdv_scope *asides[3];

/* Another queue writes the input, then reuses its memory, and then reads the result. */
static void sum_for_another_queue(pdv_scope *s, int r) {
  pdv_scope *aside = asides[r];
  pdv_tensor *x = ones(aside);
  pdv_request *request = NULL;
  pdv_tensor *result = NULL;
  REQUIRE_OK(pdv_start(s, "x", HOW(), &x, 1, &request));
  REQUIRE_OK(pdv_request_finish(request, &result));
  pdv_scope_drop(aside, x);
  ones(aside);
  pdv_tensor *negated = pdv_neg(aside, result);
  pdv_tensor_release(result);
  pdv_barrier(s);
  REQUIRE(value_of(negated) == -3);
}

TEST(a_named_call_is_ordered_with_other_queues_before_and_after_it) {
  open_parallel_gpus(3);
  for (int r = 0; r < 3; r++) asides[r] = sync_scope_on(gpu(r));
  EXPECT_OK(run_on(rig.parallel, sum_for_another_queue));
}

static void sum_with_a_cpu(pdv_scope *s, int r UNUSED) {
  pdv_tensor *x = pdv_neg(s, pdv_allreduce(s, ones(s), PDV_SUM));
  pdv_barrier(s);
  REQUIRE(value_of(x) == -3);
}

TEST(a_result_that_several_members_upload_is_whole) {
  open_gpus(2);
  EXPECT_OK(run_on(parallel_over("gpu:0,gpu:1,cpu:0"), sum_with_a_cpu));
}

static void regrow_and_sum(pdv_scope *s, int r) {
  pdv_tensor *x = ones(s);
  pdv_tensor *grown = NULL;
  for (int i = 1; i <= 20; i++) {
    if (r == 1 && grown) pdv_scope_drop(s, grown);
    if (r == 1) grown = pdv_full(s, PDV_UINT8, 1, &(int64_t){300 * i}, 1);
    x = pdv_allreduce(s, x, PDV_MEAN);
  }
  REQUIRE(value_of(x) == 1);
}

/* Without pools, each free waits for all the GPUs. */
TEST(one_replica_may_free_and_regrow_a_buffer_before_each_call) {
  open_context_with((pdv_context_options){.gpu_count = 3, .memory_cache_bytes = 1});
  EXPECT_OK(run_on(parallel_over("gpu:*"), regrow_and_sum));
}
