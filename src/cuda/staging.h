/* Copies through the host. Only pinned memory can be copied without blocking, so each stream has a
 * ring of it, and reuses a slot once the event after its last copy has passed. */
#ifndef PDVI_CUDA_STAGING_H
#define PDVI_CUDA_STAGING_H

#include "cuda/stream.h"

/* It has read `from` when it returns, and waits only if the whole ring is in use. */
pdv_error *pdvi_staged_upload(pdvi_stream *stream, void *to, const void *from, size_t bytes);

/* Blocks until `to` is filled. */
pdv_error *pdvi_staged_download(pdvi_stream *stream, void *to, const void *from, size_t bytes);

/* As pdvi_stream_copy, between GPUs that cannot reach each other. */
pdv_error *pdvi_staged_relay(pdvi_stream *stream, pdvi_gpu *to_gpu, void *to, pdvi_gpu *from_gpu,
                             const void *from, size_t bytes);

/* The stream is idle. */
void pdvi_staging_close(pdvi_stream *stream);

#endif
