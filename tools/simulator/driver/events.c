/* An event is a copy of a stream's clock, so a wait captures the record that was made so far. */
#include <stdlib.h>

#include "call.h"
#include "streams.h"
#include "waits.h"

typedef struct sim_event {
  sim_object object;
  sim_clock clock;
  bool is_recorded;
  bool was_polled;
  bool is_timed;
  double seconds;
} sim_event;

CUresult cuEventCreate(CUevent *out_event, unsigned flags) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  SIM_REQUIRE(out_event && flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING));
  sim_event *event = sim_new(sizeof *event);
  sim_open_handle(&event->object, SIM_EVENT, sim_current());
  event->is_timed = !(flags & CU_EVENT_DISABLE_TIMING);
  sim_count_belonging(sim_current(), "event", 1);
  *out_event = event->object.handle;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
  SIM_ENTER(SIM_RELEASES, handle);
  sim_event *event = sim_find(handle, SIM_EVENT);
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  sim_count_belonging(event->object.gpu, "event", -1);
  sim_close_handle(&event->object);
  sim_clock_clear(&event->clock);
  free(event);
  return call.failure;
}

static CUresult stamp(void *handle) {
  sim_event *event = (sim_event *)sim_peek(handle);
  if (event && sim_clock_covers(&event->clock, sim_running->position)) {
    event->seconds = sim_seconds();
  }
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  SIM_ENTER(SIM_PLAIN, stream);
  sim_event *event = sim_find(handle, SIM_EVENT);
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  if (lane->gpu != event->object.gpu) {
    return sim_misuse(CUDA_ERROR_INVALID_HANDLE, "context",
                      "the event is of GPU %d, but the stream is of GPU %d",
                      event->object.gpu->ordinal, lane->gpu->ordinal);
  }
  if (event->is_timed) sim_push(lane, &(sim_work){"cuEventRecord", stamp, NULL, handle});
  sim_clock_clear(&event->clock);
  sim_clock_join(&event->clock, sim_lane_clock(lane));
  event->is_recorded = true;
  event->was_polled = false;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags) {
  SIM_ENTER(SIM_PLAIN, stream);
  SIM_REQUIRE(flags == 0);
  const sim_event *event = sim_find(handle, SIM_EVENT);
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  if (!event->is_recorded) {
    return sim_misuse(CUDA_SUCCESS, "event", "the event was never recorded, so nothing waits");
  }
  sim_clock_join(&lane->clock, &event->clock);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
  SIM_ENTER(SIM_PLAIN, handle);
  sim_event *event = sim_find(handle, SIM_EVENT);
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  return sim_poll(event->object.gpu, &event->clock, &event->was_polled);
}

CUresult cuEventSynchronize(CUevent handle) {
  SIM_ENTER(SIM_PLAIN, handle);
  const sim_event *event = sim_find(handle, SIM_EVENT);
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  if (!event->is_recorded) {
    return sim_misuse(CUDA_SUCCESS, "event", "the event was never recorded, so nothing waits");
  }
  return sim_synchronise(event->object.gpu, &event->clock);
}

/* The time is the host's, and says nothing of a GPU's speed. */
CUresult cuEventElapsedTime(float *out_milliseconds, CUevent start_handle, CUevent end_handle) {
  SIM_ENTER(SIM_PLAIN, end_handle);
  SIM_REQUIRE(out_milliseconds);
  sim_event *start = sim_find(start_handle, SIM_EVENT), *end = sim_find(end_handle, SIM_EVENT);
  if (!start || !end) return CUDA_ERROR_INVALID_HANDLE;
  if (!start->is_timed || !end->is_timed || !start->is_recorded || !end->is_recorded) {
    return sim_misuse(CUDA_ERROR_INVALID_HANDLE, "event", "both must be timed, and recorded");
  }
  SIM_TRY(sim_poll(start->object.gpu, &start->clock, &start->was_polled));
  SIM_TRY(sim_poll(end->object.gpu, &end->clock, &end->was_polled));
  *out_milliseconds = (float)((end->seconds - start->seconds) * 1000);
  return CUDA_SUCCESS;
}
