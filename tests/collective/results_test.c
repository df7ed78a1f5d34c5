/* Results worked out by hand, for the cases in which other systems have surprised their users. */
#include <float.h>

#include "collective/replicas.h"
#include "support/mock_device.h"

static pdv_tensor *collect(pdv_scope *s, const pdv_collective *how, pdv_tensor *x) {
  pdv_tensor *result = NULL;
  pdv_collect(s, how, &x, 1, &result);
  return result;
}

static pdv_tensor *filled(pdv_scope *s, int rank, const int64_t *dims, double value) {
  return pdv_full(s, PDV_FLOAT32, rank, dims, value);
}

static bool are_equal(pdv_scope *s, pdv_tensor *x, pdv_tensor *y) {
  return value_of(pdv_cast(s, pdv_equal(s, x, y), PDV_FLOAT32)) == 1;
}

static pdv_tensor *times(pdv_scope *s, pdv_tensor *x, double factor) {
  pdv_tensor *wide = pdv_cast(s, x, PDV_FLOAT64);
  return pdv_cast(s, pdv_mul(s, wide, pdv_scalar(s, PDV_FLOAT64, factor)), pdv_tensor_dtype(x));
}

REPLICA_TEST(equal_inputs_of_one_to_three_axes, 3) {
  static int32_t data[3][17 * 17 * 17];
  for (int i = 0; i < COUNT_OF(data[r]); i++) data[r][i] = i * 37 % 201 - 100;
  for (int i = 0; i < 6; i++) {
    pdv_tensor *whole = pdv_constant(s, PDV_INT32, i / 2 + 1, (int64_t[]){17, 17, 17}, data[r]);
    pdv_tensor *x = pdv_cast(s, whole, i % 2 ? PDV_FLOAT32 : PDV_INT32);
    REQUIRE(are_equal(s, pdv_allreduce(s, x, PDV_SUM), times(s, x, 3)));
    REQUIRE(are_equal(s, pdv_allreduce(s, x, PDV_MEAN), x));
    REQUIRE(are_equal(s, pdv_allreduce(s, x, PDV_MIN), x));
    REQUIRE(are_equal(s, pdv_allreduce(s, x, PDV_MAX), x));
    REQUIRE(are_equal(s, pdv_allreduce(s, x, PDV_PROD), pdv_mul(s, x, pdv_mul(s, x, x))));
    REQUIRE(are_equal(s, collect(s, HOW(.prescale = 0.25), x), times(s, times(s, x, 0.25), 3)));
    REQUIRE(are_equal(s, collect(s, HOW(.postscale = 0.25), x), times(s, x, 0.75)));
  }
}

TEST_IN_BOTH_MODES(integers_truncate_wrap_and_saturate) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *threes = typed(s, PDV_INT32, "3");
  EXPECT_TENSOR(collect(s, HOW(.prescale = 0.5), threes), "{2|2}");
  EXPECT_TENSOR(collect(s, HOW(.postscale = 0.5), threes), "{3|3}");
  EXPECT_TENSOR(pdv_allreduce(s, typed(s, PDV_INT32, "{-1|-2}"), PDV_MEAN), "{-1|-1}");
  pdv_tensor *large = typed(s, PDV_INT8, "{100|120}");
  EXPECT_TENSOR(pdv_allreduce(s, large, PDV_SUM), "{-36|-36}");
  EXPECT_TENSOR(pdv_allreduce(s, large, PDV_MEAN), "{110|110}");
  EXPECT_TENSOR(collect(s, HOW(.reduction = PDV_MIN, .prescale = 2), large), "{127|127}");
}

static void average_integers(pdv_scope *s, int r UNUSED) {
  int64_t x[] = {1, INT64_MAX, INT64_MIN + 1};
  REQUIRE_OK(pdv_allreduce_buffer(s, x, x, 3, PDV_INT64, PDV_MEAN));
  REQUIRE(x[0] == 1 && x[1] == INT64_MAX && x[2] == INT64_MIN + 1);
}

