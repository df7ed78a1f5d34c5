/* Matrix products of floats, by cuBLAS, which is loaded when the first one is asked for. */
#ifndef PDVI_CUDA_OPS_BLAS_H
#define PDVI_CUDA_OPS_BLAS_H

#include "cuda/stream.h"
#include "ops/matmul.h"

/* clang-format off */
#define PDVI_CUBLAS_FUNCTIONS(X)                                                                  \
  X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetWorkspace) X(cublasSetMathMode)  \
  X(cublasGetStatusString) X(cublasGemmEx_64) X(cublasGemmStridedBatchedEx_64)
/* clang-format on */

/* Queues `batch.length` products, none of them empty. The batch's strides count matrices of a and
 * b, and the results lie one after another. */
pdv_error *pdvi_cublas_multiply(pdvi_stream *stream, pdv_dtype dtype, const pdvi_product *product,
                                pdvi_walk_axis batch, void *out, const void *a, const void *b);

#endif
