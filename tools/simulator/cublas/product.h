/* A batch of column-major products, C = alpha op(A) op(B) + beta C, as work on a stream. */
#ifndef SIMULATOR_CUBLAS_PRODUCT_H
#define SIMULATOR_CUBLAS_PRODUCT_H

#include "cublas/handle.h"

typedef struct sim_matrix {
  uintptr_t address;
  cudaDataType type;
  int64_t leading;
  int64_t stride;
  cublasOperation_t form;
  int64_t rows; /* as it is stored */
  int64_t columns;
} sim_matrix;

typedef struct sim_product {
  const char *function;
  sim_matrix a, b, c;
  int64_t m, n, k, batch;
  double alpha, beta;
  bool uses_tf32;
  bool narrows_partial_sums;
  uintptr_t workspace;
  size_t workspace_bytes;
} sim_product;

/* A sim_work's `run`. */
CUresult sim_product_run(void *argument);

#endif