/* 49 * (1.0 / 49) is just under 1. */
TEST(an_integer_mean_is_exact) {
  open_parallel(49);
  EXPECT_OK(run_on(rig.parallel, average_integers));
}

TEST(the_tree_pairs_neighbours_and_halves_are_rounded_once) {
  pdv_scope *s = open_parallel(4);
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{16777216|1|1|-16777216}"), PDV_SUM), "{1|1|1|1}");
  EXPECT_TENSOR(pdv_allreduce(s, typed(s, PDV_FLOAT16, "{2048|1|1|0}"), PDV_SUM),
                "{2050|2050|2050|2050}");
}

REPLICA_TEST(shapes_must_match_axis_by_axis, 2) {
  REQUIRE_FAILS(s, pdv_allreduce(s, filled(s, 3, (int64_t[]){17 + r, 17 + r, 17 + r}, 1), PDV_SUM),
                PDV_FAILED_PRECONDITION, "[17, 17, 17]", "[18, 18, 18]");
  pdv_tensor *x = filled(s, 2 + r, (int64_t[]){17, r ? 23 : 1311, 57}, 1);
  REQUIRE_FAILS(s, pdv_allreduce(s, x, PDV_SUM), PDV_FAILED_PRECONDITION, "[17, 1311]",
                "[17, 23, 57]");
  x = filled(s, 2, (int64_t[]){2, 10 * (r + 1)}, 1);
  REQUIRE_FAILS(s, pdv_allgather(s, x), PDV_FAILED_PRECONDITION, "[2, 10]", "[2, 20]");
  REQUIRE_FAILS(s, pdv_alltoall(s, x, NULL, NULL), PDV_FAILED_PRECONDITION, "[2, 10]", "[2, 20]");
  x = filled(s, 2, (int64_t[]){r, 1 - r}, 1);
  REQUIRE_FAILS(s, pdv_allreduce(s, x, PDV_SUM), PDV_FAILED_PRECONDITION, "[0, 1]", "[1, 0]");
}

REPLICA_TEST(a_gather_puts_ragged_blocks_in_order, 7) {
  static const int64_t lengths[] = {17, 32, 81, 12, 15, 23, 22};
  float got[202][2];
  pdv_tensor *all = pdv_allgather(s, filled(s, 2, (int64_t[]){lengths[r], 2}, r));
  REQUIRE_OK(pdv_tensor_read(all, got, sizeof got));
  for (int from = 0, row = 0; from < 7; from++)
    for (int i = 0; i < lengths[from]; i++) REQUIRE(got[row++][1] == (float)from);
}

static void gather_unevenly(pdv_scope *s, int r) {
  REQUIRE_TENSOR(pdv_allgather(s, floats(s, PICK(r, "[1, 2]", "[]", "[3, 4, 5]"))),
                 "[1, 2, 3, 4, 5]");
  int64_t rows[3];
  char text[6] = "";
  pdv_buffer buffer = {PDV_INT8, r ? 3 * (r - 1) : 2, PICK(r, "12", NULL, "345"), text, 5};
  REQUIRE_OK(pdv_collect_buffers(s, HOW(.kind = PDV_ALLGATHER, .out_rows = rows), &buffer, 1));
  REQUIRE(strcmp(text, "12345") == 0 && rows[0] == 2 && rows[1] == 0 && rows[2] == 3);
}

TEST(an_uneven_gather_works_on_every_back_end) {
  open_parallel(3);
  add_mock("MOCK");
  EXPECT_OK(run_on(rig.parallel, gather_unevenly));
  EXPECT_OK(run_on(parallel_over("MOCK:0,MOCK:0,MOCK:0"), gather_unevenly));
}

REPLICA_TEST(one_gather_meets_changing_lengths, 2) {
  static const int lengths[][2] = {{8, 8}, {7, 7}, {3, 5}};
  for (int i = 0; i < 3; i++) {
    int start = r * lengths[i][0];
    pdv_tensor *all = pdv_allgather(s, pdv_arange(s, PDV_INT32, start, start + lengths[i][r], 1));
    REQUIRE(are_equal(s, all, pdv_arange(s, PDV_INT32, 0, lengths[i][0] + lengths[i][1], 1)));
  }
}

