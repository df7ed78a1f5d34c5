#include "runtime/queue.h"

#include "base/error.h"
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/fence.h"

static pdv_error *open_queue(pdv_executor *executor, pdv_device *device, pdvi_queue **out_queue) {
  static atomic_uint_fast64_t queues_opened;
  pdvi_queue *queue = pdvi_allocate(sizeof *queue);
  if (!queue) return pdvi_out_of_memory();
  *queue = (pdvi_queue){.refs = 1,
                        .id = atomic_fetch_add(&queues_opened, 1),
                        .device = device,
                        .records = executor->records};
  pdv_error *error = NULL;
  if (!pdvi_device_is_custom(device)) {
    queue->memory = pdvi_recycler_create(pdvi_buffer_discard, device->memory_cache_bytes);
    if (!queue->memory) error = pdvi_out_of_memory();
  }
  if (!error && device->table.open_queue)
    error = device->table.open_queue(device->state, &queue->handle);
  if (error) {
    pdvi_recycler_close(queue->memory);
    pdvi_free(queue);
    return error;
  }
  pdv_device_retain(device);
  /* The tidying that followed the removal is past, so ask for another. */
  if (atomic_load(&device->removed)) executor->cache_generation--;
  *out_queue = queue;
  return NULL;
}

pdv_error *pdvi_queue_for(pdv_executor *executor, pdv_device *device, pdvi_queue **out_queue) {
  pdvi_queue **link = &executor->queues;
  while (*link && (*link)->device != device) link = &(*link)->next;
  pdvi_queue *queue = *link;
  if (queue) {
    *link = queue->next;
  } else {
    pdv_error *error = open_queue(executor, device, &queue);
    if (error) return error;
  }
  queue->next = executor->queues;
  executor->queues = queue;
  *out_queue = queue;
  return NULL;
}

void pdvi_queue_release(pdvi_queue *queue) {
  if (!queue || !pdvi_unref(&queue->refs)) return;
  pdv_device *device = queue->device;
  pdv_error_release(pdvi_fence_drain(queue));
  pdvi_kernel_cache_clear(&queue->states);
  pdvi_recycler_close(queue->memory);
  if (device->table.close_queue) device->table.close_queue(device->state, queue->handle);
  pdvi_free(queue);
  pdv_device_release(device);
}

void pdvi_queues_tidy(pdv_executor *executor) {
  executor->cache_generation = atomic_load(&executor->context->cache_generation);
  for (pdvi_queue **link = &executor->queues; *link;) {
    pdvi_queue *queue = *link;
    if (atomic_load(&queue->device->removed)) {
      *link = queue->next;
      pdvi_queue_release(queue);
      continue;
    }
    if (queue->states.count) pdv_error_release(pdvi_fence_drain(queue));
    pdvi_kernel_cache_clear(&queue->states);
    if (queue->memory) pdvi_recycler_flush(queue->memory);
    link = &queue->next;
  }
  pdvi_recycler_flush(executor->records);
}

void pdvi_queues_close(pdv_executor *executor) {
  for (pdvi_queue *queue; (queue = executor->queues);) {
    executor->queues = queue->next;
    pdvi_queue_release(queue);
  }
}
