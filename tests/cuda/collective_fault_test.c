/* What goes wrong on one GPU of a collective: who is told, and what works afterwards. */
#include "collective/replicas.h"
#include "cuda/driver.h"
#include "cuda/gpus.h"

static pdv_tensor *pick(pdv_scope *s, const char *indices) {
  return pdv_gather(s, floats(s, "[10, 20]"), typed(s, PDV_INT64, indices), 0);
}

static pdv_error *read_error(pdv_scope *s, pdv_tensor *x, int replica) {
  return pdv_tensor_read(pdv_unpack(s, x, replica), &(float){0}, sizeof(float));
}

/* A broadcast from replica 0 does not even read the bad value. */
static const pdv_collective_kind kinds[] = {PDV_ALLREDUCE, PDV_BROADCAST, PDV_ALLGATHER};

TEST_IN_BOTH_MODES(bad_data_on_one_replica_stops_every_replicas_update) {
  pdv_scope *s = open_parallel_gpus(3);
  for (int i = 0; i < COUNT_OF(kinds); i++) {
    pdv_tensor *v = pdv_variable(s, floats(s, "1"));
    pdv_tensor *x = pick(s, "{[0]|[7]|[1]}");
    pdv_collect(s, HOW(.kind = kinds[i]), &x, 1, &x);
    pdv_assign_add(s, v, pdv_sum_all(s, x));
    EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
    EXPECT_ERROR(read_error(s, v, i), PDV_INVALID_ARGUMENT, "gather on GPU:1", "7");
    EXPECT_TENSOR(v, "{1|1|1}");
    pdv_assign_add(s, v, pdv_sum_all(s, pdv_allreduce(s, pick(s, "[0]"), PDV_SUM)));
    EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
    EXPECT_TENSOR(v, "{31|31|31}");
  }
}

static atomic_int told;
static pdv_collective_kind named_kind;

/* The bad replica starts first and does no share, so only its fence can tell the others. */
static void update_by_name(pdv_scope *s, int r) {
  pdv_tensor *v = pdv_variable(s, floats(s, "1"));
  pdv_request *request = NULL;
  pdv_tensor *x = pick(s, r == 1 ? "[7]" : "[0]");
  if (r != 1) latch_wait(&reached[0], 1);
  REQUIRE_OK(pdv_start(s, "x", HOW(.kind = named_kind), &x, 1, &request));
  if (r == 1) {
    latch_signal(&reached[0]);
    latch_wait(&reached[1], 2);
  }
  REQUIRE_OK(pdv_request_finish(request, &x));
  latch_signal(&reached[1]);
  pdv_assign_add(s, v, pdv_sum_all(s, x));
  pdv_tensor_release(x);
  pdv_barrier(s);
  told += strstr(text_of(v).text, "gather on GPU:1") != NULL;
  REQUIRE_TENSOR(v, "1");
}

TEST(so_it_does_through_a_named_call_and_is_reported_once) {
  open_parallel_gpus(3);
  for (int i = 0; i < COUNT_OF(kinds); i++) {
    told = 0;
    named_kind = kinds[i];
    EXPECT_OK(run_on(rig.parallel, update_by_name));
    assert_int_equal(told, 1);
  }
}

TEST_IN_BOTH_MODES(in_a_group_with_a_cpu_it_fails_the_call) {
  open_gpus(2);
  pdv_scope *s = scope_on(parallel_over("cpu:0,gpu:0,gpu:1"));
  EXPECT_FAILS(s, pdv_allreduce(s, pick(s, "{[0]|[0]|[7]}"), PDV_SUM), PDV_INVALID_ARGUMENT,
               "gather on GPU:1");
  EXPECT_TENSOR(pdv_allreduce(s, pick(s, "[0]"), PDV_SUM), "{[30]|[30]|[30]}");
}

TEST_IN_BOTH_MODES(a_mismatch_is_an_error_and_the_next_call_works) {
  pdv_scope *s = open_parallel_gpus(3);
  EXPECT_FAILS(s, pdv_allreduce(s, floats(s, "{[1]|[2]|[3, 4]}"), PDV_SUM), PDV_FAILED_PRECONDITION,
               "replica 2 has shape [2]");
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|2|3}"), PDV_SUM), "{6|6|6}");
}

