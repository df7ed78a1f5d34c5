/* Where one executor's work is recorded. An executor has one user at a time, so its slices nest.
 *
 *     int64_t began = pdvi_trace_clock();
 *     work();
 *     if (began) pdvi_track_add(track, &(pdvi_trace_slice){...}, began);
 */
#ifndef PDVI_TRACE_TRACK_H
#define PDVI_TRACE_TRACK_H

#include "base/clock.h"
#include "trace/tracer.h"

typedef enum pdvi_slice_kind {
  PDVI_SLICE_OP,
  PDVI_SLICE_PROGRAM,    /* `value` is its id */
  PDVI_SLICE_COLLECTIVE, /* `value` is in bytes, as for the rest */
  PDVI_SLICE_COPY,
  PDVI_SLICE_MEMORY, /* a sample of a counter, kept if it differs from the track's last */
  PDVI_SLICE_WAIT,
  PDVI_SLICE_MOVE
} pdvi_slice_kind;

/* The texts are copied, once for each trace and track. */
typedef struct pdvi_trace_slice {
  pdvi_slice_kind kind;
  const char *name;
  const char *device;    /* may be NULL */
  const char *call_name; /* of a named collective, or NULL */
  int64_t value;
  int awaited; /* by a wait: a replica, or -1 */
  bool is_replica;
  int replica; /* the first slice that `is_replica` names the track */
} pdvi_trace_slice;

typedef struct pdvi_track {
  pdvi_tracer *tracer;
  uint64_t traces_seen;
  struct pdvi_track_role {
    int replica;        /* or -1 */
    const char *device; /* the replica's; it outlasts the role */
    int64_t since;      /* 0 if it has had no other */
  } role;
  pthread_mutex_t lock; /* only a trace that stops ever contends for it */
  struct pdvi_lane *lanes;
} pdvi_track;

/* How many traces are open in the process: one word, so that the test needs no pointer. */
extern __attribute__((visibility("hidden"))) atomic_int pdvi_open_traces;

static inline bool pdvi_is_tracing(void) {
  return __builtin_expect(atomic_load_explicit(&pdvi_open_traces, memory_order_relaxed), 0);
}

/* 0 if nobody is tracing. */
static inline int64_t pdvi_trace_clock(void) { return pdvi_is_tracing() ? pdvi_now() : 0; }

/* The tracer must outlive the track. */
void pdvi_track_init(pdvi_track *track, pdvi_tracer *tracer);
void pdvi_track_destroy(pdvi_track *track);

/* For an executor that passes between replicas, or to the host with -1 and NULL. It gives up its
 * lanes, and takes up those that earlier holders of the role have left. */
void pdvi_track_change_role(pdvi_track *track, int replica, const char *device);

/* Adds a slice that ends now to every open trace. */
void pdvi_track_add(pdvi_track *track, const pdvi_trace_slice *slice, int64_t began);

/* After this the lane's track no longer writes to it. The caller holds the tracer's lock. */
void pdvi_lane_detach(struct pdvi_lane *lane);

#endif
