/* The argument of the kernel in matmul.cu. */
#ifndef PDVI_CUDA_OPS_MATMUL_H
#define PDVI_CUDA_OPS_MATMUL_H

#include "cuda/ops/layout.h"

/* Element [i, j] of a result is the sum over p of a[i, p] * b[p, j]. */
typedef struct pdvi_matmul_args {
  pdvi_operand out, a, b;
  int64_t count; /* of all results' elements */
  pdvi_divisor m, n;
  int64_t k;
  int64_t a_strides[2], b_strides[2];
  pdvi_places batch; /* counts whole matrices */
} pdvi_matmul_args;

#endif
