/* What <pardev/cuda.h> offers for memory and streams that the library does not own. */
#include "base/memory.h"
#include "cuda/device.h"
#include "cuda/event.h"
#include "cuda/foreign.h"
#include "cuda/memory.h"
#include "cuda/stream.h"

static pdv_error *gpu_of_scope(const char *function, pdv_scope *scope, pdvi_gpu **out_gpu) {
  const pdvi_gpu_device *device = pdv_device_state(pdv_scope_device(scope), &pdvi_gpu_table);
  if (!device)
    return pdvi_error_located(PDV_INVALID_ARGUMENT, -1, "%s: the scope is not on a CUDA GPU",
                              function);
  *out_gpu = device->gpu;
  return NULL;
}

typedef struct loan {
  pdvi_gpu *gpu;
  CUevent ready;
  pdv_cuda_release_fn *release;
  void *arg;
} loan;

static pdv_error *take_loan(void *arg, void *queue, const pdv_array *array) {
  const loan *lent = arg;
  pdv_error *error = pdvi_cuda_check_memory(queue, array);
  if (error || !lent->ready || (error = pdvi_gpu_enter(lent->gpu))) return error;
  error = PDVI_CUDA(lent->gpu, cuStreamWaitEvent, ((pdvi_stream *)queue)->handle, lent->ready, 0);
  pdvi_gpu_leave(lent->gpu);
  return error;
}

static void end_loan(void *arg, const pdv_fences *fences) {
  loan lent = *(loan *)arg;
  pdvi_free(arg);
  if (!lent.release) return;
  pdvi_gpu *gpu = lent.gpu;
  pdvi_event *done = NULL;
  bool has_entered = fences->count && pdvi_gpu_enter_to_release(gpu);
  if (has_entered) {
    pdvi_releases_follow(gpu, fences);
    pdvi_gpu_fail(gpu, pdvi_event_record(gpu, gpu->releases, &done));
  }
  lent.release(lent.arg, done ? done->handle : NULL);
  pdvi_event_release(done);
  if (has_entered) pdvi_gpu_leave(gpu);
}

pdv_tensor *pdv_cuda_borrow(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                            const void *data, CUevent ready, pdv_cuda_release_fn *release,
                            void *arg) {
  pdvi_gpu *gpu = NULL;
  pdv_error *error = gpu_of_scope(__func__, scope, &gpu);
  loan *lent = error ? NULL : pdvi_allocate(sizeof *lent);
  if (!lent) {
    if (release) release(arg, NULL);
    return pdv_scope_fail(scope, error ? error : pdvi_out_of_memory());
  }
  *lent = (loan){gpu, ready, release, arg};
  return pdv_borrow_queued(scope, dtype, rank, dims, data, take_loan, end_loan, lent);
}

typedef struct reader {
  CUstream stream;
  const void *data;
} reader;

static pdv_error *begin_read(void *arg, void *queue, const pdv_array *array) {
  reader *user = arg;
  user->data = array->count ? array->data : NULL;
  return pdvi_cuda_lead(queue, user->stream);
}

static pdv_error *end_read(void *arg, void *queue, const pdv_array *array) {
  (void)array;
  return pdvi_cuda_follow(queue, ((reader *)arg)->stream);
}

pdv_error *pdv_cuda_begin_read(pdv_scope *scope, pdv_tensor *x, CUstream stream,
                               const void **out_data) {
  if (!out_data) return pdvi_null_argument(__func__, "out_data");
  reader user = {stream, NULL};
  pdv_error *error = gpu_of_scope(__func__, scope, &(pdvi_gpu *){NULL});
  if (!error) error = pdv_read_queued(scope, x, begin_read, &user);
  *out_data = error ? NULL : user.data;
  return error;
}

pdv_error *pdv_cuda_end_read(pdv_scope *scope, pdv_tensor *x, CUstream stream) {
  pdv_error *error = gpu_of_scope(__func__, scope, &(pdvi_gpu *){NULL});
  return error ? error : pdv_read_queued(scope, x, end_read, &(reader){stream, NULL});
}
