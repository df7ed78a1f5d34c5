/* A queue: one executor's way into one device. It owns the device's stream, a cache of its memory
 * and the states of its kernels. */
#ifndef PDVI_RUNTIME_QUEUE_H
#define PDVI_RUNTIME_QUEUE_H

#include "base/recycler.h"
#include "runtime/device.h"
#include "runtime/kernel_cache.h"

typedef struct pdvi_queue {
  struct pdvi_queue *next; /* among its executor's, the most recently used first */
  pdvi_refs refs;          /* its executor's, and that of any call that outlasts its kernel */
  uint64_t id;             /* never reused, so a fence can name a queue that has closed */
  pdv_device *device;
  void *handle;
  pdvi_recycler *memory;  /* NULL on a custom device */
  pdvi_recycler *records; /* its executor's */
  pdvi_kernel_cache states;
} pdvi_queue;

/* Lends the executor's queue on `device`, opening it on first use. Only the thread that is running
 * the executor calls these three. */
pdv_error *pdvi_queue_for(pdv_executor *executor, pdv_device *device, pdvi_queue **out_queue);

/* Empties the caches, and closes the queues of removed devices. */
void pdvi_queues_tidy(pdv_executor *executor);
void pdvi_queues_close(pdv_executor *executor);

void pdvi_queue_release(pdvi_queue *queue);

#endif