TEST(a_gather_undoes_a_shard) {
  pdv_scope *s = open_parallel(4);
  pdv_scope *host = scope_on(cpu(0));
  for (int rows = 0; rows <= 20; rows++) {
    pdv_tensor *x = pdv_arange(host, PDV_INT32, 0, rows, 1);
    EXPECT_TENSOR(pdv_unpack(s, pdv_allgather(s, pdv_shard(s, x)), rows % 4), text_of(x).text);
  }
}

REPLICA_TEST(any_replica_can_be_the_root, 4) {
  for (int root = 0; root < 4; root++)
    REQUIRE(value_of(pdv_broadcast(s, long_vector(s, (float)r), root)) == root);
}

REPLICA_TEST(alltoall_sends_each_its_rows, 3) {
  pdv_tensor *x = floats(s, PICK(r, "[0, 1, 2]", "[0, 0, 1, 1, 2, 2]", "[0,0,0, 1,1,1, 2,2,2]"));
  pdv_tensor *received = NULL;
  pdv_tensor *rows = pdv_alltoall(s, x, pdv_full(s, PDV_INT32, 1, &(int64_t){3}, r + 1), &received);
  REQUIRE(value_of(rows) == r && value_of(pdv_size(s, rows)) == 6);
  REQUIRE_TENSOR(received, "[1, 2, 3]");

  /* Replica 0 sends nothing, and replica 1 gets nothing. */
  pdv_tensor *splits = typed(s, PDV_INT64, PICK(r, "[0, 0, 0]", "[1, 0, 1]", "[0, 0, 1]"));
  rows = pdv_alltoall(s, floats(s, PICK(r, "[]", "[1, 2]", "[3]")), splits, &received);
  REQUIRE_TENSOR(rows, PICK(r, "[1]", "[]", "[2, 3]"));
  REQUIRE_TENSOR(received, PICK(r, "[0, 1, 0]", "[0, 0, 0]", "[0, 1, 1]"));
  rows = pdv_alltoall(s, filled(s, 2, (int64_t[]){6, 0}, 1), NULL, &received);
  REQUIRE(value_of(pdv_axis_size(s, rows, 0)) == 6 && value_of(received) == 2);
}

REPLICA_TEST(the_first_replicas_take_a_reducescatters_remainder, 4) {
  pdv_tensor *share = pdv_reducescatter(s, pdv_arange(s, PDV_FLOAT32, 0, 18, 1), PDV_MEAN);
  REQUIRE_TENSOR(
      share, PICK(r, "[0, 1, 2, 3, 4]", "[5, 6, 7, 8, 9]", "[10, 11, 12, 13]", "[14, 15, 16, 17]"));
}

TEST_IN_BOTH_MODES(a_weighted_mean_ignores_an_empty_replica) {
  pdv_scope *s = open_parallel(4);
  pdv_tensor *losses = floats(s, "{1|2|6|nan}");
  EXPECT_TENSOR(pdv_allreduce_weighted(s, losses, typed(s, PDV_INT64, "{1|1|1|0}")), "{3|3|3|3}");
  s = scope_on(parallel_over("cpu:0-1"));
  EXPECT_TENSOR(pdv_allreduce_weighted(s, floats(s, "{1|7}"), floats(s, "{5|1}")), "{2|2}");
}

