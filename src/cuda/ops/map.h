/* The argument of the kernels in map.cu. */
#ifndef PDVI_CUDA_OPS_MAP_H
#define PDVI_CUDA_OPS_MAP_H

#include <pardev/cuda_alarm.h>

#include "cuda/ops/layout.h"
#include "ops/formulas.h"

/* Quads a thread, when it computes in float and in 64 bits. */
enum { PDVI_FLOAT_MAP_QUADS = 4, PDVI_WIDE_MAP_QUADS = 1 };

typedef struct pdvi_map_args {
  pdvi_operand out, x, y; /* `out` may be either; y has no data if the formula is unary */
  pdvi_formula formula;   /* with PDVI_FORMULA_COUNT, x is only converted */
  int32_t changes_variable;
  pdvi_tiling tiling;
  int64_t dense_quads;  /* how many are whole, if each operand is aligned and dense or a scalar */
  pdv_cuda_alarm alarm; /* set for a variable, and for a partial formula of integers */
} pdvi_map_args;

#endif
