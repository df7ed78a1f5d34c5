/* BLIS, through its own API: that takes 64-bit sizes, and unlike its CBLAS writes no globals. */
#include "cpu/blas.h"

#include <blis.h>

/* For skinny products BLIS reads both operands where they lie, unless it is told to pack one. */
static bool should_pack_b(const pdvi_product *product, size_t size) {
  /* For a b whose columns are dense, BLIS 0.9 has a kernel that reads a row past the end of an
   * operand. Packing avoids that kernel, and for all but a few rows is faster too. */
  if (product->transpose_b || product->n == 1) return true;
  /* Otherwise it pays once b outgrows the first-level cache, and enough rows of a pass over it. */
  enum { LEAST_ROWS = 24, LEAST_BYTES = 64 << 10 };
  return product->m >= LEAST_ROWS && product->k * product->n * size >= LEAST_BYTES;
}

void pdvi_blas_multiply(pdv_dtype dtype, const pdvi_product *product, void *out, void *a, void *b) {
  dim_t m = product->m;
  dim_t n = product->n;
  dim_t k = product->k;
  trans_t a_form = product->transpose_a ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE;
  trans_t b_form = product->transpose_b ? BLIS_TRANSPOSE : BLIS_NO_TRANSPOSE;
  inc_t a_stride = product->transpose_a ? m : k;
  inc_t b_stride = product->transpose_b ? k : n;
  /* Settings of our own also keep a threaded build, or its environment, from adding threads. */
  rntm_t settings = BLIS_RNTM_INITIALIZER;
  bli_rntm_set_num_threads(1, &settings);
  bli_rntm_set_pack_b(should_pack_b(product, pdv_dtype_size(dtype)), &settings);
  if (dtype == PDV_FLOAT32)
    bli_sgemm_ex(a_form, b_form, m, n, k, &(float){1}, a, a_stride, 1, b, b_stride, 1, &(float){0},
                 out, n, 1, NULL, &settings);
  else
    bli_dgemm_ex(a_form, b_form, m, n, k, &(double){1}, a, a_stride, 1, b, b_stride, 1,
                 &(double){0}, out, n, 1, NULL, &settings);
}
