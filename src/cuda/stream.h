/* A queue on a GPU. One thread at a time uses it, with its GPU's context current. */
#ifndef PDVI_CUDA_STREAM_H
#define PDVI_CUDA_STREAM_H

#include <pardev/cuda.h>

#include "cuda/gpu.h"

typedef struct pdvi_stream {
  pdvi_gpu_device *device;
  pdvi_gpu *gpu;
  CUstream handle;
  /* Made on first use. */
  struct pdvi_staging *staging;
  struct pdvi_blas *blas;
  struct pdvi_watch *watch; /* see alarm.h */
  void *workspace;
  size_t workspace_bytes;
} pdvi_stream;

/* Any context may be current for these two. A stream is closed only when it is idle. */
pdv_error *pdvi_stream_open(pdvi_gpu_device *device, pdvi_stream **out_stream);
void pdvi_stream_close(pdvi_stream *stream);

/* The stream of a running kernel. */
pdv_error *pdvi_stream_of(pdv_call *call, pdvi_stream **out_stream);

/* Launches a kernel that takes one struct. With no blocks it does nothing. */
pdv_error *pdvi_launch(pdvi_stream *stream, const void *image, const char *name, uint32_t blocks,
                       uint32_t threads, const void *argument);

/* Any launch; `def` is whole. */
pdv_error *pdvi_launch_def(pdvi_stream *stream, const pdv_cuda_launch_def *def);

/* Memory of the stream's GPU, aligned to 256 bytes, for its later work; and back after its earlier
 * work. Each is a call to the driver, so a warm step must make neither. */
pdv_error *pdvi_stream_allocate(pdvi_stream *stream, size_t bytes, void **out_data);
void pdvi_stream_free(pdvi_stream *stream, void *data);

/* At least `bytes` of such memory, which the stream keeps. The next call takes it back. */
pdv_error *pdvi_stream_workspace(pdvi_stream *stream, size_t bytes, void **out_data);

/* Copies between GPUs in the stream's order, through the host where it must. One of the two is the
 * stream's GPU, or both are. */
pdv_error *pdvi_stream_copy(pdvi_stream *stream, pdvi_gpu *to_gpu, void *to, pdvi_gpu *from_gpu,
                            const void *from, size_t bytes);

/* Makes `waiter`'s later work follow `awaited`'s so far. Each stream is of the GPU named with it,
 * and any context may be current. After an error the order still holds, since the host has waited.
 */
pdv_error *pdvi_streams_order(pdvi_gpu *waiter_gpu, CUstream waiter, pdvi_gpu *awaited_gpu,
                              CUstream awaited);

#endif
