#include "runtime/transfer.h"

#include <string.h>

#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/fence.h"
#include "runtime/tracing.h"

/* Between unrelated devices bytes pass through the host, this many at a time. */
enum { STAGING_BYTES = 1 << 20 };

static pdv_error *queue_transfer(pdvi_queue *queue, pdv_transfer transfer) {
  transfer.size = sizeof transfer;
  return queue->device->table.copy(queue->device->state, queue->handle, &transfer);
}

static void copy_on_host(pdv_executor *executor, const pdv_device *device, void *to,
                         const void *from, size_t bytes) {
  int64_t began = pdvi_trace_clock();
  memcpy(to, from, bytes);
  if (began) pdvi_trace_copy(executor, "host copy", device, bytes, began);
}

__attribute__((cold)) static pdv_error *hand_over(pdv_executor *executor, pdvi_copy copy) {
  return executor->interceptor->copy(executor->interceptor, &copy);
}

pdv_error *pdvi_upload(pdv_executor *executor, pdv_tensor *to, size_t offset, const void *from,
                       size_t bytes) {
  if (!bytes) return NULL;
  if (executor->interceptor)
    return hand_over(executor,
                     (pdvi_copy){.to = to, .to_offset = offset, .from_host = from, .bytes = bytes});
  if (pdvi_tensor_on_host(to)) {
    copy_on_host(executor, to->device, (char *)to->array.data + offset, from, bytes);
    return NULL;
  }
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(executor, to->device, &queue);
  if (!error) error = pdvi_fence_before(queue, to, PDVI_WRITE);
  if (error) return error;
  int64_t began = pdvi_trace_clock();
  error = queue_transfer(queue, (pdv_transfer){.direction = PDV_HOST_TO_DEVICE,
                                               .to = to->array.data,
                                               .to_offset = offset,
                                               .from = from,
                                               .bytes = bytes});
  if (began) pdvi_trace_copy(executor, "upload", to->device, bytes, began);
  /* A copy that failed may have queued a part of itself. */
  return pdvi_error_first(error, pdvi_fence_mark(queue, to, NULL));
}

pdv_error *pdvi_download(pdv_executor *executor, void *to, const pdv_tensor *from, size_t offset,
                         size_t bytes) {
  if (!bytes) return NULL;
  if (executor && executor->interceptor)
    return hand_over(
        executor, (pdvi_copy){.to_host = to, .from = from, .from_offset = offset, .bytes = bytes});
  if (pdvi_tensor_on_host(from)) {
    copy_on_host(executor, from->device, to, (const char *)from->array.data + offset, bytes);
    return NULL;
  }
  pdvi_queue *queue = NULL;
  int64_t began = pdvi_trace_clock();
  pdv_error *error = pdvi_queue_for(executor, from->device, &queue);
  if (!error) error = pdvi_fence_await_write(from);
  if (error) return error;
  error = queue_transfer(queue, (pdv_transfer){.direction = PDV_DEVICE_TO_HOST,
                                               .to = to,
                                               .from = from->array.data,
                                               .from_offset = offset,
                                               .bytes = bytes});
  error = pdvi_error_first(error, pdvi_fence_drain_and_report(queue));
  if (began) pdvi_trace_copy(executor, "download", from->device, bytes, began);
  return error;
}

static pdv_error *copy_through_host(pdv_executor *executor, pdv_tensor *to, size_t to_offset,
                                    const pdv_tensor *from, size_t from_offset, size_t bytes) {
  size_t step = bytes < STAGING_BYTES ? bytes : STAGING_BYTES;
  char *staging = pdvi_bytes_new(executor->records, step);
  pdv_error *error = staging ? NULL : pdvi_out_of_memory();
  for (size_t done = 0; !error && done < bytes; done += step) {
    size_t now = bytes - done < step ? bytes - done : step;
    error = pdvi_download(executor, staging, from, from_offset + done, now);
    if (!error) error = pdvi_upload(executor, to, to_offset + done, staging, now);
  }
  pdvi_bytes_free(staging);
  return error;
}

pdv_error *pdvi_copy_unfenced(pdvi_queue *queue, pdv_tensor *to, size_t to_offset,
                              const pdv_tensor *from, size_t from_offset, size_t bytes) {
  if (!bytes) return NULL;
  bool is_within = from->device == queue->device;
  return queue_transfer(
      queue, (pdv_transfer){.direction = is_within ? PDV_WITHIN_DEVICE : PDV_FROM_SIBLING,
                            .to = to->array.data,
                            .to_offset = to_offset,
                            .from = from->array.data,
                            .from_offset = from_offset,
                            .bytes = bytes,
                            .sibling = is_within ? NULL : from->device->state});
}

pdv_error *pdvi_copy_range(pdv_executor *executor, pdv_tensor *to, size_t to_offset,
                           const pdv_tensor *from, size_t from_offset, size_t bytes) {
  if (!bytes) return NULL;
  if (executor->interceptor)
    return hand_over(executor, (pdvi_copy){.to = to,
                                           .to_offset = to_offset,
                                           .from = from,
                                           .from_offset = from_offset,
                                           .bytes = bytes});
  if (pdvi_tensor_on_host(to))
    return pdvi_download(executor, (char *)to->array.data + to_offset, from, from_offset, bytes);
  if (pdvi_tensor_on_host(from))
    return pdvi_upload(executor, to, to_offset, (const char *)from->array.data + from_offset,
                       bytes);
  if (!pdvi_devices_share_fences(to->device, from->device))
    return copy_through_host(executor, to, to_offset, from, from_offset, bytes);
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(executor, to->device, &queue);
  if (!error) error = pdvi_fence_before(queue, from, PDVI_READ);
  if (!error) error = pdvi_fence_before(queue, to, PDVI_WRITE);
  if (error) return error;
  int64_t began = pdvi_trace_clock();
  error = pdvi_copy_unfenced(queue, to, to_offset, from, from_offset, bytes);
  if (began) pdvi_trace_copy(executor, "device copy", to->device, bytes, began);
  return pdvi_error_first(error, pdvi_fence_mark(queue, to, from));
}

pdv_error *pdvi_fill_from(pdv_executor *executor, pdv_tensor *to, const pdv_tensor *from,
                          size_t offset) {
  pdv_error *error = pdvi_tensor_allocate(executor, to);
  if (error) return error;
  if (to->device != from->device) pdvi_device_count(to->device, PDV_COUNT_COPIES_IN, 1);
  return pdvi_copy_range(executor, to, 0, from, offset, pdvi_tensor_bytes(to));
}

pdv_error *pdvi_clone(pdv_executor *executor, const pdv_tensor *from, pdv_device *device,
                      pdv_tensor **out_copy) {
  pdv_tensor *copy = pdvi_tensor_new(executor->records, device, from->array.dtype, 0);
  if (!copy) return pdvi_out_of_memory();
  pdvi_tensor_copy_shape(copy, from);
  pdv_error *error = pdvi_fill_from(executor, copy, from, 0);
  if (error) {
    pdv_tensor_release(copy);
    return error;
  }
  pdvi_tensor_settle(copy, NULL);
  *out_copy = copy;
  return NULL;
}
