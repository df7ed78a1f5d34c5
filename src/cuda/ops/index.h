/* The arguments of the kernels in index.cu, and what the family offers the others. */
#ifndef PDVI_CUDA_OPS_INDEX_H
#define PDVI_CUDA_OPS_INDEX_H

#include <pardev/cuda_alarm.h>

#include "cuda/ops/layout.h"
#include "ops/index.h"

/* Quads a thread. */
enum { PDVI_GATHER_QUADS = 2 };

/* A call's second input, and the alarm for an element of it that is out of range. */
typedef struct pdvi_indices {
  pdvi_operand elements;
  int64_t count;
  pdvi_index_range range;
  pdv_cuda_alarm alarm;
} pdvi_indices;

typedef struct pdvi_resolve_args {
  int64_t *out; /* NULL only checks */
  pdvi_indices indices;
} pdvi_resolve_args;

/* The tiling's operands are x at index 0, and the indices. */
typedef struct pdvi_gather_args {
  pdvi_operand out, x;
  pdvi_tiling tiling;
  pdvi_indices indices;
} pdvi_gather_args;

/* The threads are [outer, owners, inner], and `owners` is a power of two. */
typedef struct pdvi_scatter_args {
  pdvi_operand out, updates;
  pdvi_operand indices; /* resolved */
  int64_t index_count;
  int64_t outer, length;
  pdvi_divisor owners, inner;
} pdvi_scatter_args;

pdv_error *pdvi_cuda_indices(pdv_call *call, pdvi_index_range range, pdvi_indices *out_indices);

/* For a call that has nothing else to do. */
pdv_error *pdvi_cuda_check_indices(pdv_call *call, pdvi_index_range range);

#endif
