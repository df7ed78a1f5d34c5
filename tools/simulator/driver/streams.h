/* Finding a stream's lane, and putting work on it. */
#ifndef SIMULATOR_STREAMS_H
#define SIMULATOR_STREAMS_H

#include "schedule.h"

/* The default stream works, but naming it is a finding. */
CUresult sim_find_lane(CUstream stream, sim_lane **out_lane);

/* The same, for a call that needs the stream's context to be current. */
CUresult sim_find_current_lane(CUstream stream, sim_lane **out_lane);

/* Queues the work, and then blocks while the queue is full. */
void sim_submit(sim_lane *lane, const sim_work *work);

#endif