static void arrive_late(pdv_scope *s, int r) {
  pdv_tensor *x = long_vector(s, 1);
  if (r == 1) latch_wait(&reached[0], 2);
  pdv_scope *hasty = pdv_scope_nest(s);
  if (r != 1) pdv_scope_set_deadline(hasty, 0.05);
  pdv_allreduce(hasty, x, PDV_SUM);
  REQUIRE_ERROR(pdv_scope_close(hasty), PDV_DEADLINE_EXCEEDED);
  latch_signal(&reached[0]);
  REQUIRE(value_of(pdv_allreduce(s, x, PDV_SUM)) == 3);
}

TEST(so_is_a_missed_deadline) {
  open_parallel_gpus(3);
  EXPECT_OK(run_on(rig.parallel, arrive_late));
}

/* collective_test.sh fails calls of the first round in turn. The second reuses its memory before
 * anything is read. */
TEST(a_failed_driver_call_costs_at_most_its_round) {
  enum { ROUNDS = 2 };
  pdv_scope *s = open_parallel_gpus(3);
  pdv_tensor *sums[ROUNDS] = {NULL};
  int failures = 0;
  for (int round = 0; round < ROUNDS; round++) {
    pdv_scope *step = pdv_scope_nest(s);
    pdv_tensor *x = pdv_full(step, PDV_FLOAT32, 1, &(int64_t){300}, round + 1);
    sums[round] = pdv_tensor_retain(pdv_neg(step, pdv_allreduce(step, x, PDV_SUM)));
    pdv_error *error = pdv_scope_close(step);
    if (!error) continue;
    EXPECT_CONTAINS(pdv_error_message(error), "failed with CUDA_ERROR");
    pdv_error_release(error);
    pdv_tensor_release(sums[round]);
    sums[round] = NULL;
    failures++;
  }
  assert_in_range(failures, 0, 1);
  for (int round = 0; round < ROUNDS; round++) {
    if (sums[round]) assert_true(value_of(sums[round]) == -3 * (round + 1));
    pdv_tensor_release(sums[round]);
  }
}

static int64_t most_of_a_gpu;

static pdv_error *shape_of_most(pdv_call *call) {
  return pdv_call_set_shape(call, 0, 1, &most_of_a_gpu);
}

static pdv_error *leave_untouched(pdv_call *call UNUSED) { return NULL; }

/* Replica 1 sends itself more than it has room for. */
static void exchange_too_much(pdv_scope *s, int r) {
  pdv_tensor *x = typed(s, PDV_UINT8, "[1]");
  if (r == 1) x = pdv_apply(s, "reserve", &x, 1, NULL, 0);
  int64_t splits[3] = {0};
  splits[r] = r == 1 ? most_of_a_gpu : 1;
  REQUIRE_FAILS(s, pdv_alltoall(s, x, pdv_constant(s, PDV_INT64, 1, &(int64_t){3}, splits), NULL),
                PDV_RESOURCE_EXHAUSTED, "replica 1", "out of memory");
  pdv_request *request = NULL;
  REQUIRE_OK(pdv_start(s, "x", HOW(.kind = PDV_ALLTOALL, .splits = splits), &x, 1, &request));
  REQUIRE_ERROR(pdv_request_finish(request, NULL), PDV_RESOURCE_EXHAUSTED, "replica 1");
  REQUIRE_TENSOR(pdv_allreduce(s, number(s, r), PDV_SUM), "3");
}

TEST(so_is_one_member_that_is_out_of_memory) {
  open_parallel_gpus(3);
  size_t total = 0;
  assert_int_equal(pdvi_driver.cuDeviceTotalMem(&total, 0), CUDA_SUCCESS);
  most_of_a_gpu = (int64_t)(total / 8 * 5);
  define_op(
      (pdv_op_def){
          .name = "reserve", .min_inputs = 1, .output_count = 1, .shape_rule = shape_of_most},
      (pdv_kernel_def){.run = leave_untouched});
  EXPECT_OK(run_on(rig.parallel, exchange_too_much));
}
