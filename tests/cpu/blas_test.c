/* What matmul needs of its BLAS, and some builds of some lack. */
#include <sys/mman.h>

#include "ops/check.h"

enum { SIDE = 104, REPEATS = 150 };

/* Each replica multiplies matrices of its own, whose product is known exactly. They are float64,
 * which always goes to the BLAS. */
static void multiply_repeatedly(pdv_scope *replica, void *arg) {
  (void)arg;
  double value = pdv_scope_replica(replica) + 1;
  pdv_tensor *x = pdv_full(replica, PDV_FLOAT64, 2, LIST(SIDE, SIDE), value);
  pdv_tensor *wanted = pdv_scalar(replica, PDV_FLOAT64, value * value * SIDE);
  for (int i = 0; i < REPEATS; i++) {
    pdv_tensor *product = pdv_matmul_transposed(replica, x, x, false, i % 2);
    pdv_assert(replica, pdv_equal(replica, product, wanted), "the product is wrong");
    pdv_scope_drop(replica, product);
  }
}

static void threads_do_not_disturb_each_others_products(void **state) {
  (void)state;
  pdv_error *error = pdv_parallel_run(go_parallel(), multiply_repeatedly, NULL, NULL);
  assert_string_equal(pdv_error_message(error), "");
}

enum { FENCED_BYTES = 1 << 20 };

static void unmap(void *memory) { munmap(memory, 2 * FENCED_BYTES); }

/* The byte after the last element cannot be read. */
static pdv_tensor *fenced(const sample *values) {
  char *memory = mmap(NULL, 2 * FENCED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(memory != MAP_FAILED);
  assert_int_equal(mprotect(memory, FENCED_BYTES, PROT_READ | PROT_WRITE), 0);
  size_t size = pdv_dtype_size(values->dtype);
  char *data = memory + FENCED_BYTES - values->count * size;
  for (int64_t i = 0; i < values->count; i++)
    encode(values->dtype, values->values[i], data + i * size);
  return pdv_borrow(scope, values->dtype, 2, values->shape.dims, data, unmap, memory);
}

/* Multiplies by a vector, which takes the matrix's columns or, if it is transposed, its rows. */
static sample *times_vector(const sample *matrix, bool transposed, const sample *vector) {
  int64_t columns = matrix->shape.dims[1];
  sample *out = zeros(matrix->dtype, SHAPE(matrix->shape.dims[transposed]));
  for (int64_t i = 0; i < matrix->count; i++)
    out->values[transposed ? i % columns : i / columns] +=
        matrix->values[i] * vector->values[transposed ? i / columns : i % columns];
  return out;
}

/* (a b) v is a (b v), which checks a whole product at the cost of reading it. */
static void check_product(pdv_dtype dtype, int64_t m, int64_t n, int64_t k, int form) {
  bool transpose_a = form & 1;
  bool transpose_b = form & 2;
  sample *a = tame(dtype, transpose_a ? SHAPE(k, m) : SHAPE(m, k));
  sample *b = tame(dtype, transpose_b ? SHAPE(n, k) : SHAPE(k, n));
  sample *product =
      sample_of(pdv_matmul_transposed(scope, fenced(a), fenced(b), transpose_a, transpose_b));
  pdv_tensor *misaligned = tensor_of(a);
  EXPECT_SAME(pdv_matmul_transposed(scope, misaligned, tensor_of(b), transpose_a, transpose_b),
              product);

  sample *v = between(dtype, SHAPE(n), 1, 3);
  sample *got = times_vector(product, false, v);
  sample *wanted = times_vector(a, transpose_a, times_vector(b, transpose_b, v));
  for (int64_t i = 0; i < m; i++)
    assert_true(fabsl(got->values[i] - wanted->values[i]) < 64 * epsilon_of(dtype) * k * sqrtl(n));
}

static void products_stay_in_bounds_and_ignore_alignment(void **state) {
  (void)state;
  for (int form = 0; form < 4; form++) {
    for (pdv_dtype dtype = PDV_FLOAT32; dtype <= PDV_FLOAT64; dtype++) {
      for (int64_t n = 1; n <= 19; n++) check_product(dtype, 24 + n % 7, n, 22 + n % 9, form);
      for (int64_t m = 1; m <= 7; m++) check_product(dtype, m, 30 + m, 20 + m, form);
      check_product(dtype, 25, 61, 290, form);
      check_product(dtype, 1, 1, 601, form);
    }
  }
  check_product(PDV_FLOAT32, 257, 259, 261, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      OP_TEST(threads_do_not_disturb_each_others_products),
      OP_TEST(products_stay_in_bounds_and_ignore_alignment),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
