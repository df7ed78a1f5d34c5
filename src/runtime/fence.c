#include "runtime/fence.h"

#include "base/error.h"
#include "runtime/executor.h"

struct pdvi_fence {
  pdvi_block block;
  pdvi_refs refs;
  uint64_t queue_id;
  pdv_device *device; /* kept alive as its buffers' is */
  void *handle;
};

typedef struct pdvi_use {
  pdvi_block block;
  struct pdvi_use *next;
  pdvi_fence *fence;
  pdvi_access access;
} pdvi_use;

static pdvi_buffer *fenced_buffer(const pdvi_queue *queue, const pdv_tensor *tensor) {
  if (!pdvi_device_has_fences(queue->device) || tensor->device != queue->device) return NULL;
  return pdvi_tensor_buffer(tensor);
}

static pdv_error *wait_on_host(pdv_device *device, void *handle) {
  return device->table.wait_fence(device->state, NULL, handle, true);
}

pdv_error *pdvi_fence_before(pdvi_queue *queue, const pdv_tensor *tensor, pdvi_access access) {
  pdvi_buffer *buffer = fenced_buffer(queue, tensor);
  if (!buffer) return NULL;
  pdv_device *device = queue->device;
  pdv_error *error = NULL;
  pthread_mutex_lock(&device->fence_lock);
  for (const pdvi_use *use = buffer->uses; use && !error; use = use->next)
    if (use->fence->queue_id != queue->id && (access == PDVI_WRITE || use->access == PDVI_WRITE))
      error = device->table.wait_fence(device->state, queue->handle, use->fence->handle, false);
  pthread_mutex_unlock(&device->fence_lock);
  return error;
}

pdv_error *pdvi_fence_record(pdvi_queue *queue, pdvi_fence **out_fence) {
  pdv_device *device = queue->device;
  *out_fence = NULL;
  if (!pdvi_device_has_fences(device)) return NULL;
  pdvi_fence *fence = pdvi_record_new(queue->records, sizeof *fence);
  /* Work that is done needs no fence. */
  if (!fence) return pdvi_fence_drain(queue);
  *fence = (pdvi_fence){.block = fence->block, .refs = 1, .queue_id = queue->id, .device = device};
  pdv_error *error = device->table.record_fence(device->state, queue->handle, &fence->handle);
  if (error)
    pdvi_record_free(fence);
  else
    *out_fence = fence;
  return error;
}

void pdvi_fence_release(pdvi_fence *fence) {
  if (!fence || !pdvi_unref(&fence->refs)) return;
  fence->device->table.free_fence(fence->device->state, fence->handle);
  pdvi_record_free(fence);
}

static void free_uses(pdvi_use *use) {
  for (pdvi_use *next; use; use = next) {
    next = use->next;
    pdvi_fence_release(use->fence);
    pdvi_record_free(use);
  }
}

/* Adds a use to the list, and returns those that it outdates: a write has waited for every earlier
 * one, and a read comes after its own queue's. */
static pdvi_use *add_use(pdvi_use **list, pdvi_use *added) {
  pdvi_use *outdated = NULL;
  for (pdvi_use **link = list, *use; (use = *link);) {
    if (added->access == PDVI_WRITE ||
        (use->access == PDVI_READ && use->fence->queue_id == added->fence->queue_id)) {
      *link = use->next;
      use->next = outdated;
      outdated = use;
    } else {
      link = &use->next;
    }
  }
  added->next = *list;
  *list = added;
  return outdated;
}

/* Without memory it waits instead, after which there is nothing to note, and returns NULL. */
static pdvi_use *new_use(pdvi_queue *queue, pdvi_fence *fence, pdvi_access access) {
  pdvi_use *use = pdvi_record_new(queue->records, sizeof *use);
  if (!use) {
    pdv_error_release(wait_on_host(queue->device, fence->handle));
    return NULL;
  }
  pdvi_ref(&fence->refs);
  use->fence = fence;
  use->access = access;
  return use;
}

void pdvi_fence_after(pdvi_queue *queue, pdvi_fence *fence, const pdv_tensor *tensor,
                      pdvi_access access) {
  pdvi_buffer *buffer = fence ? fenced_buffer(queue, tensor) : NULL;
  pdvi_use *added = buffer ? new_use(queue, fence, access) : NULL;
  if (!added) return;
  pthread_mutex_lock(&queue->device->fence_lock);
  pdvi_use *outdated = add_use(&buffer->uses, added);
  pthread_mutex_unlock(&queue->device->fence_lock);
  free_uses(outdated);
}

void pdvi_fence_report_to(pdv_executor *executor, pdvi_queue *queue, pdvi_fence *fence) {
  pdvi_use *added = executor && fence ? new_use(queue, fence, PDVI_READ) : NULL;
  if (!added) return;
  pthread_mutex_lock(&executor->fence_lock);
  pdvi_use *outdated = add_use(&executor->fences, added);
  if (!outdated) pdv_device_retain(queue->device); /* one reference a queue in the list */
  pthread_mutex_unlock(&executor->fence_lock);
  free_uses(outdated);
}

pdv_error *pdvi_fence_await_reported(pdv_executor *executor) {
  pthread_mutex_lock(&executor->fence_lock);
  pdvi_use *use = executor->fences;
  executor->fences = NULL;
  pthread_mutex_unlock(&executor->fence_lock);
  pdv_error *error = NULL;
  for (pdvi_use *next; use; use = next) {
    pdv_device *device = use->fence->device;
    pdv_error *failure = wait_on_host(device, use->fence->handle);
    if (failure) failure = pdvi_error_locate(failure, "queued work", device->short_name.text, -1);
    error = pdvi_error_first(error, failure);
    next = use->next;
    use->next = NULL;
    free_uses(use);
    pdv_device_release(device);
  }
  return error;
}

pdv_error *pdvi_fence_await_write(const pdv_tensor *tensor) {
  pdv_device *device = tensor->device;
  const pdvi_buffer *buffer = pdvi_device_has_fences(device) ? pdvi_tensor_buffer(tensor) : NULL;
  if (!buffer) return NULL;
  pthread_mutex_lock(&device->fence_lock);
  const pdvi_use *use = buffer->uses;
  while (use && use->access != PDVI_WRITE) use = use->next;
  pdvi_fence *fence = use ? use->fence : NULL;
  if (fence) pdvi_ref(&fence->refs);
  pthread_mutex_unlock(&device->fence_lock);
  pdv_error *error = fence ? wait_on_host(device, fence->handle) : NULL;
  pdvi_fence_release(fence);
  return error;
}

pdv_error *pdvi_fence_drain(pdvi_queue *queue) {
  pdv_device *device = queue->device;
  if (!pdvi_device_has_fences(device)) return NULL;
  void *handle = NULL;
  pdv_error *error = device->table.record_fence(device->state, queue->handle, &handle);
  if (error) return error;
  error = wait_on_host(device, handle);
  device->table.free_fence(device->state, handle);
  return error;
}

void pdvi_fence_retire(pdvi_buffer *buffer) {
  for (const pdvi_use *use = buffer->uses; use; use = use->next)
    pdv_error_release(wait_on_host(buffer->device, use->fence->handle));
  free_uses(buffer->uses);
  buffer->uses = NULL;
}
