/* Events, which are the back end's fences. A GPU keeps those that it has made. */
#ifndef PDVI_CUDA_EVENT_H
#define PDVI_CUDA_EVENT_H

#include "cuda/gpu.h"

typedef struct pdvi_event {
  struct pdvi_event *next; /* while it is spare */
  pdvi_gpu *gpu;
  CUevent handle;
  atomic_bool has_passed; /* a thread has seen it pass, so nothing need wait for it again */

  /* Of a fence: which of its stream's launches could have raised the alarm. See alarm.h. */
  struct pdvi_watch *watch;
  uint64_t ticket;
} pdvi_event;

/* With the GPU's context current. If it fails, it first waits for the stream. */
pdv_error *pdvi_event_record(pdvi_gpu *gpu, CUstream stream, pdvi_event **out_event);

/* Makes a stream of `gpu`, whose context is current, wait for an event of any GPU. If it cannot,
 * the host waits instead, so the order holds after an error too. */
pdv_error *pdvi_event_wait(pdvi_gpu *gpu, CUstream stream, pdvi_event *event);

/* Blocks; false if the deadline came first. */
bool pdvi_event_await(pdvi_event *event, int64_t deadline);

/* A wait that has been queued keeps its meaning, so this may follow it at once. */
void pdvi_event_release(pdvi_event *event);

/* When the GPU stops, with its context current. */
void pdvi_events_destroy(pdvi_gpu *gpu);

#endif
