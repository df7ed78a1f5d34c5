#include "cuda/event.h"

#include "base/clock.h"
#include "base/memory.h"
#include "cuda/stream.h"

static pdv_error *take_event(pdvi_gpu *gpu, pdvi_event **out_event) {
  pthread_mutex_lock(&gpu->lock);
  pdvi_event *event = gpu->spare_events;
  if (event) gpu->spare_events = event->next;
  pthread_mutex_unlock(&gpu->lock);
  if (!event) {
    if (!(event = pdvi_allocate(sizeof *event))) return pdvi_out_of_memory();
    pdv_error *error = PDVI_CUDA(gpu, cuEventCreate, &event->handle, CU_EVENT_DISABLE_TIMING);
    if (error) {
      pdvi_free(event);
      return error;
    }
  }
  *event = (pdvi_event){.gpu = gpu, .handle = event->handle};
  *out_event = event;
  return NULL;
}

void pdvi_event_release(pdvi_event *event) {
  if (!event) return;
  pdvi_gpu *gpu = event->gpu;
  pthread_mutex_lock(&gpu->lock);
  event->next = gpu->spare_events;
  gpu->spare_events = event;
  pthread_mutex_unlock(&gpu->lock);
}

pdv_error *pdvi_event_record(pdvi_gpu *gpu, CUstream stream, pdvi_event **out_event) {
  pdvi_event *event = NULL;
  pdv_error *error = take_event(gpu, &event);
  if (!error) error = PDVI_CUDA(gpu, cuEventRecord, event->handle, stream);
  *out_event = error ? NULL : event;
  if (!error) return NULL;
  pdvi_event_release(event);
  return pdvi_error_first(error, pdvi_gpu_await_stream(gpu, stream));
}

bool pdvi_event_await(pdvi_event *event, int64_t deadline) {
  if (atomic_load(&event->has_passed)) return true;
  if (!pdvi_gpu_await_event(event->gpu, event->handle, deadline)) return false;
  atomic_store(&event->has_passed, true);
  return true;
}

pdv_error *pdvi_event_wait(pdvi_gpu *gpu, CUstream stream, pdvi_event *event) {
  if (atomic_load(&event->has_passed)) return NULL;
  pdv_error *error = PDVI_CUDA(gpu, cuStreamWaitEvent, stream, event->handle, 0);
  if (error) pdvi_event_await(event, PDVI_NEVER);
  return error;
}

pdv_error *pdvi_streams_order(pdvi_gpu *waiter_gpu, CUstream waiter, pdvi_gpu *awaited_gpu,
                              CUstream awaited) {
  pdvi_event *event = NULL;
  pdv_error *error = pdvi_gpu_enter(awaited_gpu);
  if (!error) {
    error = pdvi_event_record(awaited_gpu, awaited, &event);
    pdvi_gpu_leave(awaited_gpu);
  }
  if (!error) error = pdvi_gpu_enter(waiter_gpu);
  if (!error) {
    error = pdvi_event_wait(waiter_gpu, waiter, event);
    pdvi_gpu_leave(waiter_gpu);
  }
  pdvi_event_release(event);
  return error ? pdvi_error_first(error, pdvi_gpu_await_stream(awaited_gpu, awaited)) : NULL;
}

void pdvi_events_destroy(pdvi_gpu *gpu) {
  for (pdvi_event *event; (event = gpu->spare_events); pdvi_free(event)) {
    gpu->spare_events = event->next;
    pdvi_driver.cuEventDestroy(event->handle);
  }
}
