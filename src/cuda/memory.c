#include "cuda/memory.h"

#include "base/memory.h"
#include "cuda/event.h"
#include "cuda/stream.h"

pdv_error *pdvi_pool_create(pdvi_gpu *gpu) {
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu->ordinal}};
  CUmemoryPool pool = NULL;
  pdv_error *error = PDVI_CUDA(gpu, cuMemPoolCreate, &pool, &properties);
  if (error) return error;
  gpu->pool = pool;
  /* By default a pool gives its memory back at every wait, and may make one stream wait for another
   * in order to reuse a block. */
  error = PDVI_CUDA(gpu, cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                    &(cuuint64_t){UINT64_MAX});
  return error ? error
               : PDVI_CUDA(gpu, cuMemPoolSetAttribute, pool,
                           CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &(int){0});
}

static pdv_error *ask_driver(pdvi_gpu *gpu, CUstream stream, size_t bytes, CUdeviceptr *out_data) {
  if (!gpu->pool) return PDVI_CUDA_BLOCKING(gpu, cuMemAlloc, out_data, bytes);
  return PDVI_CUDA_BLOCKING(gpu, cuMemAllocFromPoolAsync, out_data, bytes, gpu->pool, stream);
}

/* Blocks that were given up are not free until their last uses have run. The driver promises
 * to notice that in a synchronisation, but not in a query. */
static pdv_error *reclaim(pdvi_gpu *gpu) {
  pdv_error *error = PDVI_CUDA(gpu, cuStreamSynchronize, gpu->releases);
  return error ? error : PDVI_CUDA_BLOCKING(gpu, cuMemPoolTrimTo, gpu->pool, 0);
}

pdv_error *pdvi_memory_allocate(pdvi_gpu *gpu, CUstream stream, size_t bytes, void **out_data) {
  CUdeviceptr data = 0;
  pdv_error *error = NULL;
  if (bytes <= gpu->memory_bytes) error = ask_driver(gpu, stream, bytes, &data);
  if (gpu->pool && pdv_error_code(error) == PDV_RESOURCE_EXHAUSTED) {
    pdv_error_release(error);
    error = reclaim(gpu);
    if (!error) error = ask_driver(gpu, stream, bytes, &data);
  }
  if (bytes > gpu->memory_bytes || pdv_error_code(error) == PDV_RESOURCE_EXHAUSTED) {
    pdv_error_release(error);
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED,
                         "out of memory: cannot allocate %zu bytes of the %zu on CUDA device %d",
                         bytes, gpu->memory_bytes, gpu->ordinal);
  }
  if (!error) *out_data = pdvi_pointer(data);
  return error;
}

void pdvi_memory_free(pdvi_gpu *gpu, CUstream stream, void *data) {
  if (!data) return;
  if (gpu->pool) {
    pdvi_gpu_fail(gpu, PDVI_CUDA(gpu, cuMemFreeAsync, pdvi_address(data), stream));
    return;
  }
  pdv_error_release(pdvi_gpu_await_stream(gpu, stream));
  pdvi_gpu_fail(gpu, PDVI_CUDA_BLOCKING(gpu, cuMemFree, pdvi_address(data)));
}

void pdvi_releases_follow(pdvi_gpu *gpu, const pdv_fences *fences) {
  for (int i = 0; i < fences->count; i++)
    pdvi_gpu_fail(gpu, pdvi_event_wait(gpu, gpu->releases, fences->handles[i]));
}

pdv_error *pdvi_pinned_allocate(pdvi_gpu *gpu, size_t bytes, void **out_memory) {
  void *memory = NULL;
  pdv_error *error = PDVI_CUDA_BLOCKING(gpu, cuMemHostAlloc, &memory, bytes,
                                        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  *out_memory = error ? NULL : memory;
  return error;
}

void pdvi_pinned_free(void *memory) {
  pdvi_shared_lock();
  pdvi_driver.cuMemFreeHost(memory);
  pdvi_unlock();
}