TEST(a_mean_over_shards_does_not_depend_on_their_number) {
  pdv_scope *host = open_cpus(4);
  static const char *const specs[] = {"cpu:0", "cpu:0-1", "cpu:0-2", "cpu:0-3"};
  for (int i = 0; i < COUNT_OF(specs); i++) {
    pdv_scope *s = scope_on(parallel_over(specs[i]));
    pdv_tensor *x = pdv_shard(s, pdv_arange(host, PDV_FLOAT32, 0, 10, 1));
    assert_true(value_of(pdv_allreduce(s, pdv_size(s, x), PDV_SUM)) == 10);
    assert_true(
        value_of(pdv_allreduce_weighted(s, pdv_mean(s, x, 0, NULL, false), pdv_size(s, x))) == 4.5);
    x = pdv_shard(s, floats(host, "[1, 2, 3, 4]"));
    pdv_tensor *gradient =
        pdv_allreduce_weighted(s, pdv_mean(s, x, 0, NULL, false), pdv_size(s, x));
    assert_true(value_of(pdv_mul(s, gradient, number(s, -0.1))) == -0.25);
  }
}

REPLICA_TEST(replicas_may_run_out_of_data_at_different_steps, 3) {
  static const int steps[] = {2, 3, 5};
  static const double sums[] = {6, 6, 5, 3, 3};
  static const double means[] = {2, 2, 2.5, 3, 3};
  for (int epoch = 0; epoch < 2; epoch++) {
    for (int step = 0; step < steps[r]; step++) {
      REQUIRE(value_of(pdv_allreduce(s, number(s, r + 1), PDV_SUM)) == sums[step]);
      REQUIRE(value_of(pdv_allreduce(s, number(s, r + 1), PDV_MEAN)) == means[step]);
    }
    REQUIRE_TENSOR(pdv_join(s), "2");
  }
}

REPLICA_TEST(a_joined_replica_adds_nothing_to_any_collective, 3) {
  if (r) {
    pdv_tensor *x = floats(s, r == 1 ? "[-5]" : "[-2]");
    REQUIRE_TENSOR(pdv_allgather(s, x), "[-5, -2]");
    REQUIRE_TENSOR(pdv_allreduce(s, x, PDV_MAX), "[-2]");
    REQUIRE_TENSOR(pdv_allreduce(s, x, PDV_PROD), "[10]");
    REQUIRE_TENSOR(pdv_broadcast(s, x, 2), "[-2]");
    REQUIRE_FAILS(s, pdv_broadcast(s, x, 0), PDV_FAILED_PRECONDITION, "replica 0, has joined");
    REQUIRE_FAILS(s, pdv_broadcast(s, x, r), PDV_FAILED_PRECONDITION, "root 1", "root 2");
    pdv_barrier(s);
    pdv_collective over_all = *HOW(.reduction = PDV_MEAN, .mean_over_all = true);
    REQUIRE_TENSOR(collect(s, &over_all, number(s, 6)), "4");
    REQUIRE_TENSOR(collect(s, &over_all, typed(s, PDV_INT32, "-5")), "-3");
  }
  REQUIRE_TENSOR(pdv_join(s), "2");
  if (r == 0) pdv_barrier(s);
  REQUIRE_TENSOR(pdv_join(s), "0");
  REQUIRE_TENSOR(pdv_join(s), "2");
}

TEST(adasum_of_a_pair) {
  pdv_scope *s = open_parallel(2);
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{[1, 0]|[1, 1]}"), PDV_ADASUM),
                "{[1.25, 0.75]|[1.25, 0.75]}");
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{[1, 2]|[0, 0]}"), PDV_ADASUM), "{[1, 2]|[1, 2]}");
}

static void adasum_among_three(pdv_scope *s, int r) {
  if (r == 1) return;
  pdv_scope_set_group(s, 1);
  pdv_tensor *x = floats(s, PICK(r, "[1, 0, 0]", NULL, "[0, 2, 0]", "[0, 0, 3]"));
  REQUIRE_TENSOR(pdv_allreduce(s, x, PDV_ADASUM), "[1, 2, 3]");
}

TEST(adasum_needs_neither_a_power_of_two_nor_every_replica) {
  open_parallel(4);
  assert_int_equal(GROUP(0, 2, 3), 1);
  EXPECT_OK(run_on(rig.parallel, adasum_among_three));
}

