/* Moving bytes between tensors and the host, through the devices' copy slots. The tensors hold
 * plain data, and the calling thread is the one that runs `executor`. */
#ifndef PDVI_RUNTIME_TRANSFER_H
#define PDVI_RUNTIME_TRANSFER_H

#include "runtime/queue.h"
#include "runtime/tensor.h"

pdv_error *pdvi_upload(pdv_executor *executor, pdv_tensor *to, size_t offset, const void *from,
                       size_t bytes);

/* Blocks until the bytes are there. */
pdv_error *pdvi_download(pdv_executor *executor, void *to, const pdv_tensor *from, size_t offset,
                         size_t bytes);

/* Between tensors on any devices. It blocks only where the bytes must reach the host. */
pdv_error *pdvi_copy_range(pdv_executor *executor, pdv_tensor *to, size_t to_offset,
                           const pdv_tensor *from, size_t from_offset, size_t bytes);

/* For a caller that sees to the fences itself. `to` is on the queue's device, and `from` is there
 * or on a sibling. */
pdv_error *pdvi_copy_unfenced(pdvi_queue *queue, pdv_tensor *to, size_t to_offset,
                              const pdv_tensor *from, size_t from_offset, size_t bytes);

/* Allocates `to`, which has a shape, and fills it from `offset` bytes into `from`. */
pdv_error *pdvi_fill_from(pdv_executor *executor, pdv_tensor *to, const pdv_tensor *from,
                          size_t offset);

/* A ready copy of `from` on `device`. */
pdv_error *pdvi_clone(pdv_executor *executor, const pdv_tensor *from, pdv_device *device,
                      pdv_tensor **out_copy);

#endif
