/* The arithmetic of data parallelism, and what a step costs. */
#include <pardev/testing.h>

#include "support/harness.h"

TEST_IN_BOTH_MODES(a_reduction_reaches_every_replica) {
  pdv_scope *s = open_parallel(2);
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|2}"), PDV_SUM), "{3|3}");
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{-1.5|3.5}"), PDV_SUM), "{2|2}");
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{-1.5|3.5}"), PDV_MEAN), "{1|1}");
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{7|9}"), PDV_PROD), "{63|63}");
}

static pdv_tensor *global_mean(pdv_scope *s, pdv_tensor *x) {
  pdv_tensor *rows = pdv_cast(s, pdv_size(s, x), PDV_FLOAT32);
  return pdv_allreduce_weighted(s, pdv_div(s, pdv_sum_all(s, x), rows), rows);
}

TEST_IN_BOTH_MODES(an_empty_replicas_nan_does_not_leak_into_the_mean) {
  pdv_scope *s = open_parallel(4);
  pdv_tensor *losses = pdv_shard(s, floats(scope_on(cpu(0)), "[1, 2, 6]"));
  EXPECT_TENSOR(pdv_mean(s, losses, 0, NULL, false), "{1|2|6|nan}");
  EXPECT_TENSOR(global_mean(s, losses), "{3|3|3|3}");
}

TEST_IN_BOTH_MODES(shards_are_not_padded) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *values = pdv_shard(s, pdv_arange(scope_on(cpu(0)), PDV_FLOAT32, 0, 10, 1));
  EXPECT_TENSOR(pdv_allreduce(s, pdv_size(s, values), PDV_SUM), "{10|10|10}");
  EXPECT_TENSOR(global_mean(s, values), "{4.5|4.5|4.5}");
}

TEST_IN_BOTH_MODES(a_weighted_mean_counts_rows_not_replicas) {
  pdv_scope *s = open_parallel(2);
  EXPECT_TENSOR(global_mean(s, floats(s, "{[1, 1, 1, 1, 1]|[7]}")), "{2|2}");
}

static pdv_tensor *shard_of_range(pdv_scope *s, double start, double stop) {
  pdv_scope *host = pdv_scope_open(pdv_device_component(pdv_scope_device(s), 0));
  pdv_tensor *shard = pdv_shard(s, pdv_arange(host, PDV_FLOAT32, start, stop, 1));
  pdv_scope_fail(s, pdv_scope_close(host));
  return shard;
}

static void step_with_and_without_accumulation(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *zero = pdv_scalar(s, PDV_FLOAT32, 0);
  pdv_tensor *rate = pdv_scalar(s, PDV_FLOAT32, 0.1);
  pdv_tensor *w = pdv_variable(s, zero);
  pdv_apply_sgd(s, w, global_mean(s, shard_of_range(s, 1, 5)), rate);
  PDV_CHECK_VALUES(s, w, 0, -0.25);

  w = pdv_variable(s, zero);
  pdv_tensor *sum = pdv_variable(s, zero);
  pdv_assign_add(s, sum, pdv_sum_all(s, shard_of_range(s, 1, 3)));
  pdv_assign_add(s, sum, pdv_sum_all(s, shard_of_range(s, 3, 5)));
  pdv_tensor *total = pdv_allreduce(s, sum, PDV_SUM);
  pdv_apply_sgd(s, w, pdv_div(s, total, pdv_scalar(s, PDV_FLOAT32, 4)), rate);
  PDV_CHECK_VALUES(s, w, 0, -0.25);
}

TEST(a_step_is_the_same_for_any_replica_count_with_or_without_accumulation) {
  pdv_test_options options = {.size = sizeof options, .replicas = {1, 2, 4, 8}};
  EXPECT_OK(pdv_test_run(step_with_and_without_accumulation, NULL, &options));
}

TEST_IN_BOTH_MODES(summed_gradients_keep_a_layers_weights_equal_and_unsummed_ones_do_not) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *ones = floats(s, "[[1, 1, 1, 1, 1]]");
  EXPECT_TENSOR(pdv_add(s, pdv_matmul(s, floats(s, "[[2]]"), pdv_variable(s, ones)), ones),
                "{[[3, 3, 3, 3, 3]]|[[3, 3, 3, 3, 3]]}");
  pdv_tensor *gradient =
      pdv_matmul_transposed(s, floats(s, "{[[-0.5]]|[[0.5]]}"), ones, true, false);
  pdv_tensor *summed = pdv_variable(s, ones);
  pdv_tensor *unsummed = pdv_variable(s, ones);
  pdv_apply_sgd(s, summed, pdv_allreduce(s, gradient, PDV_SUM), floats(s, "0.01"));
  pdv_apply_sgd(s, unsummed, gradient, floats(s, "0.01"));
  assert_true(value_of(pdv_read(s, summed)) == 1);
  EXPECT_TENSOR(pdv_max(s, unsummed, 0, NULL, false), "{1.005|0.995}");
}

