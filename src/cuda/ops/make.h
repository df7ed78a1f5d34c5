/* The arguments of the kernels in make.cu, and what the family offers the others. */
#ifndef PDVI_CUDA_OPS_MAKE_H
#define PDVI_CUDA_OPS_MAKE_H

#include "cuda/ops/layout.h"
#include "ops/make.h"

/* Quads a thread. */
enum { PDVI_FILL_QUADS = 4 };

typedef struct pdvi_fill_args {
  pdvi_operand out;
  int64_t count;
  pdvi_operand source; /* has no data: `bits` is its one element */
  uint64_t bits;
} pdvi_fill_args;

typedef struct pdvi_range_args {
  pdvi_operand out;
  pdvi_range range;
} pdvi_range_args;

typedef struct pdvi_random_args {
  pdvi_operand out, counter;
  int64_t count;
  uint64_t seed, replica;
} pdvi_random_args;

/* Fills the call's output. */
pdv_error *pdvi_cuda_fill(pdv_call *call, double value);

#endif
