#include "ops/check.h"
#include "ops/families.h"

static shape with_matrix(shape batch, int64_t rows, int64_t columns, bool transposed) {
  batch.dims[batch.rank++] = transposed ? columns : rows;
  batch.dims[batch.rank++] = transposed ? rows : columns;
  return batch;
}

/* Floats get small integers, whose products add exactly in any order. */
static sample *draw_operand(pdv_dtype dtype, shape dims) {
  return is_float(dtype) ? between(dtype, dims, -4, 4) : wild(dtype, dims);
}

static number dot(const sample *a, int64_t a_first, int64_t a_step, const sample *b,
                  int64_t b_first, int64_t b_step, int64_t k) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < k; i++)
    sum += bits_of(a->values[a_first + i * a_step]) * bits_of(b->values[b_first + i * b_step]);
  return rounded(PDV_INT64, (number)sum);
}

static void check_product(pdv_dtype dtype, shape a_batch, shape b_batch, shape batch,
                          const int64_t *mnk) {
  int64_t m = mnk[0];
  int64_t n = mnk[1];
  int64_t k = mnk[2];
  for (int form = 0; form < 4; form++) {
    bool transpose_a = form & 1;
    bool transpose_b = form & 2;
    sample *a = draw_operand(dtype, with_matrix(a_batch, m, k, transpose_a));
    sample *b = draw_operand(dtype, with_matrix(b_batch, k, n, transpose_b));
    sample *wanted = zeros(dtype, with_matrix(batch, m, n, false));
    for (int64_t i = 0; i < wanted->count; i++) {
      int64_t a_first =
          broadcast_position(a_batch, batch, i / n / m) * m * k + i / n % m * (transpose_a ? 1 : k);
      int64_t b_first =
          broadcast_position(b_batch, batch, i / n / m) * k * n + i % n * (transpose_b ? k : 1);
      wanted->values[i] = dot(a, a_first, transpose_a ? m : 1, b, b_first, transpose_b ? 1 : n, k);
    }
    pdv_tensor *left = tensor_of(a);
    EXPECT_NEAR(pdv_matmul_transposed(scope, left, tensor_of(b), transpose_a, transpose_b), wanted,
                0.1L, 0);
  }
}

static void products_match_the_reference(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_NUMBER_DTYPES) {
    for (int round = 0; round < 5; round++)
      check_product(dtype, SCALAR, SCALAR, SCALAR, draw_shape(3, 3, 1, 19).dims);
    check_product(dtype, SCALAR, SCALAR, SCALAR, LIST(2, 3, 0));
    check_product(dtype, SCALAR, SCALAR, SCALAR, LIST(0, 3, 2));
  }
  check_product(PDV_FLOAT32, SCALAR, SCALAR, SCALAR, LIST(1, 1, 600));
  check_product(PDV_FLOAT32, SCALAR, SCALAR, SCALAR, LIST(25, 35, 9));
}

static void batches_broadcast(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_NUMBER_DTYPES) {
    for (int round = 0; round < 3; round++) {
      shape batch = draw_shape(1, 3, round > 0, 3);
      check_product(dtype, batch, draw_part_of(batch), batch, draw_shape(3, 3, 1, 3).dims);
      check_product(dtype, draw_part_of(batch), batch, batch, draw_shape(3, 3, 1, 3).dims);
    }
    check_product(dtype, SHAPE(2, 1, 3), SHAPE(2, 1), SHAPE(2, 2, 3), LIST(2, 3, 2));
  }
  check_product(PDV_FLOAT32, SHAPE(2, 3), SHAPE(2, 1), SHAPE(2, 3), LIST(9, 8, 10));
}

static void a_vector_loses_its_axis(void **state) {
  (void)state;
  pdv_tensor *v = tensor_of(VALUES(PDV_FLOAT32, SHAPE(2), 1, 10));
  pdv_tensor *batch = tensor_of(VALUES(PDV_FLOAT32, SHAPE(2, 2, 2), 1, 2, 3, 4, 5, 6, 7, 8));
  EXPECT_SAME(pdv_matmul(scope, v, v), VALUES(PDV_FLOAT32, SCALAR, 101));
  EXPECT_SAME(pdv_matmul(scope, batch, v), VALUES(PDV_FLOAT32, SHAPE(2, 2), 21, 43, 65, 87));
  EXPECT_SAME(pdv_matmul(scope, v, batch), VALUES(PDV_FLOAT32, SHAPE(2, 2), 31, 42, 75, 86));
  EXPECT_SAME(pdv_matmul_transposed(scope, v, batch, true, true),
              VALUES(PDV_FLOAT32, SHAPE(2, 2), 21, 43, 65, 87));
}

static void zero_times_infinity_is_nan(void **state) {
  (void)state;
  for (int64_t side = 2; side <= 32; side *= 4) {
    pdv_tensor *infinities = pdv_full(scope, PDV_FLOAT32, 2, LIST(side, side), INFINITY);
    sample *product = sample_of(pdv_matmul(scope, FLOATS(side, side), infinities));
    for (int64_t i = 0; i < product->count; i++) assert_true(isnan(product->values[i]));
  }
}

static void bad_products_are_refused(void **state) {
  (void)state;
  pdv_tensor *a = FLOATS(2, 3);
  EXPECT_REFUSED(pdv_matmul(scope, a, a), "a has shape [2, 3] and b has shape [2, 3]: the inner");
  EXPECT_REFUSED(pdv_matmul_transposed(scope, a, a, true, true), "[2, 3], transposed");
  EXPECT_REFUSED(pdv_matmul(scope, FLOATS(2, 1, 1), FLOATS(3, 1, 1)), "batch axes");
  EXPECT_REFUSED(pdv_matmul(scope, a, pdv_scalar(scope, PDV_FLOAT32, 1)), "need an axis");
  EXPECT_REFUSED(pdv_matmul(scope, a, ZEROS(PDV_FLOAT64, 3, 2)), "float64");
}

int test_matmul(void) {
  const struct CMUnitTest matmul_tests[] = {
      OP_TEST(products_match_the_reference), OP_TEST(batches_broadcast),
      OP_TEST(a_vector_loses_its_axis),      OP_TEST(zero_times_infinity_is_nan),
      OP_TEST(bad_products_are_refused),
  };
  return cmocka_run_group_tests(matmul_tests, NULL, NULL);
}
