/* The arguments of the kernels in copy.cu, and what the family offers the others. */
#ifndef PDVI_CUDA_OPS_COPY_H
#define PDVI_CUDA_OPS_COPY_H

#include "cuda/ops/layout.h"

/* Quads a thread. */
enum { PDVI_COPY_QUADS = 4, PDVI_WHERE_QUADS = 2 };

/* The side of the square that a block transposes. */
enum { PDVI_SQUARE = 32 };

typedef struct pdvi_copy_args {
  pdvi_operand out, inputs[PDVI_WALK_OPERANDS];
  pdvi_tiling tiling;
} pdvi_copy_args;

/* x's rows are the result's columns. Strides are x's, then the result's. */
typedef struct pdvi_transpose_args {
  pdvi_operand out, x;
  pdvi_walk_axis row, column;
  pdvi_divisor squares_across, squares_down;
  pdvi_places matrices;
} pdvi_transpose_args;

/* `out` may be x's own memory. */
pdv_error *pdvi_cuda_copy_array(pdv_call *call, void *out, const pdv_array *x);

#endif
