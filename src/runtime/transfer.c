#include "runtime/transfer.h"

#include <string.h>

#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/fence.h"

/* Between two devices bytes pass through the host, this many at a time. */
enum { STAGING_BYTES = 1 << 20 };

/* `to` and `from` are the tensors on `device`, and NULL for the host's side. */
static pdv_error *queue_copy(pdv_executor *executor, pdv_device *device, const pdv_tensor *to,
                             const pdv_tensor *from, const pdv_transfer *transfer) {
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(executor, device, &queue);
  if (!error && from) error = pdvi_fence_before(queue, from, PDVI_READ);
  if (!error && to) error = pdvi_fence_before(queue, to, PDVI_WRITE);
  if (!error) error = device->table.copy(device->state, queue->handle, transfer);
  if (error) return error;
  /* The writer's error need not show on this queue. */
  if (!to) return pdvi_error_first(pdvi_fence_await_write(from), pdvi_fence_drain(queue));
  pdvi_fence *fence = NULL;
  error = pdvi_fence_record(queue, &fence);
  if (from) pdvi_fence_after(queue, fence, from, PDVI_READ);
  pdvi_fence_after(queue, fence, to, PDVI_WRITE);
  pdvi_fence_release(fence);
  return error;
}

pdv_error *pdvi_upload(pdv_executor *executor, pdv_tensor *to, size_t offset, const void *from,
                       size_t bytes) {
  if (!bytes) return NULL;
  if (pdvi_tensor_on_host(to)) {
    memcpy((char *)to->array.data + offset, from, bytes);
    return NULL;
  }
  pdv_transfer transfer = {PDV_HOST_TO_DEVICE, to->array.data, offset, from, 0, bytes};
  return queue_copy(executor, to->device, to, NULL, &transfer);
}

pdv_error *pdvi_download(pdv_executor *executor, void *to, const pdv_tensor *from, size_t offset,
                         size_t bytes) {
  if (!bytes) return NULL;
  if (pdvi_tensor_on_host(from)) {
    memcpy(to, (const char *)from->array.data + offset, bytes);
    return NULL;
  }
  pdv_transfer transfer = {PDV_DEVICE_TO_HOST, to, 0, from->array.data, offset, bytes};
  return queue_copy(executor, from->device, NULL, from, &transfer);
}

static pdv_error *copy_through_host(pdv_executor *executor, pdv_tensor *to, const pdv_tensor *from,
                                    size_t offset, size_t bytes) {
  size_t step = bytes < STAGING_BYTES ? bytes : STAGING_BYTES;
  char *staging = pdvi_bytes_new(executor->records, step);
  pdv_error *error = staging ? NULL : pdvi_out_of_memory();
  for (size_t done = 0; !error && done < bytes; done += step) {
    size_t now = bytes - done < step ? bytes - done : step;
    error = pdvi_download(executor, staging, from, offset + done, now);
    if (!error) error = pdvi_upload(executor, to, done, staging, now);
  }
  pdvi_bytes_free(staging);
  return error;
}

pdv_error *pdvi_fill_from(pdv_executor *executor, pdv_tensor *to, const pdv_tensor *from,
                          size_t offset) {
  size_t bytes = pdvi_tensor_bytes(to);
  pdv_error *error = pdvi_tensor_allocate(executor, to);
  if (error) return error;
  if (to->device != from->device) pdvi_device_count(to->device, PDV_COUNT_COPIES_IN, 1);
  if (!bytes) return NULL;
  if (pdvi_tensor_on_host(to)) return pdvi_download(executor, to->array.data, from, offset, bytes);
  if (pdvi_tensor_on_host(from))
    return pdvi_upload(executor, to, 0, (const char *)from->array.data + offset, bytes);
  if (to->device != from->device) return copy_through_host(executor, to, from, offset, bytes);
  pdv_transfer transfer = {PDV_WITHIN_DEVICE, to->array.data, 0, from->array.data, offset, bytes};
  return queue_copy(executor, to->device, to, from, &transfer);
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
