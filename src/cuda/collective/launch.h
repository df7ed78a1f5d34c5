/* Launching the kernels of reductions, on arrays that the stream's GPU can reach. */
#ifndef PDVI_CUDA_COLLECTIVE_LAUNCH_H
#define PDVI_CUDA_COLLECTIVE_LAUNCH_H

#include "cuda/collective/arguments.h"
#include "cuda/stream.h"

extern const char pdvi_adasum_image[], pdvi_sums_image[], pdvi_tree_image[], pdvi_verdict_image[];

/* At least that many threads, in one dimension. */
pdv_error *pdvi_launch_flat(pdvi_stream *stream, const void *image, const char *name,
                            int64_t threads, const void *argument);

/* Chooses the kernels. It changes `arguments`. */
pdv_error *pdvi_launch_tree(pdvi_stream *stream, pdvi_tree_arguments *arguments);

static inline pdvi_gpu *pdvi_gpu_at(pdv_location location) {
  return ((const pdvi_gpu_device *)location.device)->gpu;
}

static inline char *pdvi_element_at(pdv_location location, pdv_dtype dtype, int64_t index) {
  return (char *)location.data + location.offset + (size_t)index * pdv_dtype_size(dtype);
}

static inline pdvi_leaves pdvi_no_leaves(pdv_dtype dtype) {
  return (pdvi_leaves){.dtype = dtype, .element_size = (uint32_t)pdv_dtype_size(dtype)};
}

static inline void pdvi_set_leaf(pdvi_leaves *leaves, int index, const void *data, double scale) {
  leaves->present |= UINT64_C(1) << index;
  leaves->data[index] = data;
  leaves->scales[index] = scale;
}

#endif
