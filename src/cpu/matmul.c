/* The kernel of matmul. Other dtypes than the arithmetic ones are converted a matrix at a time. */
#include <string.h>

#include "cpu/blas.h"
#include "cpu/elements.h"
#include "cpu/kernels.h"

/* Up to this many multiplications are done before a blocked product has got started. */
enum { TINY_PRODUCT = 512 };

#define PLAIN_PRODUCT(name, type)                                                      \
  static void name(const pdvi_product *p, type out[restrict], const type a[restrict],  \
                   const type b[restrict]) {                                           \
    int64_t m = p->m;                                                                  \
    int64_t n = p->n;                                                                  \
    int64_t k = p->k;                                                                  \
    memset(out, 0, m *n * sizeof *out);                                                \
    for (int64_t row = 0; row < m; row++, out += n) {                                  \
      for (int64_t i = 0; i < k; i++) {                                                \
        type factor = a[p->transpose_a ? i * m + row : row * k + i];                   \
        for (int64_t column = 0; column < n; column++)                                 \
          out[column] += factor * b[p->transpose_b ? column * k + i : i * n + column]; \
      }                                                                                \
    }                                                                                  \
  }
PLAIN_PRODUCT(multiply_float32, float)
PLAIN_PRODUCT(multiply_float64, double)
PLAIN_PRODUCT(multiply_integers, uint64_t)

static bool is_tiny(const pdvi_product *product) {
  return product->m * product->n <= TINY_PRODUCT / product->k;
}

/* There is a `panel` if the loops' own product is to be used. */
static void multiply(const pdvi_loops *loops, const pdvi_product *product, void *out, void *a,
                     void *b, void *panel) {
  if (panel)
    loops->multiply(product, out, a, b, panel);
  else if (PDV_DTYPE_BIT(loops->dtype) & PDV_INTEGER_DTYPES)
    multiply_integers(product, out, a, b);
  else if (!is_tiny(product))
    pdvi_blas_multiply(loops->dtype, product, out, a, b);
  else if (loops->dtype == PDV_FLOAT32)
    multiply_float32(product, out, a, b);
  else
    multiply_float64(product, out, a, b);
}

enum { A, B, OUT, MATRICES };

pdv_error *pdvi_cpu_matmul(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  if (pdv_call_input(call, A)->count == 0) {
    memset(out->data, 0, out->count * pdv_dtype_size(out->dtype));
    return NULL;
  }
  pdvi_product product;
  pdvi_walk batch;
  pdvi_plan_matmul(call, &product, &batch);
  const pdvi_loops *loops = pdvi_loops_for(out->dtype);
  bool converts = out->dtype != loops->dtype;
  int64_t counts[MATRICES] = {product.m * product.k, product.k * product.n, product.m * product.n};
  void *spare[MATRICES] = {NULL};
  for (int i = 0; converts && i < MATRICES; i++) {
    pdv_error *error = pdvi_scratch(call, counts[i], loops->size, &spare[i]);
    if (error) return error;
  }
  void *panel = NULL;
  if (loops->multiply && !is_tiny(&product)) {
    pdv_error *error =
        pdvi_scratch(call, PDVI_PANEL_DEPTH * PDVI_PANEL_COLUMNS, loops->size, &panel);
    if (error) return error;
  }

  pdvi_cursor at = {0};
  for (int64_t done = 0; done < out->count; done += counts[OUT], pdvi_walk_next(&batch, &at)) {
    void *operands[2];
    for (int i = A; i <= B; i++)
      operands[i] = pdvi_load_strided(loops, spare[i], counts[i], pdv_call_input(call, i),
                                      at.offsets[i] * counts[i], 1);
    void *result = converts ? spare[OUT] : pdvi_array_at(out, done);
    multiply(loops, &product, result, operands[A], operands[B], panel);
    pdvi_store_strided(loops, result, counts[OUT], out, done, 1);
  }
  return NULL;
}
