/* One trace: a lane for each track that has worked since it started, and its programs. */
#ifndef PDVI_TRACE_TRACE_H
#define PDVI_TRACE_TRACE_H

#include "trace/program.h"

struct pdv_trace {
  pdvi_tracer *tracer; /* a reference */
  int64_t started;
  int process_count; /* 0 unless it is a whole job's */
  size_t memory_limit;
  atomic_size_t memory_bytes;
  atomic_bool has_stopped; /* publishes the rest, which then never changes */

  /* Under the tracer's lock. */
  pdv_trace *next;
  struct pdvi_lane *lanes;
  pdvi_programs programs;
  int64_t duration;
  int64_t event_count;
  int64_t dropped_events;
  int64_t dropped_programs;
};

pdv_error *pdvi_trace_start(pdvi_tracer *tracer, const pdv_trace_options *options,
                            pdv_trace **out_trace);

/* A stopped trace with the programs of `own` and no limit, for its maker to add the lanes of a
 * whole job to. NULL without memory. */
pdv_trace *pdvi_trace_begin_whole(const pdv_trace *own, int process_count);

/* Counts `bytes` as the trace's, unless it would then have more than `limit`. */
static inline bool pdvi_trace_charge(pdv_trace *trace, size_t bytes, size_t limit) {
  size_t used = atomic_load_explicit(&trace->memory_bytes, memory_order_relaxed);
  do {
    if (used + bytes > limit) return false;
  } while (!atomic_compare_exchange_weak(&trace->memory_bytes, &used, used + bytes));
  return true;
}

/* Whether `function` can read the trace, and has its other `argument`. */
pdv_error *pdvi_trace_check_stopped(const char *function, const pdv_trace *trace,
                                    const void *argument, const char *argument_name);

#endif
