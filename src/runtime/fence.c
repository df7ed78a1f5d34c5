#include "runtime/fence.h"

#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/scope.h"

/* A wait that can be cancelled looks up this often. */
#define SLICE_SECONDS 0.01

/* The host waits for any more than this. There is one for each queue that read the buffer. */
enum { MOST_HANDED_BACK = 128 };

struct pdvi_fence {
  pdvi_block block;
  pdvi_refs refs;
  uint64_t queue_id;
  pdv_device *device; /* a reference, since a sibling's buffer may keep the fence */
  void *handle;
};

typedef struct pdvi_use {
  pdvi_block block;
  struct pdvi_use *next;
  pdvi_fence *fence;
  pdvi_access access;
  bool has_passed; /* known only in an executor's list */
} pdvi_use;

static pdvi_buffer *fenced_buffer(const pdvi_queue *queue, const pdv_tensor *tensor) {
  if (!pdvi_device_has_fences(queue->device) ||
      !pdvi_devices_share_fences(tensor->device, queue->device))
    return NULL;
  return pdvi_tensor_buffer(tensor);
}

/* Returns only why `limit`, which may be NULL, cut the wait short. */
static pdv_error *await_handle(pdv_device *device, void *handle, pdv_scope *limit) {
  pdvi_device_count(device, PDV_COUNT_HOST_WAITS, 1);
  pdv_error *error = NULL;
  while (!error && !device->table.await_fence(device->state, handle, SLICE_SECONDS))
    if (limit) error = pdv_scope_poll(limit);
  return error;
}

static void await(const pdvi_fence *fence) { await_handle(fence->device, fence->handle, NULL); }

void pdvi_fence_await(const pdvi_fence *fence) {
  if (fence) await(fence);
}

static pdv_error *error_of(pdv_device *device, void *passed) {
  return device->table.fence_error ? device->table.fence_error(device->state, passed) : NULL;
}

pdv_error *pdvi_fence_wait(pdvi_queue *queue, const pdvi_fence *fence, bool reads) {
  if (!fence || fence->queue_id == queue->id) return NULL;
  return queue->device->table.wait_fence(queue->device->state, queue->handle, fence->handle, reads);
}

pdv_error *pdvi_fence_before(pdvi_queue *queue, const pdv_tensor *tensor, pdvi_access access) {
  pdvi_buffer *buffer = fenced_buffer(queue, tensor);
  if (!buffer) return NULL;
  pdv_error *error = NULL;
  pthread_mutex_lock(&buffer->device->buffer_lock);
  for (const pdvi_use *use = buffer->uses; use && !error; use = use->next)
    if (access == PDVI_WRITE || use->access == PDVI_WRITE)
      error = pdvi_fence_wait(queue, use->fence, use->access == PDVI_WRITE);
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  return error;
}

pdv_error *pdvi_fence_claim(pdvi_queue *queue, const pdv_tensor *tensor) {
  const pdvi_buffer *buffer = fenced_buffer(queue, tensor);
  if (!buffer) return NULL;
  bool is_own = buffer->uses;
  for (const pdvi_use *use = buffer->uses; use; use = use->next) {
    is_own &= use->fence->queue_id == queue->id;
    pdv_error *error = pdvi_fence_wait(queue, use->fence, false);
    if (error) return error;
  }
  return is_own ? NULL : pdvi_fence_mark(queue, tensor, NULL);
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
  if (error) {
    pdvi_record_free(fence);
    return error;
  }
  pdv_device_retain(device);
  *out_fence = fence;
  return NULL;
}

pdvi_fence *pdvi_fence_retain(pdvi_fence *fence) {
  if (fence) pdvi_ref(&fence->refs);
  return fence;
}

void pdvi_fence_release(pdvi_fence *fence) {
  if (!fence || !pdvi_unref(&fence->refs)) return;
  fence->device->table.free_fence(fence->device->state, fence->handle);
  pdv_device_release(fence->device);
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
    await(fence);
    return NULL;
  }
  use->fence = pdvi_fence_retain(fence);
  use->access = access;
  use->has_passed = false;
  return use;
}

void pdvi_fence_after(pdvi_queue *queue, pdvi_fence *fence, const pdv_tensor *tensor,
                      pdvi_access access) {
  pdvi_buffer *buffer = fence ? fenced_buffer(queue, tensor) : NULL;
  pdvi_use *added = buffer ? new_use(queue, fence, access) : NULL;
  if (!added) return;
  pthread_mutex_lock(&buffer->device->buffer_lock);
  pdvi_use *outdated = add_use(&buffer->uses, added);
  pthread_mutex_unlock(&buffer->device->buffer_lock);
  free_uses(outdated);
}

