#include "cublas/product.h"

#include <blis.h>
#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#include "cublas/elements.h"

/* Copies of the operands, dense and of the type that sums are made in. */
typedef struct scratch {
  cudaDataType type;
  char *a, *b, *sums[2];
} scratch;

static char *on_host(uintptr_t address) {
  return (char *)sim_translate(address); // NOLINT(performance-no-int-to-ptr): it deals in integers
}

static char *column_of(const sim_matrix *matrix, int64_t item, int64_t column) {
  int64_t offset = item * matrix->stride + column * matrix->leading;
  return on_host(matrix->address) + offset * (int64_t)sim_element_size(matrix->type);
}

static bool touch(const sim_product *product, const char *name, uintptr_t first, size_t bytes,
                  sim_access access) {
  uintptr_t low;
  uintptr_t end;
  if (sim_bounds(first, &low, &end) && bytes <= end - first) return sim_touch(first, bytes, access);
  sim_finding("bounds", "%s: %s is not within a live allocation", product->function, name);
  return false;
}

/* The gaps between columns are not used, and may be another stream's. */
static bool touch_matrix(const sim_product *product, const char *name, const sim_matrix *matrix,
                         int64_t item, sim_access access) {
  bool is_dense = matrix->leading == matrix->rows;
  size_t bytes = matrix->rows * (is_dense ? matrix->columns : 1) * sim_element_size(matrix->type);
  for (int64_t column = 0; column < (is_dense ? 1 : matrix->columns); column++)
    if (!touch(product, name, (uintptr_t)column_of(matrix, item, column), bytes, access))
      return false;
  return true;
}

/* All of it counts as written. Only its ends are, since it may be 32 MiB. */
static bool use_workspace(const sim_product *product) {
  enum { END_BYTES = 4096 };
  size_t bytes = product->workspace_bytes;
  if (bytes == 0) return true;
  char *first = on_host(product->workspace);
  if (!touch(product, "the workspace", (uintptr_t)first, bytes, SIM_WRITE)) return false;
  size_t end_bytes = bytes < END_BYTES ? bytes : END_BYTES;
  memset(first, 0xfb, end_bytes);
  memset(first + bytes - end_bytes, 0xfb, end_bytes);
  return true;
}

/* BLIS 0.9 may read one row or column past the end of an operand, so there is room for one. */
static char *new_dense(cudaDataType type, int64_t rows, int64_t columns) {
  return calloc((rows + 1) * (columns + 1), sim_element_size(type));
}

static void gather(const sim_product *product, const sim_matrix *matrix, int64_t item,
                   cudaDataType type, char *dense) {
  size_t bytes = matrix->rows * sim_element_size(type);
  for (int64_t column = 0; column < matrix->columns; column++, dense += bytes) {
    const char *from = column_of(matrix, item, column);
    if (matrix->type == type && !product->uses_tf32) {
      memcpy(dense, from, bytes);
      continue;
    }
    for (int64_t row = 0; row < matrix->rows; row++) {
      double value = sim_element_load(matrix->type, from, row);
      sim_element_store(type, dense, row, product->uses_tf32 ? sim_round_to_tf32(value) : value);
    }
  }
}

/* Sums `count` of the k terms of each element, from the term `first` on. */
static void multiply(const sim_product *product, const scratch *dense, int64_t first, int64_t count,
                     void *sums) {
  bool a_is_plain = product->a.form == CUBLAS_OP_N;
  bool b_is_plain = product->b.form == CUBLAS_OP_N;
  size_t size = sim_element_size(dense->type);
  void *a = dense->a + first * (a_is_plain ? product->a.rows : 1) * size;
  void *b = dense->b + first * (b_is_plain ? 1 : product->b.rows) * size;
  trans_t a_form = a_is_plain ? BLIS_NO_TRANSPOSE : BLIS_TRANSPOSE;
  trans_t b_form = b_is_plain ? BLIS_NO_TRANSPOSE : BLIS_TRANSPOSE;
  rntm_t settings = BLIS_RNTM_INITIALIZER;
  bli_rntm_set_num_threads(1, &settings);
  if (dense->type == CUDA_R_32F)
    bli_sgemm_ex(a_form, b_form, product->m, product->n, count, &(float){1}, a, 1, product->a.rows,
                 b, 1, product->b.rows, &(float){0}, sums, 1, product->m, NULL, &settings);
  else
    bli_dgemm_ex(a_form, b_form, product->m, product->n, count, &(double){1}, a, 1, product->a.rows,
                 b, 1, product->b.rows, &(double){0}, sums, 1, product->m, NULL, &settings);
}

static double sum_at(const sim_product *product, const scratch *dense, size_t index) {
  double sum = sim_element_load(dense->type, dense->sums[0], index);
  if (!product->narrows_partial_sums) return sum;
  return sim_round_to(product->c.type, sum) +
         sim_round_to(product->c.type, sim_element_load(dense->type, dense->sums[1], index));
}

static void scatter(const sim_product *product, const scratch *dense, int64_t item) {
  cudaDataType type = product->c.type;
  size_t bytes = product->m * sim_element_size(type);
  bool is_copy = type == dense->type && product->alpha == 1 && product->beta == 0;
  for (int64_t column = 0; column < product->n; column++) {
    char *to = column_of(&product->c, item, column);
    if (is_copy) {
      memcpy(to, dense->sums[0] + column * bytes, bytes);
      continue;
    }
    for (int64_t row = 0; row < product->m; row++) {
      double value = product->alpha * sum_at(product, dense, column * product->m + row);
      if (product->beta != 0) value += product->beta * sim_element_load(type, to, row);
      sim_element_store(type, to, row, value);
    }
  }
}

static bool run_item(const sim_product *product, const scratch *dense, int64_t item) {
  if (product->k > 0 && product->alpha != 0) {
    if (!touch_matrix(product, "A", &product->a, item, SIM_READ) ||
        !touch_matrix(product, "B", &product->b, item, SIM_READ))
      return false;
    gather(product, &product->a, item, dense->type, dense->a);
    gather(product, &product->b, item, dense->type, dense->b);
    int64_t split = product->narrows_partial_sums ? product->k / 2 : product->k;
    multiply(product, dense, 0, split, dense->sums[0]);
    if (split < product->k) multiply(product, dense, split, product->k - split, dense->sums[1]);
  }
  if (!touch_matrix(product, "C", &product->c, item, SIM_WRITE)) return false;
  scatter(product, dense, item);
  return true;
}

CUresult sim_product_run(void *argument) {
  const sim_product *product = argument;
  if (!use_workspace(product)) return CUDA_ERROR_ILLEGAL_ADDRESS;

  cudaDataType type = product->c.type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
  scratch dense = {
      .type = type,
      .a = new_dense(type, product->m, product->k),
      .b = new_dense(type, product->k, product->n),
      .sums = {new_dense(type, product->m, product->n),
               new_dense(type, product->narrows_partial_sums ? product->m : 0, product->n)}};
  CUresult result = CUDA_SUCCESS;
  if (!dense.a || !dense.b || !dense.sums[0] || !dense.sums[1])
    result = CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;

  /* A GPU's rounding owes nothing to the host thread that happens to run this. */
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  for (int64_t item = 0; item < product->batch && result == CUDA_SUCCESS; item++)
    if (!run_item(product, &dense, item)) result = CUDA_ERROR_ILLEGAL_ADDRESS;
  fesetenv(&callers);

  free(dense.a);
  free(dense.b);
  free(dense.sums[0]);
  free(dense.sums[1]);
  return result;
}
