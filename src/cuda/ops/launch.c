#include "cuda/ops/launch.h"

#include <inttypes.h>

#include "cuda/stream.h"

pdv_error *pdvi_launch_threads(pdv_call *call, const void *image, const char *name, int64_t threads,
                               const void *argument) {
  if (threads == 0) return NULL;
  int64_t blocks = pdvi_divide_up(threads, PDVI_BLOCK);
  if (blocks > INT32_MAX)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "%" PRId64 " threads are too many for one launch",
                         threads);
  int64_t block = blocks > 1 ? PDVI_BLOCK : pdvi_divide_up(threads, PDVI_WARP) * PDVI_WARP;
  pdvi_stream *stream;
  pdv_error *error = pdvi_stream_of(call, &stream);
  if (error) return error;
  return pdvi_launch(stream, image, name, (uint32_t)blocks, (uint32_t)block, argument);
}
