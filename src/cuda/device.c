#include "cuda/device.h"

#include "base/clock.h"
#include "base/memory.h"
#include "cuda/alarm.h"
#include "cuda/collective/combine.h"
#include "cuda/locality.h"
#include "cuda/machine.h"
#include "cuda/memory.h"
#include "cuda/staging.h"

static void destroy(void *state) {
  pdvi_gpu_device *device = state;
  pdvi_machine_release(device->gpu->machine);
  hwloc_bitmap_free(device->near_cpus);
  pdvi_free(device);
}

static void bind_thread(void *state) { pdvi_bind_thread_to(((pdvi_gpu_device *)state)->near_cpus); }

static pdv_error *open_queue(void *state, void **out_queue) {
  pdvi_stream *stream = NULL;
  pdv_error *error = pdvi_stream_open(state, &stream);
  *out_queue = stream;
  return error;
}

static void close_queue(void *state, void *queue) {
  (void)state;
  pdvi_stream_close(queue);
}

static pdvi_gpu *gpu_of(void *state) { return ((pdvi_gpu_device *)state)->gpu; }

/* Makes the stream ready for work; `end` follows unless this fails. */
static pdv_error *begin(pdvi_gpu *gpu, pdvi_stream *stream) {
  pdv_error *error = pdvi_gpu_enter(gpu);
  if (!error && (error = pdvi_alarm_settle(stream))) pdvi_gpu_leave(gpu);
  return error;
}

static pdv_error *end(pdvi_gpu *gpu, pdv_error *error) {
  pdvi_gpu_leave(gpu);
  return error;
}

static pdv_error *allocate(void *state, void *queue, size_t bytes, void **out_data) {
  pdvi_gpu *gpu = gpu_of(state);
  pdv_error *error = pdvi_gpu_enter(gpu);
  if (error) return error;
  return end(gpu, pdvi_memory_allocate(gpu, ((pdvi_stream *)queue)->handle, bytes, out_data));
}

static void free_after(void *state, void *data, size_t bytes, const pdv_fences *fences) {
  (void)bytes;
  pdvi_gpu *gpu = gpu_of(state);
  if (!pdvi_gpu_enter_to_release(gpu)) return;
  if (!gpu->pool) atomic_fetch_add(&((pdvi_gpu_device *)state)->host_waits, 1);
  pdvi_releases_follow(gpu, fences);
  pdvi_memory_free(gpu, gpu->releases, data);
  pdvi_gpu_leave(gpu);
}

static void free_now(void *state, void *data, size_t bytes) {
  free_after(state, data, bytes, &(pdv_fences){0});
}

static pdv_error *queue_transfer(pdvi_stream *stream, const pdv_transfer *transfer) {
  void *to = (char *)transfer->to + transfer->to_offset;
  const void *from = (const char *)transfer->from + transfer->from_offset;
  switch (transfer->direction) {
  case PDV_HOST_TO_DEVICE: return pdvi_staged_upload(stream, to, from, transfer->bytes);
  case PDV_DEVICE_TO_HOST: return pdvi_staged_download(stream, to, from, transfer->bytes);
  case PDV_FROM_SIBLING:
    return pdvi_stream_copy(stream, stream->gpu, to, gpu_of(transfer->sibling), from,
                            transfer->bytes);
  default: return pdvi_stream_copy(stream, stream->gpu, to, stream->gpu, from, transfer->bytes);
  }
}

static pdv_error *copy(void *state, void *queue, const pdv_transfer *transfer) {
  pdv_error *error = begin(gpu_of(state), queue);
  return error ? error : end(gpu_of(state), queue_transfer(queue, transfer));
}

static pdv_error *run_kernel(void *state, void *queue, pdv_call_fn *kernel, pdv_call *call) {
  pdv_error *error = begin(gpu_of(state), queue);
  return error ? error : end(gpu_of(state), kernel(call));
}

static pdv_error *combine(void *state, void *queue, const pdv_combination *combination) {
  pdv_error *error = begin(gpu_of(state), queue);
  return error ? error : end(gpu_of(state), pdvi_cuda_combine(queue, combination));
}

/* A lost GPU's fences pass at once, though they may stand for other GPUs' work. */
static void make_up_for_loss(pdvi_gpu *gpu) {
  if (atomic_load(&gpu->failure)) pdvi_nccl_await_survivors(gpu->machine);
}

static pdv_error *record_fence(void *state, void *queue, void **out_fence) {
  pdvi_gpu *gpu = gpu_of(state);
  pdvi_stream *stream = queue;
  pdv_error *error = begin(gpu, stream);
  if (error) {
    error = pdvi_error_first(error, pdvi_gpu_await_stream(gpu, stream->handle));
  } else {
    pdvi_event *event = NULL;
    error = pdvi_event_record(gpu, stream->handle, &event);
    if (!error) pdvi_alarm_attach(stream, event);
    *out_fence = event;
    pdvi_gpu_leave(gpu);
  }
  make_up_for_loss(gpu);
  return error;
}

static pdv_error *wait_fence(void *state, void *queue, void *fence, bool reads) {
  pdvi_gpu *gpu = gpu_of(state);
  pdvi_stream *stream = queue;
  make_up_for_loss(((pdvi_event *)fence)->gpu);
  /* A failed GPU's events pass, but what they stand for was never written. */
  pdv_error *error = reads ? pdvi_gpu_failure(((pdvi_event *)fence)->gpu) : NULL;
  if (!error) error = pdvi_gpu_enter(gpu);
  if (error) return error;
  error = pdvi_event_wait(gpu, stream->handle, fence);
  if (!error && reads) error = pdvi_alarm_inherit(stream, fence);
  return end(gpu, error);
}

static bool await_fence(void *state, void *fence, double seconds) {
  (void)state;
  bool has_passed = pdvi_event_await(fence, pdvi_after(pdvi_now(), seconds));
  make_up_for_loss(((pdvi_event *)fence)->gpu);
  return has_passed;
}

static pdv_error *fence_error(void *state, void *fence) {
  pdv_error *error = pdvi_gpu_failure(gpu_of(state));
  return error ? error : pdvi_alarm_take_error(fence);
}

static void free_fence(void *state, void *fence) {
  (void)state;
  pdvi_alarm_detach(fence);
  pdvi_event_release(fence);
}

static int64_t count(void *state, pdv_counter counter) {
  pdvi_gpu_device *device = state;
  return counter == PDV_COUNT_ALLOCATIONS  ? atomic_load(&device->allocations)
         : counter == PDV_COUNT_HOST_WAITS ? atomic_load(&device->host_waits)
                                           : 0;
}

const pdv_device_table pdvi_gpu_table = {.size = sizeof pdvi_gpu_table,
                                         .flags = PDV_DEVICE_SIBLINGS,
                                         .destroy = destroy,
                                         .bind_thread = bind_thread,
                                         .open_queue = open_queue,
                                         .close_queue = close_queue,
                                         .allocate = allocate,
                                         .free = free_now,
                                         .copy = copy,
                                         .record_fence = record_fence,
                                         .wait_fence = wait_fence,
                                         .await_fence = await_fence,
                                         .free_fence = free_fence,
                                         .fence_error = fence_error,
                                         .free_after = free_after,
                                         .run_kernel = run_kernel,
                                         .combine = combine,
                                         .count = count};
