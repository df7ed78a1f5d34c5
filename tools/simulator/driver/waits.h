/* The host's waits. One that blocks may let other threads in, so objects found before it may be
 * gone after it. One that would never end is a finding, and fails the GPU. */
#ifndef SIMULATOR_WAITS_H
#define SIMULATOR_WAITS_H

#include "schedule.h"

/* On success, these three order the work before whatever the host does next. */
CUresult sim_synchronise(sim_gpu *gpu, const sim_clock *clock);
CUresult sim_synchronise_gpu(sim_gpu *gpu);
CUresult sim_poll(sim_gpu *gpu, const sim_clock *clock, bool *was_polled);

/* Waits for the work of the GPUs in the mask as freeing, pinning and loading may: it holds a lock
 * that launches need, and promises no order. */
void sim_stall(uint64_t gpus);
void sim_stall_near(const sim_gpu *gpu);

/* Blocks while the lane's queue is full. */
void sim_make_room(const sim_lane *lane);

#endif
