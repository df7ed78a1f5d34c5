/* In place of the whole back end, in a build without the toolkit. Programs link against either. */
#include <pardev/cuda.h>

#include "cuda/foreign.h"
#include "cuda/register.h"

static pdv_error *absence(void) {
  return pdv_error_new(PDV_UNAVAILABLE, "pardev was built without the CUDA toolkit");
}

pdv_error *pdvi_cuda_register(pdv_context *context) { return NULL; }

pdv_error *pdvi_cuda_add_devices(pdv_context *context, const pdv_context_options *options) {
  return absence();
}

int pdv_cuda_ordinal(const pdv_device *device) { return -1; }

pdv_error *pdv_cuda_stream(pdv_call *call, struct CUstream_st **out_stream) { return absence(); }

pdv_error *pdv_cuda_launch(pdv_call *call, const pdv_cuda_launch_def *def) { return absence(); }

pdv_error *pdv_cuda_alarm_set(pdv_call *call, pdv_code code, const char *before, const char *after,
                              pdv_cuda_alarm *out_alarm) {
  return absence();
}

pdv_tensor *pdv_cuda_borrow(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                            const void *data, struct CUevent_st *ready,
                            pdv_cuda_release_fn *release, void *arg) {
  if (release) release(arg, NULL);
  return pdv_scope_fail(scope, absence());
}

pdv_error *pdv_cuda_begin_read(pdv_scope *scope, pdv_tensor *x, struct CUstream_st *stream,
                               const void **out_data) {
  return absence();
}

pdv_error *pdv_cuda_end_read(pdv_scope *scope, pdv_tensor *x, struct CUstream_st *stream) {
  return absence();
}

struct CUstream_st *pdvi_cuda_queue_stream(void *queue) {
  return NULL;
}

pdv_error *pdvi_cuda_check_memory(void *queue, const pdv_array *array) { return absence(); }

pdv_error *pdvi_cuda_follow(void *queue, struct CUstream_st *stream) { return absence(); }

pdv_error *pdvi_cuda_lead(void *queue, struct CUstream_st *stream) { return absence(); }

void pdvi_cuda_await(const pdv_device *device, struct CUstream_st *stream) {}

pdv_error *pdvi_cuda_view_kernel(pdv_call *call) { return absence(); }
