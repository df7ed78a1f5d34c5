/* What <pardev/cuda.h> offers a running kernel. */
#include "cuda/alarm.h"
#include "cuda/device.h"

int pdv_cuda_ordinal(const pdv_device *device) {
  const pdvi_gpu_device *state = pdv_device_state(device, &pdvi_gpu_table);
  return state ? state->gpu->ordinal : -1;
}

pdv_error *pdvi_stream_of(pdv_call *call, pdvi_stream **out_stream) {
  if (pdv_cuda_ordinal(pdv_call_device(call)) < 0)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "the call is NULL, or is not running on a CUDA GPU");
  void *queue = NULL;
  pdv_error *error = pdv_call_queue(call, &queue);
  *out_stream = queue;
  return error;
}

pdv_error *pdv_cuda_stream(pdv_call *call, CUstream *out_stream) {
  if (!out_stream) return pdvi_null_argument(__func__, "out_stream");
  pdvi_stream *stream = NULL;
  pdv_error *error = pdvi_stream_of(call, &stream);
  *out_stream = error ? NULL : stream->handle;
  return error;
}

/* More takes a call on the function, whose handle the user never sees. */
enum { MOST_SHARED_BYTES = 48 << 10 };

static bool fits(const pdv_cuda_launch_def *def) {
  enum { MOST_THREADS = 1024, DEEPEST_BLOCK = 64, MOST_ROWS = 65535 };
  uint64_t threads = 1;
  for (int axis = 0; axis < 3 && threads <= MOST_THREADS; axis++)
    threads *= def->block[axis] ? def->block[axis] : 1;
  return threads <= MOST_THREADS && def->block[2] <= DEEPEST_BLOCK && def->grid[0] <= INT32_MAX &&
         def->grid[1] <= MOST_ROWS && def->grid[2] <= MOST_ROWS &&
         def->shared_bytes <= MOST_SHARED_BYTES;
}

pdv_error *pdv_cuda_launch(pdv_call *call, const pdv_cuda_launch_def *def) {
  pdv_cuda_launch_def given;
  pdv_error *error = pdvi_read_sized(__func__, def, &given, sizeof given);
  if (error) return error;
  if (!given.image || !given.name)
    return pdvi_null_argument(__func__, "def, its image or its name");
  if (!fits(&given))
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "%s: a block has at most 1024 threads, 64 of them in z, and 48 KiB of "
                         "shared memory; a grid has under 2^31 blocks in x and 2^16 in y and z",
                         __func__);
  pdvi_stream *stream = NULL;
  error = pdvi_stream_of(call, &stream);
  return error ? error : pdvi_launch_def(stream, &given);
}

pdv_error *pdv_cuda_alarm_set(pdv_call *call, pdv_code code, const char *before, const char *after,
                              pdv_cuda_alarm *out_alarm) {
  if (!out_alarm) return pdvi_null_argument(__func__, "out_alarm");
  pdvi_stream *stream = NULL;
  pdv_error *error = pdvi_stream_of(call, &stream);
  return error ? error : pdvi_alarm_set(stream, pdv_call_op(call), code, before, after, out_alarm);
}
