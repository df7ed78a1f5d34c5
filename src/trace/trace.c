#include "trace/trace.h"

#include <string.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/memory.h"
#include "trace/lane.h"

enum { DEFAULT_MEMORY_BYTES = 64 << 20 };

pdv_error *pdvi_trace_start(pdvi_tracer *tracer, const pdv_trace_options *options,
                            pdv_trace **out_trace) {
  pdv_trace *trace = pdvi_allocate(sizeof *trace);
  if (!trace) return pdvi_out_of_memory();
  *trace = (pdv_trace){.tracer = pdvi_tracer_retain(tracer),
                       .started = pdvi_now(),
                       .memory_limit =
                           options->memory_bytes ? options->memory_bytes : DEFAULT_MEMORY_BYTES};
  pthread_mutex_lock(&tracer->lock);
  trace->next = tracer->open;
  tracer->open = trace;
  atomic_fetch_add(&tracer->traces_started, 1);
  atomic_fetch_add(&pdvi_open_traces, 1);
  pthread_mutex_unlock(&tracer->lock);
  *out_trace = trace;
  return NULL;
}

pdv_trace *pdvi_trace_begin_whole(const pdv_trace *own, int process_count) {
  pdv_trace *whole = pdvi_allocate(sizeof *whole);
  if (!whole) return NULL;
  *whole = (pdv_trace){.tracer = pdvi_tracer_retain(own->tracer),
                       .started = own->started,
                       .process_count = process_count,
                       .memory_limit = SIZE_MAX,
                       .has_stopped = true};
  whole->dropped_programs =
      own->dropped_programs + pdvi_programs_add_all(&whole->programs, &own->programs);
  return whole;
}

/* The caller holds the tracer's lock. */
static void stop(pdv_trace *trace) {
  atomic_fetch_sub(&pdvi_open_traces, 1);
  pdv_trace **link = &trace->tracer->open;
  while (*link != trace) link = &(*link)->next;
  *link = trace->next;
  for (pdvi_lane *lane = trace->lanes; lane; lane = lane->next) {
    pdvi_lane_detach(lane);
    trace->event_count += lane->event_count;
    trace->dropped_events += lane->dropped_events;
  }
  trace->duration = pdvi_now() - trace->started;
  trace->dropped_programs += pdvi_programs_add_live(&trace->programs, trace->tracer);
  atomic_store(&trace->has_stopped, true);
}

/* In a forked child the locks may be held for good, so the parent's open traces are left alone. */
void pdv_trace_stop(pdv_trace *trace) {
  if (!trace || trace->tracer->fork_generation != pdvi_fork_generation()) return;
  pthread_mutex_lock(&trace->tracer->lock);
  if (!atomic_load(&trace->has_stopped)) stop(trace);
  pthread_mutex_unlock(&trace->tracer->lock);
}

void pdv_trace_free(pdv_trace *trace) {
  pdv_trace_stop(trace);
  if (!trace || !atomic_load(&trace->has_stopped)) return;
  for (pdvi_lane *lane = trace->lanes, *next; lane; lane = next) {
    next = lane->next;
    pdvi_lane_destroy(lane);
  }
  pdvi_programs_clear(&trace->programs);
  pdvi_tracer_release(trace->tracer);
  pdvi_free(trace);
}

pdv_error *pdvi_trace_check_stopped(const char *function, const pdv_trace *trace,
                                    const void *argument, const char *argument_name) {
  if (!trace || !argument) return pdvi_null_argument(function, trace ? argument_name : "trace");
  if (atomic_load(&trace->has_stopped)) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION, "%s: the trace has not stopped", function);
}

pdv_error *pdv_trace_describe(const pdv_trace *trace, pdv_trace_info *out_info) {
  pdv_error *error = pdvi_trace_check_stopped(__func__, trace, out_info, "out_info");
  pdv_trace_info info;
  if (!error) error = pdvi_read_sized(__func__, out_info, &info, sizeof info);
  if (error) return error;
  info = (pdv_trace_info){.size = out_info->size,
                          .event_count = trace->event_count,
                          .dropped_events = trace->dropped_events,
                          .dropped_programs = trace->dropped_programs,
                          .memory_bytes = atomic_load(&trace->memory_bytes),
                          .programs = trace->programs.view};
  memcpy(out_info, &info, info.size < sizeof info ? info.size : sizeof info);
  return NULL;
}
