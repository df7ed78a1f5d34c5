/* Queued work, and when it runs. A lane holds a stream's work, and outlives the stream. Each op
 * gets its clock when it is queued, so an event is only a clock, and waiting for one only a join.
 */
#ifndef SIMULATOR_SCHEDULE_H
#define SIMULATOR_SCHEDULE_H

#include "clock.h"
#include "gpu.h"

typedef struct sim_op {
  struct sim_op *next;
  sim_work work;
  sim_gate_fn *gate;
  sim_gpu *gpu;
  sim_position position;
  sim_clock clock;
  uint64_t serial; /* its place among all ops, in the order of the calls */
  bool is_on_host; /* it is left to the thread that runs host functions */
  bool is_due;     /* ... which may now run it */
} sim_op;

typedef struct sim_lane {
  uint32_t index;
  sim_gpu *gpu;
  sim_clock clock; /* what its next op follows */
  uint64_t queued, done;
  sim_op *first, *last;
  bool is_open;
  bool is_blocking; /* it takes turns with the GPU's default stream */
  bool is_advancing;
  bool was_polled;
} sim_lane;

extern sim_lane **sim_lanes;
extern uint32_t sim_lane_count;
extern uint64_t sim_ops_queued, sim_ops_done;

/* The op that is running, or NULL. */
extern const sim_op *sim_running;

/* What completed waits have shown. Threads share it, since their own hand-overs cannot be seen. */
extern sim_clock sim_host_clock;

sim_lane *sim_open_lane(sim_gpu *gpu, bool is_blocking);
sim_lane *sim_default_lane(sim_gpu *gpu);

/* The lane's clock, brought up to date with all that new work there would follow. */
const sim_clock *sim_lane_clock(sim_lane *lane);

/* Never blocks, and runs nothing. */
sim_op *sim_push(sim_lane *lane, const sim_work *work);

/* Removes the lane's first op, which has run or never will. */
void sim_retire(sim_lane *lane);

/* From best to worst: done, or waiting for a host function, a stuck gate or a lonely one. */
typedef enum sim_progress { SIM_DONE, SIM_BUSY, SIM_STUCK, SIM_ALONE } sim_progress;

/* Run the work up to there and what it depends on, as far as they can, and nothing else. */
sim_progress sim_advance(sim_position position);
sim_progress sim_advance_to(const sim_clock *clock);

bool sim_has_run(const sim_clock *clock);

/* Runs whatever the schedule wants run between two calls. */
void sim_follow_schedule(void);

#endif
