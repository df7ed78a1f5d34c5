#include "schedule.h"

#include <stdlib.h>

#include "access.h"

sim_lane **sim_lanes;
uint32_t sim_lane_count;
uint64_t sim_ops_queued, sim_ops_done;
const sim_op *sim_running;
sim_clock sim_host_clock;

static sim_position end_of(const sim_lane *lane) {
  return (sim_position){lane->index, lane->queued};
}

/* Reuse keeps clocks short. It orders the new stream after the old, so that must be so already. */
static sim_lane *spare_lane(void) {
  for (uint32_t i = 0; i < sim_lane_count; i++) {
    sim_lane *lane = sim_lanes[i];
    if (!lane->is_open && !lane->first && sim_clock_covers(&sim_host_clock, end_of(lane))) {
      return lane;
    }
  }
  sim_lane *lane = sim_new(sizeof *lane);
  lane->index = sim_lane_count++;
  sim_lanes = sim_resize(sim_lanes, sim_lane_count * sizeof *sim_lanes);
  return sim_lanes[lane->index] = lane;
}

sim_lane *sim_open_lane(sim_gpu *gpu, bool is_blocking) {
  sim_lane *lane = spare_lane();
  sim_clock_clear(&lane->clock);
  lane->gpu = gpu;
  lane->is_open = true;
  lane->is_blocking = is_blocking;
  return lane;
}

sim_lane *sim_default_lane(sim_gpu *gpu) {
  if (!gpu->default_lane) gpu->default_lane = sim_open_lane(gpu, false);
  return gpu->default_lane;
}

const sim_clock *sim_lane_clock(sim_lane *lane) {
  const sim_lane *legacy = lane->gpu->default_lane;
  sim_clock_join(&lane->clock, &sim_host_clock);
  if (legacy && lane->is_blocking) sim_clock_join(&lane->clock, &legacy->clock);
  for (uint32_t i = 0; lane == legacy && i < sim_lane_count; i++) {
    const sim_lane *other = sim_lanes[i];
    if (other->gpu == lane->gpu && other->is_blocking) sim_clock_join(&lane->clock, &other->clock);
  }
  return &lane->clock;
}

sim_op *sim_push(sim_lane *lane, const sim_work *work) {
  sim_op *op = sim_new(sizeof *op);
  lane->queued++;
  *op = (sim_op){
      .work = *work, .gpu = lane->gpu, .position = end_of(lane), .serial = ++sim_ops_queued};
  sim_clock_set(&lane->clock, op->position);
  sim_clock_join(&op->clock, sim_lane_clock(lane));
  *(lane->first ? &lane->last->next : &lane->first) = op;
  return lane->last = op;
}

void sim_retire(sim_lane *lane) {
  sim_op *op = lane->first;
  lane->first = op->next;
  lane->done++;
  sim_ops_done++;
  if (op->work.release) op->work.release(op->work.arg);
  sim_clock_clear(&op->clock);
  free(op);
}

static void run(const sim_op *op) {
  if (!op->work.run) return;
  sim_running = op;
  CUresult result = op->work.run(op->work.arg);
  sim_running = NULL;
  sim_drop_decoys();
  if (result != CUDA_SUCCESS) sim_fail(op->gpu, result);
}

static sim_progress advance_others(const sim_clock *clock, uint32_t skipped_lane) {
  sim_progress worst = SIM_DONE;
  for (uint32_t i = 0; i < clock->count; i++) {
    if (i == skipped_lane || sim_lanes[i]->done >= clock->ticks[i]) continue;
    sim_progress progress = sim_advance((sim_position){i, clock->ticks[i]});
    if (progress > worst) worst = progress;
  }
  return worst;
}

static sim_progress pass_gate(const sim_op *op) {
  sim_progress progress = SIM_DONE;
  while (op->gate && progress == SIM_DONE) {
    sim_position needed;
    switch (op->gate(op->work.arg, &needed)) {
    case SIM_GATE_OPEN: return SIM_DONE;
    case SIM_GATE_ALONE: return SIM_ALONE;
    case SIM_GATE_STUCK: return SIM_STUCK;
    case SIM_GATE_BEHIND: progress = sim_advance(needed);
    }
  }
  return progress;
}

static sim_progress step(sim_lane *lane) {
  sim_op *op = lane->first;
  if (op->is_due) return SIM_BUSY;
  sim_progress progress = SIM_DONE;
  if (!op->gpu->failure) progress = advance_others(&op->clock, lane->index);
  if (!op->gpu->failure && progress == SIM_DONE) progress = pass_gate(op);
  if (!op->gpu->failure) {
    if (progress != SIM_DONE) return progress;
    op->is_due = op->is_on_host;
    if (op->is_due) return SIM_BUSY;
    run(op);
  }
  sim_retire(lane);
  return SIM_DONE;
}

static sim_progress break_cycle(const sim_lane *lane) {
  if (!lane->gpu->failure) {
    sim_finding("deadlock", "%s on stream %u of GPU %d waits for work that waits for it",
                lane->first->work.name, lane->index, lane->gpu->ordinal);
  }
  sim_fail(lane->gpu, CUDA_ERROR_LAUNCH_TIMEOUT);
  return SIM_STUCK;
}

sim_progress sim_advance(sim_position position) {
  sim_lane *lane = sim_lanes[position.lane];
  if (lane->done >= position.tick) return SIM_DONE;
  if (lane->is_advancing) return break_cycle(lane);
  lane->is_advancing = true;
  sim_progress progress = SIM_DONE;
  while (progress == SIM_DONE && lane->done < position.tick) progress = step(lane);
  lane->is_advancing = false;
  return progress;
}

sim_progress sim_advance_to(const sim_clock *clock) { return advance_others(clock, UINT32_MAX); }

bool sim_has_run(const sim_clock *clock) {
  for (uint32_t i = 0; i < clock->count; i++) {
    if (sim_lanes[i]->done < clock->ticks[i]) return false;
  }
  return true;
}

void sim_follow_schedule(void) {
  if (sim_options.schedule == SIM_LATE || sim_running || sim_ops_done == sim_ops_queued) return;
  if (sim_options.schedule == SIM_EAGER) {
    for (uint32_t i = 0; i < sim_lane_count; i++) sim_advance(end_of(sim_lanes[i]));
    return;
  }
  const sim_lane *lane = sim_lanes[sim_random() % sim_lane_count];
  uint64_t steps = sim_random() % (lane->queued - lane->done + 1);
  sim_advance((sim_position){lane->index, lane->done + steps});
}