static pdv_tensor *draw(pdv_scope *s, pdv_tensor *counter, bool per_replica) {
  return pdv_random_uniform(s, PDV_FLOAT32, 1, (int64_t[]){4}, 5, counter, per_replica);
}

static int distinct_parts(pdv_scope *s, pdv_tensor *x) {
  int distinct = 0;
  for (int i = 0; i < 4; i++) {
    int earlier = 0;
    while (strcmp(text_of(pdv_unpack(s, x, earlier)).text, text_of(pdv_unpack(s, x, i)).text) != 0)
      earlier++;
    distinct += earlier == i;
  }
  return distinct;
}

TEST_IN_BOTH_MODES(random_streams_are_mirrored_or_each_replicas_own) {
  pdv_scope *s = open_parallel(4);
  pdv_tensor *zero = pdv_scalar(s, PDV_INT64, 0);
  assert_int_equal(distinct_parts(s, draw(s, pdv_replica_id(s), false)), 4);
  assert_int_equal(distinct_parts(s, draw(s, zero, false)), 1);
  assert_int_equal(distinct_parts(s, draw(s, zero, true)), 4);
}

static void draw_both_ways(pdv_scope *s, void *arg UNUSED) {
  for (int per_replica = 0; per_replica < 2; per_replica++)
    PDV_CHECK_REPEATABLE(s, draw(s, pdv_scalar(s, PDV_INT64, 0), per_replica));
}

TEST(and_repeat_in_any_order_of_the_replicas) {
  pdv_test_options options = {.size = sizeof options, .replicas = {4}, .schedules = 8};
  EXPECT_OK(pdv_test_run(draw_both_ways, NULL, &options));
}

static pdv_device *group_in_new_context(int size, pdv_context **out_context) {
  pdv_context_options options = {
      .size = sizeof options, .cpu_count = size, .gpu_count = PDV_NO_GPUS};
  pdv_device *device = NULL;
  EXPECT_OK(pdv_context_create(&options, out_context));
  EXPECT_OK(pdv_parallel_create(*out_context, "auto", NULL, &device));
  return device;
}

static double sum_of_ones(pdv_device *device) {
  pdv_scope *s = sync_scope_on(device);
  return value_of(pdv_allreduce(s, floats(s, "1"), PDV_SUM));
}

TEST(one_process_can_have_contexts_of_different_sizes_in_turn_and_at_once) {
  pdv_context *contexts[2];
  pdv_device *two = group_in_new_context(2, &contexts[0]);
  pdv_device *eight = group_in_new_context(8, &contexts[1]);
  assert_true(sum_of_ones(two) == 2 && sum_of_ones(eight) == 8);
  EXPECT_OK(pdv_context_close(contexts[0]));
  assert_true(sum_of_ones(group_in_new_context(3, &contexts[0])) == 3 && sum_of_ones(eight) == 8);
  for (int i = 0; i < 2; i++) EXPECT_OK(pdv_context_close(contexts[i]));
}

static int64_t total(pdv_counter counter) {
  int64_t sum = 0;
  for (int i = 0; i < 4; i++) sum += pdv_device_counter(cpu(i), counter);
  return sum;
}

TEST(weights_are_uploaded_once_a_replica_and_a_warm_step_allocates_nothing) {
  open_context(5);
  pdv_scope *outer = scope_on(parallel_over("cpu:0-3"));
  pdv_tensor *w = pdv_variable(outer, pdv_replicate(outer, long_vector(scope_on(cpu(4)), 1)));
  pdv_tensor *rate = pdv_full(outer, PDV_FLOAT32, 0, NULL, 0.5);
  int64_t warm = 0;
  for (int step = 0; step < 100; step++) {
    /* Whoever runs a replica's share, it uses that replica's cache. */
    if (step == 1) warm = total(PDV_COUNT_ALLOCATIONS);
    pdv_scope *s = pdv_scope_nest(outer);
    pdv_apply_sgd(s, w, pdv_allreduce(s, pdv_abs(s, w), PDV_MEAN), rate);
    EXPECT_OK(pdv_scope_close(s));
  }
  assert_true(value_of(w) == 0x1p-100);
  assert_int_equal(total(PDV_COUNT_ALLOCATIONS), warm);
  for (int i = 0; i < 4; i++) assert_int_equal(pdv_device_counter(cpu(i), PDV_COUNT_COPIES_IN), 1);
}
