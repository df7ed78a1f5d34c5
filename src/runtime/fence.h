/* Order on devices whose work is not done when a kernel returns. A buffer carries the fence of its
 * last write and of each queue's last read since. On other devices all of this does nothing. */
#ifndef PDVI_RUNTIME_FENCE_H
#define PDVI_RUNTIME_FENCE_H

#include "runtime/buffer.h"
#include "runtime/queue.h"

typedef struct pdvi_fence pdvi_fence;
typedef enum pdvi_access { PDVI_READ, PDVI_WRITE } pdvi_access;

static inline bool pdvi_device_has_fences(const pdv_device *device) {
  return device->table.record_fence;
}

/* Holds the queue back until other queues' uses that conflict with `access` are done. */
pdv_error *pdvi_fence_before(pdvi_queue *queue, const pdv_tensor *tensor, pdvi_access access);

/* Marks the queue's work so far; NULL on a device without fences. */
pdv_error *pdvi_fence_record(pdvi_queue *queue, pdvi_fence **out_fence);

/* Notes that the tensor is in use until `fence`, which may be NULL. */
void pdvi_fence_after(pdvi_queue *queue, pdvi_fence *fence, const pdv_tensor *tensor,
                      pdvi_access access);

void pdvi_fence_release(pdvi_fence *fence);

/* Notes that an async executor's work on this queue lasts until `fence`, which may be NULL; and
 * blocks until all that was noted is done. */
void pdvi_fence_report_to(pdv_executor *executor, pdvi_queue *queue, pdvi_fence *fence);
pdv_error *pdvi_fence_await_reported(pdv_executor *executor);

/* Blocks until the tensor has been written, and returns that work's error. */
pdv_error *pdvi_fence_await_write(const pdv_tensor *tensor);

/* These block: until the queue's work so far is done, and until nothing uses the buffer. */
pdv_error *pdvi_fence_drain(pdvi_queue *queue);
void pdvi_fence_retire(pdvi_buffer *buffer);

#endif
