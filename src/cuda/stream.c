#include "cuda/stream.h"

#include "base/memory.h"
#include "cuda/alarm.h"
#include "cuda/machine.h"
#include "cuda/memory.h"
#include "cuda/ops/register.h"
#include "cuda/staging.h"

pdv_error *pdvi_stream_open(pdvi_gpu_device *device, pdvi_stream **out_stream) {
  pdvi_gpu *gpu = device->gpu;
  CUstream handle = NULL;
  pdv_error *error = pdvi_gpu_start(gpu);
  if (!error) error = pdvi_gpu_enter(gpu);
  if (error) return error;
  pdvi_stream *stream = pdvi_allocate(sizeof *stream);
  error = stream ? PDVI_CUDA(gpu, cuStreamCreate, &handle, CU_STREAM_NON_BLOCKING)
                 : pdvi_out_of_memory();
  pdvi_gpu_leave(gpu);
  if (error) {
    pdvi_free(stream);
    return error;
  }
  *stream = (pdvi_stream){.device = device, .gpu = gpu, .handle = handle};
  *out_stream = stream;
  return NULL;
}

void pdvi_stream_close(pdvi_stream *stream) {
  pdvi_gpu *gpu = stream->gpu;
  if (pdvi_gpu_enter_to_release(gpu)) {
    pdvi_blas_close(stream);
    pdvi_staging_close(stream);
    pdvi_watch_close(stream);
    pdvi_stream_free(stream, stream->workspace);
    /* The frees must be over before the pool can go. */
    pdv_error_release(pdvi_gpu_await_stream(gpu, stream->handle));
    pdvi_driver.cuStreamDestroy(stream->handle);
    pdvi_gpu_leave(gpu);
  }
  pdvi_free(stream);
}

pdv_error *pdvi_stream_allocate(pdvi_stream *stream, size_t bytes, void **out_data) {
  atomic_fetch_add(&stream->device->allocations, 1);
  return pdvi_memory_allocate(stream->gpu, stream->handle, bytes, out_data);
}

void pdvi_stream_free(pdvi_stream *stream, void *data) {
  if (data && !stream->gpu->pool) atomic_fetch_add(&stream->device->host_waits, 1);
  pdvi_memory_free(stream->gpu, stream->handle, data);
}

pdv_error *pdvi_stream_workspace(pdvi_stream *stream, size_t bytes, void **out_data) {
  if (bytes > stream->workspace_bytes) {
    pdvi_stream_free(stream, stream->workspace);
    stream->workspace = NULL;
    stream->workspace_bytes = 0;
    pdv_error *error = pdvi_stream_allocate(stream, bytes, &stream->workspace);
    if (error) return error;
    stream->workspace_bytes = bytes;
  }
  *out_data = stream->workspace;
  return NULL;
}
