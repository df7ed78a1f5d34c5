#include "ops/check.h"
#include "ops/families.h"

static void full_fills_every_dtype(void **state) {
  (void)state;
  EACH_DTYPE(dtype, ALL_DTYPES) {
    shape dims = draw_shape(0, 3, 0, 9);
    sample *ones = between(dtype, dims, 1, 1);
    EXPECT_SAME(pdv_full(scope, dtype, dims.rank, dims.dims, 1), ones);
    EXPECT_SAME(pdv_full_like(scope, tensor_of(zeros(dtype, dims)), 1), ones);
  }
  EXPECT_SAME(pdv_full(scope, PDV_FLOAT16, 1, LIST(2), -0.0),
              VALUES(PDV_FLOAT16, SHAPE(2), -0.0L, -0.0L));
  EXPECT_SAME(pdv_full(scope, PDV_UINT64, 0, NULL, 0x1p63), VALUES(PDV_UINT64, SCALAR, 0x1p63L));
}

static void full_keeps_an_integer_exact(void **state) {
  (void)state;
  pdv_tensor *like = ZEROS(PDV_INT64, 1);
  pdv_attr value = {.name = "value", .type = PDV_ATTR_INT, .i = INT64_MAX};
  EXPECT_SAME(pdv_apply(scope, "full", &like, 1, &value, 1),
              VALUES(PDV_INT64, SHAPE(1), INT64_MAX));
}

static void bad_fulls_are_refused(void **state) {
  (void)state;
  EXPECT_REFUSED(pdv_full(scope, PDV_INT8, 0, NULL, 128), "value is 128, which int8");
  EXPECT_REFUSED(pdv_full(scope, PDV_UINT64, 0, NULL, 0x1p64), "uint64 cannot hold");
  EXPECT_REFUSED(pdv_full(scope, PDV_UINT8, 0, NULL, -1), "uint8 cannot hold");
  EXPECT_REFUSED(pdv_full(scope, PDV_INT32, 0, NULL, 0.5), "int32 cannot hold");
  EXPECT_REFUSED(pdv_full(scope, PDV_BOOL, 0, NULL, NAN), "bool cannot hold");
  EXPECT_REFUSED(pdv_full(scope, PDV_FLOAT32, 2, NULL, 0), "full: shape is NULL");
  EXPECT_REFUSED(pdv_full(scope, PDV_FLOAT32, 9, LIST(1, 1, 1, 1, 1, 1, 1, 1, 1), 0), "9 entries");
  EXPECT_REFUSED(pdv_full(scope, PDV_FLOAT32, -1, NULL, 0), "-1 entries");
  EXPECT_REFUSED(pdv_full(scope, PDV_FLOAT32, 1, LIST(-3), 0), "-3");
  EXPECT_REFUSED(pdv_full(scope, PDV_FLOAT32, 2, LIST(INT64_MAX, 2), 0), "full");
  pdv_attr value = {.name = "value", .type = PDV_ATTR_FLOAT};
  EXPECT_REFUSED(pdv_apply(scope, "full", NULL, 0, &value, 1), "got neither");
}

static void arange_ends_before_stop(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_NUMBER_DTYPES) {
    EXPECT_SAME(pdv_arange(scope, dtype, 1, 8, 3), VALUES(dtype, SHAPE(3), 1, 4, 7));
    EXPECT_SAME(pdv_arange(scope, dtype, 6, 0, -3), VALUES(dtype, SHAPE(2), 6, 3));
    EXPECT_SAME(pdv_arange(scope, dtype, 5, 5, 2), zeros(dtype, SHAPE(0)));
    EXPECT_SAME(pdv_arange(scope, dtype, 5, 9, -1), zeros(dtype, SHAPE(0)));
  }
  sample *quarters = zeros(PDV_FLOAT32, SHAPE(1200));
  for (int i = 0; i < 1200; i++) quarters->values[i] = i / 4.0L - 100;
  EXPECT_SAME(pdv_arange(scope, PDV_FLOAT32, -100, 199.9, 0.25), quarters);
  EXPECT_SAME(pdv_arange(scope, PDV_UINT8, 254, 256, 1), VALUES(PDV_UINT8, SHAPE(2), 254, 255));
  EXPECT_SAME(pdv_arange(scope, PDV_INT64, -0x1p63, 0x1p63, 0x1p63),
              VALUES(PDV_INT64, SHAPE(2), -0x1p63L, 0));

  EXPECT_REFUSED(pdv_arange(scope, PDV_INT32, 0, 5, 0), "step must not be 0");
  EXPECT_REFUSED(pdv_arange(scope, PDV_INT32, 0, 5, 0.5), "integers");
  EXPECT_REFUSED(pdv_arange(scope, PDV_UINT8, 0, 257, 1), "cannot hold");
  EXPECT_REFUSED(pdv_arange(scope, PDV_FLOAT32, 0, INFINITY, 1), "finite");
  EXPECT_REFUSED(pdv_arange(scope, PDV_FLOAT32, 0, 1e300, 1), "too many");
  EXPECT_REFUSED(pdv_arange(scope, PDV_BOOL, 0, 2, 1), "bool");
}

static pdv_tensor *uniform(pdv_dtype dtype, int64_t count, uint64_t seed, double counter,
                           bool per_replica) {
  return pdv_random_uniform(scope, dtype, 1, &count, seed, pdv_scalar(scope, PDV_INT64, counter),
                            per_replica);
}