pdv_error *pdvi_fence_mark(pdvi_queue *queue, const pdv_tensor *written, const pdv_tensor *read) {
  pdvi_fence *fence = NULL;
  pdv_error *error = pdvi_fence_record(queue, &fence);
  if (read) pdvi_fence_after(queue, fence, read, PDVI_READ);
  if (written) pdvi_fence_after(queue, fence, written, PDVI_WRITE);
  pdvi_fence_release(fence);
  return error;
}

void pdvi_fence_report_to(pdv_executor *executor, pdvi_queue *queue, pdvi_fence *fence) {
  pdvi_use *added = executor && fence ? new_use(queue, fence, PDVI_READ) : NULL;
  if (!added) return;
  pthread_mutex_lock(&executor->fence_lock);
  pdvi_use *outdated = add_use(&executor->fences, added);
  pthread_mutex_unlock(&executor->fence_lock);
  free_uses(outdated);
}

/* A fence that no wait has yet seen pass, with a new reference; or NULL. */
static pdvi_fence *next_unseen(pdv_executor *executor, const pdvi_fence *seen) {
  pdvi_fence *unseen = NULL;
  pthread_mutex_lock(&executor->fence_lock);
  for (pdvi_use *use = executor->fences; use; use = use->next) {
    use->has_passed |= use->fence == seen;
    if (!use->has_passed) unseen = use->fence;
  }
  pdvi_fence_retain(unseen);
  pthread_mutex_unlock(&executor->fence_lock);
  return unseen;
}

pdv_error *pdvi_fence_await_reported(pdv_executor *executor, pdv_scope *limit) {
  pdv_error *error = NULL;
  for (pdvi_fence *fence = next_unseen(executor, NULL), *next; fence; fence = next) {
    error = await_handle(fence->device, fence->handle, limit);
    next = error ? NULL : next_unseen(executor, fence);
    pdvi_fence_release(fence);
  }
  return error;
}

pdv_error *pdvi_fence_take_reported(pdv_executor *executor) {
  pthread_mutex_lock(&executor->fence_lock);
  pdvi_use *uses = executor->fences;
  executor->fences = NULL;
  pthread_mutex_unlock(&executor->fence_lock);
  pdv_error *error = NULL;
  for (const pdvi_use *use = uses; use; use = use->next) {
    pdv_device *device = use->fence->device;
    if (!use->has_passed) await(use->fence);
    pdv_error *failure = error_of(device, use->fence->handle);
    if (failure) failure = pdvi_error_locate(failure, "queued work", device->short_name.text, -1);
    error = pdvi_error_prefer(error, failure);
  }
  free_uses(uses);
  return error;
}

pdv_error *pdvi_fence_await_write(const pdv_tensor *tensor) {
  pdv_device *device = tensor->device;
  const pdvi_buffer *buffer = pdvi_device_has_fences(device) ? pdvi_tensor_buffer(tensor) : NULL;
  if (!buffer) return NULL;
  pthread_mutex_lock(&device->buffer_lock);
  const pdvi_use *use = buffer->uses;
  while (use && use->access != PDVI_WRITE) use = use->next;
  pdvi_fence *fence = use ? pdvi_fence_retain(use->fence) : NULL;
  pthread_mutex_unlock(&device->buffer_lock);
  if (!fence) return NULL;
  await(fence);
  pdv_error *error = error_of(fence->device, fence->handle);
  pdvi_fence_release(fence);
  return error;
}

static pdv_error *drain(pdvi_queue *queue, bool reports) {
  pdv_device *device = queue->device;
  if (!pdvi_device_has_fences(device)) return NULL;
  void *handle = NULL;
  pdv_error *error = device->table.record_fence(device->state, queue->handle, &handle);
  if (error) return error;
  await_handle(device, handle, NULL);
  if (reports) error = error_of(device, handle);
  device->table.free_fence(device->state, handle);
  return error;
}

pdv_error *pdvi_fence_drain(pdvi_queue *queue) { return drain(queue, false); }

pdv_error *pdvi_fence_drain_and_report(pdvi_queue *queue) { return drain(queue, true); }

void pdvi_fence_retire(pdvi_buffer *buffer, pdv_hand_back_fn *hand_back, void *arg) {
  void *handles[MOST_HANDED_BACK];
  pdv_fences fences = {handles, 0};
  for (const pdvi_use *use = buffer->uses; use; use = use->next) {
    if (hand_back && fences.count < MOST_HANDED_BACK)
      handles[fences.count++] = use->fence->handle;
    else
      await(use->fence);
  }
  if (hand_back) hand_back(arg, &fences);
  free_uses(buffer->uses);
  buffer->uses = NULL;
}
