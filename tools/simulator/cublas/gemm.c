/* The entry points that multiply: what is checked at the call, before the work is queued. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cublas/elements.h"
#include "cublas/product.h"

static bool are_types_simulated(const sim_product *product, cublasComputeType_t compute) {
  cudaDataType in = product->a.type;
  cudaDataType out = product->c.type;
  if (product->b.type != in) return false;
  switch (compute) {
  case CUBLAS_COMPUTE_16F:
  case CUBLAS_COMPUTE_16F_PEDANTIC: return in == CUDA_R_16F && out == in;
  case CUBLAS_COMPUTE_32F:
  case CUBLAS_COMPUTE_32F_PEDANTIC:
    return (in == CUDA_R_32F || in == CUDA_R_16F || in == CUDA_R_16BF) &&
           (out == in || out == CUDA_R_32F);
  case CUBLAS_COMPUTE_32F_FAST_TF32: return in == CUDA_R_32F && out == in;
  case CUBLAS_COMPUTE_64F:
  case CUBLAS_COMPUTE_64F_PEDANTIC: return in == CUDA_R_64F && out == in;
  default: return false;
  }
}

/* Sets the stored shape from that of op(matrix), and checks the rest against it. */
static bool shape_matrix(const char *function, char name, sim_matrix *matrix, int64_t rows,
                         int64_t columns) {
  matrix->rows = matrix->form == CUBLAS_OP_N ? rows : columns;
  matrix->columns = matrix->form == CUBLAS_OP_N ? columns : rows;
  if (matrix->form != CUBLAS_OP_N && matrix->form != CUBLAS_OP_T && matrix->form != CUBLAS_OP_C)
    sim_finding("cublas", "%s: %c's operation is unknown", function, name);
  else if (matrix->leading < matrix->rows || matrix->leading < 1)
    sim_finding("cublas",
                "%s: %c's leading dimension is %" PRId64 ", and must be at least 1 and its %" PRId64
                " rows",
                function, name, matrix->leading, matrix->rows);
  else if (matrix->address % sim_element_size(matrix->type) != 0)
    sim_finding("cublas", "%s: %c is not aligned to its elements", function, name);
  else
    return true;
  return false;
}

static bool is_dense(const sim_matrix *matrix, int64_t batch) {
  return matrix->leading == matrix->rows &&
         (batch == 1 || matrix->stride == 0 || matrix->stride == matrix->rows * matrix->columns);
}

static uintptr_t dense_end(const sim_matrix *matrix, int64_t batch) {
  int64_t count = matrix->rows * matrix->columns + (batch - 1) * matrix->stride;
  return matrix->address + count * sim_element_size(matrix->type);
}

/* Matrices with gaps may lie in each other's, so of those only the first elements are compared. */
static bool overlaps_output(const sim_product *product, const sim_matrix *input) {
  const sim_matrix *c = &product->c;
  if (product->k == 0) return false;
  if (!is_dense(input, product->batch) || !is_dense(c, product->batch))
    return input->address == c->address;
  return input->address < dense_end(c, product->batch) &&
         c->address < dense_end(input, product->batch);
}

static bool is_output_distinct(const sim_product *product) {
  const sim_matrix *c = &product->c;
  int64_t least_stride = c->leading == c->rows ? c->rows * c->columns : c->rows;
  if (product->batch > 1 && llabs(c->stride) < least_stride)
    sim_finding("cublas", "%s: the batch's outputs overlap each other", product->function);
  else if (overlaps_output(product, &product->a) || overlaps_output(product, &product->b))
    sim_finding("cublas", "%s: C overlaps an input", product->function);
  else
    return true;
  return false;
}

/* Whatever cuBLAS is allowed to do to the precision, this does. */
static void choose_precision(cublasMath_t math, cublasComputeType_t compute, sim_product *product) {
  bool must_reduce_widely = math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  unsigned mode = math & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  const char *override = getenv("NVIDIA_TF32_OVERRIDE");
  product->uses_tf32 = product->a.type == CUDA_R_32F && !(override && strcmp(override, "0") == 0) &&
                       (compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                        (compute == CUBLAS_COMPUTE_32F && mode == CUBLAS_TF32_TENSOR_OP_MATH));

  bool sums_in_half = compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC;
  bool may_narrow = compute == CUBLAS_COMPUTE_32F && mode != CUBLAS_PEDANTIC_MATH &&
                    !must_reduce_widely && sim_element_size(product->c.type) == 2;
  product->narrows_partial_sums = product->k > 1 && (sums_in_half || may_narrow);
}

static cudaDataType scale_type(cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC) return CUDA_R_16F;
  if (compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC) return CUDA_R_64F;
  return CUDA_R_32F;
}

