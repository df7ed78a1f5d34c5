/* Reading an index that is data. */
#ifndef PDVI_CUDA_OPS_INDEX_CUH
#define PDVI_CUDA_OPS_INDEX_CUH

#include "cuda/ops/elements.cuh"
#include "cuda/ops/index.h"

/* The index counted from 0; or, having raised the alarm, -1. */
PDVI_INLINE int64_t resolve_index(const pdvi_indices &indices, int64_t position) {
  pdv_dtype dtype = indices.elements.dtype;
  int64_t index = (int64_t)load_value<uint64_t>(indices.elements, position);
  if (pdvi_index_fits(indices.range, dtype, index))
    return index < 0 ? index + indices.range.length : index;
  pdv_cuda_raise(indices.alarm, dtype == PDV_UINT64 ? position : index);
  return -1;
}

#endif
