#include "trace/track.h"

#include <string.h>

#include "trace/lane.h"

atomic_int pdvi_open_traces;

void pdvi_track_init(pdvi_track *track, pdvi_tracer *tracer) {
  *track = (pdvi_track){.tracer = tracer};
  pthread_mutex_init(&track->lock, NULL);
}

void pdvi_track_change_role(pdvi_track *track, int replica, const char *device) {
  pthread_mutex_lock(&track->tracer->lock);
  track->role = (struct pdvi_track_role){replica, device, pdvi_now()};
  for (pdvi_lane *lane = track->lanes; lane; lane = lane->next_of_track) {
    lane->track = NULL;
    lane->left_at = track->role.since;
  }
  track->lanes = NULL;
  track->traces_seen = 0;
  pthread_mutex_unlock(&track->tracer->lock);
}

void pdvi_track_destroy(pdvi_track *track) {
  pdvi_track_change_role(track, -1, NULL);
  pthread_mutex_destroy(&track->lock);
}

void pdvi_lane_detach(pdvi_lane *lane) {
  pdvi_track *track = lane->track;
  if (!track) return;
  pthread_mutex_lock(&track->lock);
  pdvi_lane **link = &track->lanes;
  while (*link != lane) link = &(*link)->next_of_track;
  *link = lane->next_of_track;
  pthread_mutex_unlock(&track->lock);
  lane->track = NULL;
}

/* Only one that was left before the role began, so that the slices still nest. */
static pdvi_lane *find_vacant(const pdv_trace *trace, const struct pdvi_track_role *role) {
  for (pdvi_lane *lane = trace->lanes; role->since && lane; lane = lane->next)
    if (!lane->track && lane->left_at <= role->since && lane->replica == role->replica &&
        (lane->replica < 0 || strcmp(lane->device, role->device) == 0))
      return lane;
  return NULL;
}

static bool join(pdvi_track *track, pdv_trace *trace) {
  for (const pdvi_lane *lane = track->lanes; lane; lane = lane->next_of_track)
    if (lane->trace == trace) return true;
  pdvi_lane *lane = find_vacant(trace, &track->role);
  if (!lane) lane = pdvi_lane_create(trace);
  if (!lane) return false;
  lane->track = track;
  lane->next_of_track = track->lanes;
  track->lanes = lane;
  return true;
}

/* A trace with no room for a lane loses the slice, and is asked again at the next. */
static void join_open_traces(pdvi_track *track, const pdvi_trace_slice *slice) {
  pdvi_tracer *tracer = track->tracer;
  pthread_mutex_lock(&tracer->lock);
  track->traces_seen = atomic_load(&tracer->traces_started);
  for (pdv_trace *trace = tracer->open; trace; trace = trace->next) {
    if (join(track, trace)) continue;
    trace->dropped_events += slice->kind != PDVI_SLICE_MEMORY;
    track->traces_seen = 0;
  }
  pthread_mutex_unlock(&tracer->lock);
}

void pdvi_track_add(pdvi_track *track, const pdvi_trace_slice *slice, int64_t began) {
  if (track->traces_seen != atomic_load(&track->tracer->traces_started))
    join_open_traces(track, slice);
  int64_t ended = slice->kind == PDVI_SLICE_MEMORY ? began : pdvi_now();
  pthread_mutex_lock(&track->lock);
  for (pdvi_lane *lane = track->lanes; lane; lane = lane->next_of_track)
    pdvi_lane_add(lane, slice, began, ended);
  pthread_mutex_unlock(&track->lock);
}
