#include "cuda/gpu.h"

#include "base/wait.h"

static pthread_rwlock_t launch_lock = PTHREAD_RWLOCK_INITIALIZER;

void pdvi_shared_lock(void) { pthread_rwlock_rdlock(&launch_lock); }

void pdvi_exclusive_lock(void) { pthread_rwlock_wrlock(&launch_lock); }

void pdvi_unlock(void) { pthread_rwlock_unlock(&launch_lock); }

void pdvi_gpu_fail(pdvi_gpu *gpu, pdv_error *error) {
  pdv_error *none = NULL;
  if (error && !atomic_compare_exchange_strong(&gpu->failure, &none, error))
    pdv_error_release(error);
}

pdv_error *pdvi_gpu_error(pdvi_gpu *gpu, const char *function, CUresult result) {
  pdv_error *error = pdvi_driver_error(function, result);
  if (!pdvi_driver_is_fatal(result)) return error;
  pdvi_gpu_fail(gpu, error);
  return pdvi_gpu_failure(gpu);
}

pdv_error *pdvi_gpu_failure(pdvi_gpu *gpu) {
  pdv_error *error = pdvi_driver_check_process();
  return error ? error : pdv_error_retain(atomic_load(&gpu->failure));
}

pdv_error *pdvi_gpu_enter(pdvi_gpu *gpu) {
  pdv_error *error = pdvi_gpu_failure(gpu);
  return error ? error : PDVI_CUDA(gpu, cuCtxPushCurrent, gpu->context);
}

void pdvi_gpu_leave(pdvi_gpu *gpu) {
  CUcontext left = NULL;
  pdvi_gpu_fail(gpu, PDVI_CUDA(gpu, cuCtxPopCurrent, &left));
}

/* What cannot be waited for or given back is lost, so a call that failed once gets another try. */
enum { ATTEMPTS = 2 };

bool pdvi_gpu_enter_to_release(pdvi_gpu *gpu) {
  pdv_error *error = pdvi_driver_check_process();
  pdv_error_release(error);
  for (int attempt = 0; !error && gpu->context && attempt < ATTEMPTS; attempt++) {
    pdv_error *refusal = PDVI_CUDA(gpu, cuCtxPushCurrent, gpu->context);
    if (!refusal) return true;
    pdvi_gpu_fail(gpu, refusal);
  }
  return false;
}

pdv_error *pdvi_gpu_find_loss(pdvi_gpu *gpu, const char *what) {
  if (pdvi_gpu_enter_to_release(gpu)) {
    CUresult result = pdvi_driver.cuStreamQuery(gpu->releases);
    if (pdvi_driver_is_fatal(result)) pdvi_gpu_fail(gpu, pdvi_driver_error(what, result));
    pdvi_gpu_leave(gpu);
  }
  return pdvi_gpu_failure(gpu);
}

/* The driver's own waits would either burn a core or block with no deadline.
 * A sleep lasts a fraction of the wait so far, so it adds at most that much to it. */
enum { SLEEP_FRACTION = 16 };
#define LONGEST_SLEEP (PDVI_SECOND / 1000)

static bool poll(pdvi_gpu *gpu, CUevent event, CUstream stream, int64_t deadline) {
  pdvi_waiter waiter = pdvi_waiter_at(&waiter, false);
  for (int failures = 0; failures < ATTEMPTS;) {
    CUresult result = event ? pdvi_driver.cuEventQuery(event) : pdvi_driver.cuStreamQuery(stream);
    if (result == CUDA_SUCCESS) break;
    if (result != CUDA_ERROR_NOT_READY) {
      pdvi_gpu_fail(gpu, pdvi_driver_error(event ? "cuEventQuery" : "cuStreamQuery", result));
      failures++;
      continue;
    }
    int64_t now = pdvi_now();
    if (now >= deadline) return false;
    pdvi_waiter_pause(&waiter,
                      now + pdvi_sooner((now - waiter.started) / SLEEP_FRACTION, LONGEST_SLEEP));
  }
  return true;
}

static bool enter_and_poll(pdvi_gpu *gpu, CUevent event, CUstream stream, int64_t deadline) {
  if (!pdvi_gpu_enter_to_release(gpu)) return true;
  bool is_over = poll(gpu, event, stream, deadline);
  pdvi_gpu_leave(gpu);
  return is_over;
}

bool pdvi_gpu_await_event(pdvi_gpu *gpu, CUevent event, int64_t deadline) {
  return enter_and_poll(gpu, event, NULL, deadline);
}

pdv_error *pdvi_gpu_await_stream(pdvi_gpu *gpu, CUstream stream) {
  enter_and_poll(gpu, NULL, stream, PDVI_NEVER);
  return pdvi_gpu_failure(gpu);
}
