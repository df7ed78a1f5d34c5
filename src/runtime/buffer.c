#include "runtime/buffer.h"

#include "base/error.h"
#include "runtime/census.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/fence.h"
#include "runtime/proxy.h"
#include "runtime/queue.h"

static void log_memory(const pdvi_buffer *buffer, pdv_event_kind kind) {
  pdv_device *device = buffer->device;
  if (!pdvi_events_wanted(&device->context->events, kind)) return;
  size_t bytes = atomic_load_explicit(&buffer->bytes, memory_order_relaxed);
  pdv_event event = {.kind = kind, .replica = -1, .device = device->full_name.text, .bytes = bytes};
  pdvi_events_send(&device->context->events, event, "%s %zu bytes on %s",
                   kind == PDV_EVENT_FREE ? "free" : "allocate", bytes, device->short_name.text);
}

static size_t capacity_of(const pdvi_buffer *buffer) { return pdvi_block_capacity(&buffer->block); }

static void free_after(void *arg, const pdv_fences *fences) {
  const pdvi_buffer *buffer = arg;
  buffer->device->table.free_after(buffer->device->state, buffer->data, capacity_of(buffer),
                                   fences);
}

void pdvi_buffer_discard(pdvi_block *block) {
  pdvi_buffer *buffer = (pdvi_buffer *)block;
  pdv_device *device = buffer->device;
  pdvi_census_remove(buffer);
  pdvi_fence_retire(buffer, device->table.free_after ? free_after : NULL, buffer);
  if (pdvi_device_has_host_memory(device)) PDVI_ALLOW(buffer->data, capacity_of(buffer));
  if (!device->table.free_after)
    device->table.free(device->state, buffer->data, capacity_of(buffer));
  pdvi_device_count(device, PDV_COUNT_BYTES_HELD, -(int64_t)capacity_of(buffer));
  pdvi_free(buffer);
}

void pdvi_buffer_release(pdvi_buffer *buffer) {
  if (buffer->is_borrowed) {
    pdvi_fence_retire(buffer, buffer->lender.hand_back, buffer->lender.arg);
    if (buffer->lender.release) buffer->lender.release(buffer->lender.arg);
    pdvi_record_free(buffer);
    return;
  }
  log_memory(buffer, PDV_EVENT_FREE);
  atomic_store_explicit(&buffer->bytes, 0, memory_order_relaxed);
  if (pdvi_device_has_host_memory(buffer->device)) PDVI_FORBID(buffer->data, capacity_of(buffer));
  if (buffer->device->proxy) buffer->device->proxy->vacate(buffer->device->state, buffer->data);
  /* It keeps its fences, so its next user waits on the device and the host never does. */
  pdvi_recycler_give_back(&buffer->block);
}

/* When memory is short, this queue's spare blocks go first, and then every other's. */
static pdv_error *allocate(pdvi_queue *queue, size_t bytes, void **out_data) {
  pdv_device *device = queue->device;
  for (int attempt = 0;; attempt++) {
    pdv_error *error = device->table.allocate(device->state, queue->handle, bytes, out_data);
    if (pdv_error_code(error) != PDV_RESOURCE_EXHAUSTED) return error;
    if (attempt == 2) return pdvi_census_explain(device, error);
    pdv_error_release(error);
    if (attempt == 0)
      pdvi_recycler_flush(queue->memory);
    else
      pdv_context_clear_caches(device->context);
  }
}

static pdv_error *make_buffer(pdvi_queue *queue, size_t bytes, pdvi_buffer **out_buffer) {
  pdv_device *device = queue->device;
  pdvi_buffer *buffer = pdvi_allocate(sizeof *buffer);
  if (!buffer) return pdvi_out_of_memory();
  *buffer = (pdvi_buffer){.device = device};
  size_t capacity = pdvi_recycler_round(bytes);
  pdv_error *error = allocate(queue, capacity, &buffer->data);
  if (error) {
    pdvi_free(buffer);
    return error;
  }
  pdvi_device_count(device, PDV_COUNT_ALLOCATIONS, 1);
  pdvi_device_count(device, PDV_COUNT_BYTES_HELD, (int64_t)capacity);
  pdvi_recycler_adopt(queue->memory, &buffer->block, bytes);
  pdvi_census_add(buffer);
  *out_buffer = buffer;
  return NULL;
}

static void hold_buffer(pdv_tensor *tensor, pdvi_buffer *buffer) {
  tensor->buffer = buffer;
  tensor->array.data = buffer->data;
  tensor->storage = PDVI_HOLDS_BUFFER;
}

pdv_error *pdvi_tensor_allocate_buffer(pdv_executor *executor, pdv_tensor *tensor) {
  size_t bytes = pdvi_tensor_bytes(tensor);
  if (executor->interceptor && bytes)
    return executor->interceptor->allocate(executor->interceptor, tensor,
                                           pdvi_tensor_allocate_buffer);
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(executor, tensor->device, &queue);
  if (error) return error;
  pdvi_buffer *buffer = (pdvi_buffer *)pdvi_recycler_take(queue->memory, bytes);
  if (!buffer && (error = make_buffer(queue, bytes, &buffer))) return error;
  atomic_store_explicit(&buffer->bytes, bytes, memory_order_relaxed);
  atomic_store_explicit(&buffer->op, executor->op, memory_order_relaxed);
  if (pdvi_device_has_host_memory(tensor->device)) PDVI_ALLOW(buffer->data, bytes);
  hold_buffer(tensor, buffer);
  log_memory(buffer, PDV_EVENT_ALLOCATE);
  return pdvi_device_has_fences(tensor->device) ? pdvi_fence_claim(queue, tensor) : NULL;
}

pdv_error *pdvi_tensor_allocate(pdv_executor *executor, pdv_tensor *tensor) {
  size_t bytes = pdvi_tensor_bytes(tensor);
  if (executor->interceptor && bytes)
    return executor->interceptor->allocate(executor->interceptor, tensor, pdvi_tensor_allocate);
  /* A log of memory should show small tensors too. */
  bool fits = bytes <= PDVI_INLINE_BYTES && pdvi_device_has_host_memory(tensor->device) &&
              !pdvi_events_wanted(&executor->context->events, PDV_EVENT_ALLOCATE);
  if (bytes && !fits) return pdvi_tensor_allocate_buffer(executor, tensor);
  tensor->array.data = tensor->bytes;
  tensor->storage = PDVI_HOLDS_INLINE;
  return NULL;
}

pdv_error *pdvi_tensor_adopt(pdv_executor *executor, pdv_tensor *tensor, const void *data,
                             pdvi_lender lender) {
  if (tensor->device->proxy)
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "another process cannot use this one's memory; use pdv_constant");
  pdvi_buffer *buffer = pdvi_record_new(executor->records, sizeof *buffer);
  if (!buffer) return pdvi_out_of_memory();
  *buffer = (pdvi_buffer){.block = buffer->block,
                          .device = tensor->device,
                          .data = data ? (void *)data : tensor->bytes,
                          .is_borrowed = true,
                          .lender = lender};
  hold_buffer(tensor, buffer);
  return NULL;
}

pdvi_buffer *pdvi_tensor_buffer(const pdv_tensor *tensor) {
  if (tensor->storage == PDVI_HOLDS_SHARE) tensor = tensor->owner;
  return tensor->storage == PDVI_HOLDS_BUFFER ? tensor->buffer : NULL;
}
