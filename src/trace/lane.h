/* What one trace has of one track. Times are in nanoseconds from the trace's start. */
#ifndef PDVI_TRACE_LANE_H
#define PDVI_TRACE_LANE_H

#include "trace/trace.h"
#include "trace/track.h"

enum { PDVI_TOPIC_BUCKETS = 64, PDVI_CHUNK_EVENTS = 127 };

/* What like slices share. Its totals include those that were dropped. */
typedef struct pdvi_topic {
  struct pdvi_topic *next;
  pdvi_slice_kind kind;
  int awaited;
  int64_t count;
  int64_t total_time;
  int64_t longest_time;
  int64_t last_value;
  int64_t greatest_value;
  const char *device; /* this and the next are "" for none */
  const char *call_name;
  char name[];
} pdvi_topic;

typedef struct pdvi_trace_event {
  const pdvi_topic *topic;
  int64_t began;
  int64_t ended;
  int64_t value;
} pdvi_trace_event;

typedef struct pdvi_event_chunk {
  struct pdvi_event_chunk *next;
  int count;
  pdvi_trace_event events[PDVI_CHUNK_EVENTS];
} pdvi_event_chunk;

typedef struct pdvi_lane {
  /* Under the tracer's lock. */
  pdv_trace *trace;
  struct pdvi_lane *next;
  pdvi_track *track; /* NULL while it has none */
  struct pdvi_lane *next_of_track;
  int64_t left_at; /* by its last track, as pdvi_now has it */
  int process;     /* in a whole job's trace */
  int number;      /* in its trace, from 1 */

  /* Under the track's. */
  int replica;        /* or -1 */
  const char *device; /* the replica's */
  pdvi_event_chunk *first, *last;
  int64_t event_count;
  int64_t dropped_events; /* once there is one, it keeps no more, and so has no gaps */
  int64_t dropped_from;
  pdvi_topic *topics[PDVI_TOPIC_BUCKETS];
} pdvi_lane;

/* Adds a lane to the trace, or returns NULL if it has no room. The caller holds the tracer's lock.
 */
pdvi_lane *pdvi_lane_create(pdv_trace *trace);
void pdvi_lane_destroy(pdvi_lane *lane);

/* Finds or makes the slice's topic, and keeps an event. Each fails if the trace has no room. */
pdvi_topic *pdvi_lane_topic(pdvi_lane *lane, const pdvi_trace_slice *slice);
bool pdvi_lane_keep(pdvi_lane *lane, const pdvi_trace_event *event);

/* The times are pdvi_now's. */
void pdvi_lane_add(pdvi_lane *lane, const pdvi_trace_slice *slice, int64_t began, int64_t ended);

#endif
