/* A GPU's memory: from a stream-ordered pool of the context's own, or without pools from the
 * driver. */
#ifndef PDVI_CUDA_MEMORY_H
#define PDVI_CUDA_MEMORY_H

#include <pardev/device.h>

#include "cuda/gpu.h"

/* These have the GPU's context current. */
pdv_error *pdvi_pool_create(pdvi_gpu *gpu);
pdv_error *pdvi_memory_allocate(pdvi_gpu *gpu, CUstream stream, size_t bytes, void **out_data);
void pdvi_memory_free(pdvi_gpu *gpu, CUstream stream, void *data);

/* Memory that the host and every GPU can use at the same address. */
pdv_error *pdvi_pinned_allocate(pdvi_gpu *gpu, size_t bytes, void **out_memory);
void pdvi_pinned_free(void *memory);

/* Makes the GPU's `releases` stream wait for these fences. */
void pdvi_releases_follow(pdvi_gpu *gpu, const pdv_fences *fences);

#endif