static void adasum_extremes(pdv_scope *s, int r) {
  enum { LONGEST = 1 << 19 };
  float *x = malloc(LONGEST * sizeof *x);
  for (int count = 8; x && count <= LONGEST; count *= 256) {
    /* Rows of a Hadamard matrix are orthogonal, and these four add up to 4, 0, 0, 0. */
    float unit = 1 / sqrtf((float)count);
    for (int i = 0; i < count; i++) x[i] = __builtin_parity(i & r) ? -unit : unit;
    REQUIRE_OK(pdv_allreduce_buffer(s, x, x, count, PDV_FLOAT32, PDV_ADASUM));
    for (int i = 0; i < count; i += 61)
      REQUIRE(fabsf(x[i] / unit - (i % 4 ? 0.F : 4.F)) < 100 * FLT_EPSILON);
    for (int i = 0; i < count; i++) x[i] = (float)((r + 1) * (i % 7 + 1));
    REQUIRE_OK(pdv_allreduce_buffer(s, x, x, count, PDV_FLOAT32, PDV_ADASUM));
    for (int i = 0; i < count; i += 61)
      REQUIRE(fabs(x[i] / 2.5 / (i % 7 + 1) - 1) < 100 * FLT_EPSILON);
  }
  free(x);
}

TEST(adasum_adds_orthogonal_inputs_and_averages_parallel_ones) {
  open_parallel(4);
  EXPECT_OK(run_on(rig.parallel, adasum_extremes));
}

REPLICA_TEST(a_barrier_holds_everyone_until_the_last_arrives, 3) {
  if (r == 0) nap(0.02);
  latch_signal(&reached[0]);
  pdv_barrier(s);
  REQUIRE(reached[0] == 3);
}

static void sum_a_thousand_times(pdv_scope *s, int r UNUSED) {
  for (int i = 0; i < 1000; i++) require_in_step(s);
}

TEST(more_replicas_than_cores_make_progress_and_then_sleep) {
  open_parallel(16);
  EXPECT_OK(run_on(rig.parallel, sum_a_thousand_times));
  AWAIT(others_are_asleep());
}

TEST_IN_BOTH_MODES(a_grouped_calls_results_may_replace_its_inputs) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *list[] = {floats(s, "{1|2}"), floats(s, "{[3]|[4]}")};
  pdv_collect(s, NULL, list, 2, list);
  EXPECT_TENSOR(list[0], "{3|3}");
  EXPECT_TENSOR(list[1], "{[7]|[7]}");
}

TEST(devices_of_several_sizes_live_side_by_side) {
  open_context(8);
  pdv_scope *two = scope_on(parallel_over("cpu:0-1"));
  pdv_scope *eight = scope_on(parallel_over("cpu:*"));
  assert_true(value_of(pdv_allreduce(eight, number(eight, 1), PDV_SUM)) == 8);
  assert_true(value_of(pdv_allreduce(two, number(two, 1), PDV_SUM)) == 2);
  EXPECT_OK(pdv_device_remove(pdv_scope_device(eight)));
  pdv_scope *three = scope_on(parallel_over("cpu:0,cpu:0,cpu:0"));
  assert_true(value_of(pdv_allreduce(three, number(three, 1), PDV_SUM)) == 3);
}

TEST(a_failed_copy_after_the_commit_is_reported_and_the_next_call_works) {
  open_context(1);
  mock *device = add_mock("MOCK");
  pdv_scope *s = scope_on(parallel_over("cpu:0,MOCK:0"));
  pdv_tensor *x = long_vector(s, 1);
  for (pdv_reduction reduction = PDV_SUM; reduction <= PDV_ADASUM; reduction++) {
    device->fail[MOCK_COPY] = 1;
    EXPECT_FAILS(s, pdv_allreduce(s, x, reduction), PDV_ABORTED, "allreduce");
    device->fail[MOCK_COPY] = 1;
    EXPECT_FAILS(s, pdv_allgather(s, x), PDV_ABORTED, "allgather");
    assert_true(value_of(pdv_allreduce(s, x, PDV_SUM)) == 2);
  }
}
