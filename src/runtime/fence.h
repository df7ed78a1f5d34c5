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

/* Holds the queue back until `fence`, which may be NULL or a sibling's. `reads` is as in the table.
 */
pdv_error *pdvi_fence_wait(pdvi_queue *queue, const pdvi_fence *fence, bool reads);

/* Blocks until `fence`, which may be NULL, has passed. */
void pdvi_fence_await(const pdvi_fence *fence);

/* Holds the queue back until other queues' uses that conflict with `access` are done. */
pdv_error *pdvi_fence_before(pdvi_queue *queue, const pdv_tensor *tensor, pdvi_access access);

/* The same for memory that the tensor has just been given, whose earlier contents mean nothing. */
pdv_error *pdvi_fence_claim(pdvi_queue *queue, const pdv_tensor *tensor);

/* Marks the queue's work so far; NULL on a device without fences. */
pdv_error *pdvi_fence_record(pdvi_queue *queue, pdvi_fence **out_fence);

/* Notes that the tensor is in use until `fence`, which may be NULL. */
void pdvi_fence_after(pdvi_queue *queue, pdvi_fence *fence, const pdv_tensor *tensor,
                      pdvi_access access);

/* Those two together, for work that has used these tensors. Either may be NULL. */
pdv_error *pdvi_fence_mark(pdvi_queue *queue, const pdv_tensor *written, const pdv_tensor *read);

pdvi_fence *pdvi_fence_retain(pdvi_fence *fence);
void pdvi_fence_release(pdvi_fence *fence);

/* Notes that an async executor's work on this queue lasts until `fence`, which may be NULL. */
void pdvi_fence_report_to(pdv_executor *executor, pdvi_queue *queue, pdvi_fence *fence);

/* Both block until all that was noted is done. The first returns only why `limit` cut it short; the
 * second returns that work's error, and forgets it. */
pdv_error *pdvi_fence_await_reported(pdv_executor *executor, pdv_scope *limit);
pdv_error *pdvi_fence_take_reported(pdv_executor *executor);

/* Blocks until the tensor has been written, and returns that work's error. */
pdv_error *pdvi_fence_await_write(const pdv_tensor *tensor);

/* Both block until the queue's work so far is done. A device may tell of that work's error only
 * once, so the first does not ask: it is for callers whose own error may reach nobody. */
pdv_error *pdvi_fence_drain(pdvi_queue *queue);
pdv_error *pdvi_fence_drain_and_report(pdvi_queue *queue);

/* Ends a buffer's uses: gives their fences to `hand_back`, or if that is NULL waits for them. */
void pdvi_fence_retire(pdvi_buffer *buffer, pdv_hand_back_fn *hand_back, void *arg);

#endif