static cublasStatus_t enqueue(cublasHandle_t handle, sim_product *product) {
  if (handle->has_lost_workspace)
    sim_finding("cublas", "%s: cublasSetStream has discarded the workspace that was set before it",
                product->function);
  handle->has_lost_workspace = false;
  product->workspace = handle->workspace;
  product->workspace_bytes = handle->workspace_bytes;

  /* cuBLAS loads its kernels on first use, which waits for the GPU. */
  if (!(handle->loaded_types >> product->a.type & 1)) sim_wait_for_device(product->function);
  handle->loaded_types |= 1U << product->a.type;

  sim_product *copy = malloc(sizeof *copy);
  if (!copy) return CUBLAS_STATUS_ALLOC_FAILED;
  *copy = *product;
  sim_work work = {.name = product->function, .run = sim_product_run, .release = free, .arg = copy};
  return sim_enqueue(handle->stream, &work) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                                            : CUBLAS_STATUS_EXECUTION_FAILED;
}

static cublasStatus_t gemm(cublasHandle_t handle, sim_product *product, const void *alpha,
                           const void *beta, cublasComputeType_t compute, cublasGemmAlgo_t algo) {
  const char *function = product->function;
  cublasStatus_t status = sim_blas_enter(function, handle);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  if (!are_types_simulated(product, compute) ||
      (algo != CUBLAS_GEMM_DEFAULT && algo != CUBLAS_GEMM_DEFAULT_TENSOR_OP)) {
    sim_finding("cublas", "%s: these types or this algorithm are invalid, or not simulated",
                function);
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (product->m < 0 || product->n < 0 || product->k < 0 || product->batch < 0 || !alpha || !beta) {
    sim_finding("cublas", "%s: a size is negative, or alpha or beta is null", function);
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!shape_matrix(function, 'A', &product->a, product->m, product->k) ||
      !shape_matrix(function, 'B', &product->b, product->k, product->n) ||
      !shape_matrix(function, 'C', &product->c, product->m, product->n))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (product->m == 0 || product->n == 0 || product->batch == 0) return CUBLAS_STATUS_SUCCESS;
  if (!is_output_distinct(product)) return CUBLAS_STATUS_INVALID_VALUE;

  product->alpha = sim_element_load(scale_type(compute), alpha, 0);
  product->beta = sim_element_load(scale_type(compute), beta, 0);
  choose_precision(handle->math, compute, product);
  return enqueue(handle, product);
}

/* The entry points differ in the width of their integers and in what they leave out. */
#define PRODUCT(name, a_type, b_type, c_type, a_stride, b_stride, c_stride, count) \
  (&(sim_product){.function = (name),                                              \
                  .a = {(uintptr_t)A, a_type, lda, a_stride, .form = transa},      \
                  .b = {(uintptr_t)B, b_type, ldb, b_stride, .form = transb},      \
                  .c = {(uintptr_t)C, c_type, ldc, c_stride, .form = CUBLAS_OP_N}, \
                  .m = m,                                                          \
                  .n = n,                                                          \
                  .k = k,                                                          \
                  .batch = (count)})

#define GEMM_EX(name, Int)                                                                         \
  cublasStatus_t name(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,   \
                      Int m, Int n, Int k, const void *alpha, const void *A, cudaDataType Atype,   \
                      Int lda, const void *B, cudaDataType Btype, Int ldb, const void *beta,       \
                      void *C, cudaDataType Ctype, Int ldc, cublasComputeType_t computeType,       \
                      cublasGemmAlgo_t algo) {                                                     \
    return gemm(handle, PRODUCT(#name, Atype, Btype, Ctype, 0, 0, 0, 1), alpha, beta, computeType, \
                algo);                                                                             \
  }

#define GEMM_STRIDED_BATCHED_EX(name, Int)                                                         \
  cublasStatus_t name(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,   \
                      Int m, Int n, Int k, const void *alpha, const void *A, cudaDataType Atype,   \
                      Int lda, long long strideA, const void *B, cudaDataType Btype, Int ldb,      \
                      long long strideB, const void *beta, void *C, cudaDataType Ctype, Int ldc,   \
                      long long strideC, Int batchCount, cublasComputeType_t computeType,          \
                      cublasGemmAlgo_t algo) {                                                     \
    return gemm(handle,                                                                            \
                PRODUCT(#name, Atype, Btype, Ctype, strideA, strideB, strideC, batchCount), alpha, \
                beta, computeType, algo);                                                          \
  }

#define TYPED_GEMM(name, Real, bits)                                                             \
  cublasStatus_t name(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, \
                      int m, int n, int k, const Real *alpha, const Real *A, int lda,            \
                      const Real *B, int ldb, const Real *beta, Real(*C), int ldc) {             \
    return gemm(handle, PRODUCT(#name, CUDA_R_##bits, CUDA_R_##bits, CUDA_R_##bits, 0, 0, 0, 1), \
                alpha, beta, CUBLAS_COMPUTE_##bits, CUBLAS_GEMM_DEFAULT);                        \
  }

GEMM_EX(cublasGemmEx, int)
GEMM_EX(cublasGemmEx_64, int64_t)
GEMM_STRIDED_BATCHED_EX(cublasGemmStridedBatchedEx, int)
GEMM_STRIDED_BATCHED_EX(cublasGemmStridedBatchedEx_64, int64_t)
TYPED_GEMM(cublasSgemm, float, 32F)
TYPED_GEMM(cublasDgemm, double, 64F)
