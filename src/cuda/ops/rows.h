/* The argument of the kernels in rows.cu. */
#ifndef PDVI_CUDA_OPS_ROWS_H
#define PDVI_CUDA_OPS_ROWS_H

#include "cuda/ops/index.h"
#include "ops/rows.h"

/* The teams' lines are `outer`, and their columns `inner`. */
typedef struct pdvi_rows_args {
  pdvi_operand out, x;
  pdvi_row_op op;
  int32_t upstream_step; /* 0 if all rows share one element */
  int64_t length;
  pdvi_teams teams;
  pdvi_operand scale, bias, upstream;
  double epsilon;
  pdvi_indices labels;
} pdvi_rows_args;

#endif
