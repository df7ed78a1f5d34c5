#include "waits.h"

#include "call.h"
#include "ledger.h"

enum { QUEUE_DEPTH = 1024 };

/* The wait is hopeless once no work has run for as long as the options allow. */
static bool pause_until(bool (*is_over)(void *arg), void *arg) {
  double deadline = sim_seconds() + sim_options.patience_seconds;
  for (uint64_t done = sim_ops_done; !is_over(arg); sim_pause()) {
    if (done != sim_ops_done) {
      done = sim_ops_done;
      deadline = sim_seconds() + sim_options.patience_seconds;
    }
    if (sim_seconds() > deadline) return false;
  }
  return true;
}

bool sim_await(const char *what, bool (*is_over)(void *arg), void *arg) {
  if (pause_until(is_over, arg)) return true;
  sim_misuse(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock", "it waits for ever for %s", what);
  return false;
}

static void give_up(const sim_clock *clock, const char *how) {
  for (uint32_t i = 0; i < clock->count; i++) {
    const sim_lane *lane = sim_lanes[i];
    if (lane->done >= clock->ticks[i] || lane->gpu->failure) continue;
    sim_fail(lane->gpu,
             sim_misuse(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock", "%s for %s on stream %u of GPU %d",
                        how, lane->first->work.name, lane->index, lane->gpu->ordinal));
  }
  sim_advance_to(clock);
}

static bool has_arrived(void *clock) { return sim_advance_to(clock) == SIM_DONE; }

static void block(sim_clock *clock, const char *how) {
  if (!pause_until(has_arrived, clock)) give_up(clock, how);
}

static sim_clock all_work(uint64_t gpus) {
  sim_clock clock = {0};
  for (uint32_t i = 0; i < sim_lane_count; i++) {
    if (gpus & sim_bit(sim_lanes[i]->gpu)) sim_clock_join(&clock, &sim_lanes[i]->clock);
  }
  return clock;
}

static CUresult learn(const sim_gpu *gpu, const sim_clock *clock) {
  if (!gpu->failure && sim_has_run(clock)) sim_clock_join(&sim_host_clock, clock);
  return gpu->failure;
}

CUresult sim_synchronise(sim_gpu *gpu, const sim_clock *clock) {
  sim_clock awaited = {0};
  sim_clock_join(&awaited, clock);
  sim_ledger.blocking_waits++;
  block(&awaited, "it waits for ever");
  CUresult result = learn(gpu, &awaited);
  sim_clock_clear(&awaited);
  return result;
}

CUresult sim_synchronise_gpu(sim_gpu *gpu) {
  sim_clock clock = all_work(sim_bit(gpu));
  CUresult result = sim_synchronise(gpu, &clock);
  sim_clock_clear(&clock);
  return result;
}

/* One query is only a glance, but a second shows that the host is waiting. */
CUresult sim_poll(sim_gpu *gpu, const sim_clock *clock, bool *was_polled) {
  bool is_waiting = *was_polled && (sim_options.schedule != SIM_RANDOM || sim_random() % 2);
  if (is_waiting) sim_advance_to(clock);
  *was_polled = !gpu->failure && !sim_has_run(clock);
  if (!*was_polled) return learn(gpu, clock);
  sim_ledger.unready_polls++;
  return CUDA_ERROR_NOT_READY;
}

void sim_stall(uint64_t gpus) {
  sim_clock clock = all_work(gpus);
  sim_ledger.blocking_waits++;
  if (sim_advance_to(&clock) == SIM_ALONE) {
    give_up(&clock, "it keeps the other ranks from launching while it waits");
  }
  block(&clock, "it waits for ever");
  sim_clock_clear(&clock);
}

void sim_stall_near(const sim_gpu *gpu) { sim_stall(sim_bit(gpu) | gpu->linked); }

void sim_wait_for_gpu(int gpu) { sim_stall_near(&sim_gpus[gpu]); }

void sim_wait_for_device(const char *function) {
  (void)function; /* sim_should_fail has noted it */
  sim_lock();
  const sim_gpu *gpu = sim_current();
  if (gpu) sim_stall_near(gpu);
  sim_unlock();
}

void sim_make_room(const sim_lane *lane) {
  if (lane->queued - lane->done <= QUEUE_DEPTH) return;
  sim_clock clock = {0};
  sim_clock_set(&clock, (sim_position){lane->index, lane->queued - QUEUE_DEPTH});
  block(&clock, "the launch queue is full, and it waits for ever");
  sim_clock_clear(&clock);
}