static number moment(const sample *x, int power) {
  number sum = 0;
  for (int64_t i = 0; i < x->count; i++) sum += powl(x->values[i], power);
  return sum / (number)x->count;
}

/* The bounds are five standard errors. */
static void draws_have_their_distribution(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_FLOAT_DTYPES) {
    sample *x = sample_of(uniform(dtype, 10001, dtype, 0, false));
    assert_int_equal(x->dtype, dtype);
    for (int64_t i = 0; i < x->count; i++) assert_true(x->values[i] >= 0 && x->values[i] < 1);
    assert_true(fabsl(moment(x, 1) - 0.5L) < 0.015L && fabsl(moment(x, 2) - 1 / 3.0L) < 0.015L);
    x = sample_of(
        pdv_random_normal(scope, dtype, 2, LIST(101, 99), dtype, ZEROS(PDV_UINT8, 1), false));
    assert_true(fabsl(moment(x, 1)) < 0.05L && fabsl(moment(x, 2) - 1) < 0.07L &&
                fabsl(moment(x, 4) - 3) < 0.5L);
  }
}

/* The answer that Philox's authors publish for a key and a counter of zeros. */
static void the_generator_is_philox(void **state) {
  (void)state;
  EXPECT_SAME(uniform(PDV_FLOAT64, 2, 0, 0, false),
              VALUES(PDV_FLOAT64, SHAPE(2), (0xE169C58D6627E8D5U >> 11) * 0x1p-53L,
                     (0x9B00DBD8BC57AC4CU >> 11) * 0x1p-53L));
}

static number first_of(pdv_tensor *x) { return sample_of(x)->values[0]; }

static void draws_depend_on_seed_counter_and_replica_alone(void **state) {
  (void)state;
  sample *x = sample_of(uniform(PDV_FLOAT64, 700, 5, 1, false));
  EXPECT_SAME(uniform(PDV_FLOAT64, 513, 5, 1, false), listed(PDV_FLOAT64, SHAPE(513), x->values));
  assert_true(first_of(uniform(PDV_FLOAT64, 1, 5 + (1ULL << 63), 1, false)) != x->values[0]);
  assert_true(first_of(uniform(PDV_FLOAT64, 1, 5, 1 + 0x1p40, false)) != x->values[0]);

  go_parallel();
  pdv_tensor *mirrored = uniform(PDV_FLOAT64, 700, 5, 1, false);
  pdv_tensor *apart = uniform(PDV_FLOAT64, 700, 5, 1, true);
  pdv_tensor *again = uniform(PDV_FLOAT64, 700, 5, 1, true);
  for (int r = 0; r < 3; r++) {
    EXPECT_SAME(pdv_unpack(scope, mirrored, r), x);
    EXPECT_SAME(pdv_unpack(scope, again, r), sample_of(pdv_unpack(scope, apart, r)));
    assert_true(first_of(pdv_unpack(scope, apart, r)) !=
                first_of(pdv_unpack(scope, apart, (r + 1) % 3)));
  }
}

static void bad_draws_are_refused(void **state) {
  (void)state;
  EXPECT_REFUSED(uniform(PDV_INT32, 2, 0, 0, false), "dtype is int32");
  EXPECT_REFUSED(pdv_random_normal(scope, PDV_FLOAT32, 0, NULL, 0, FLOATS(1), false), "float32");
  EXPECT_REFUSED(pdv_random_normal(scope, PDV_FLOAT32, 0, NULL, 0, ZEROS(PDV_INT32, 0), false),
                 "counter must be one number");
}

static void each_replica_has_its_own_numbers(void **state) {
  (void)state;
  pdv_tensor *whole = FLOATS(4, 5);
  EXPECT_SAME(pdv_replica_count(scope), VALUES(PDV_INT64, SCALAR, 1));
  EXPECT_REFUSED(pdv_axis_size(scope, whole, 2), "axis 2");
  go_parallel();
  pdv_tensor *x = pdv_shard(scope, whole);
  pdv_tensor *inputs[] = {pdv_scalar(scope, PDV_INT32, 0), x};
  pdv_tensor *numbers[] = {pdv_replica_id(scope),
                           pdv_local_replica_id(scope),
                           pdv_replica_count(scope),
                           pdv_local_replica_count(scope),
                           pdv_size(scope, x),
                           pdv_axis_size(scope, x, -2),
                           pdv_size(scope, pdv_apply(scope, "random_normal", inputs, 2, NULL, 0))};
  for (int r = 0; r < 3; r++) {
    int rows = r == 0 ? 2 : 1;
    int wanted[] = {r, r, 3, 3, rows * 5, rows, rows * 5};
    for (int i = 0; i < COUNT_OF(wanted); i++)
      EXPECT_SAME(pdv_unpack(scope, numbers[i], r), VALUES(PDV_INT64, SCALAR, wanted[i]));
  }
}

int test_make(void) {
  const struct CMUnitTest make_tests[] = {
      OP_TEST(full_fills_every_dtype),
      OP_TEST(full_keeps_an_integer_exact),
      OP_TEST(bad_fulls_are_refused),
      OP_TEST(arange_ends_before_stop),
      OP_TEST(draws_have_their_distribution),
      OP_TEST(the_generator_is_philox),
      OP_TEST(draws_depend_on_seed_counter_and_replica_alone),
      OP_TEST(bad_draws_are_refused),
      OP_TEST(each_replica_has_its_own_numbers),
  };
  return cmocka_run_group_tests(make_tests, NULL, NULL);
}
