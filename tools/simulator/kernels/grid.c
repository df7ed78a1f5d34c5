/* A thread runs until it ends or waits. One that ends leaves its stack to the next, so a kernel
 * that never waits is a plain loop. The earliest thread that can run always does, which puts warps
 * as far apart as the kernel's barriers allow. */
#include "kernels/grid.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernels/fiber.h"
#include "kernels/shared.h"

typedef enum thread_state { FRESH, READY, AT_BARRIER, IN_MEETING, ENDED } thread_state;

typedef struct gpu_thread {
  unsigned index[3];
  char *stack;
  void *paused;
  sim_meeting meeting;
  unsigned mask;
  unsigned source;
  uint64_t offered;
  uint64_t received;
} gpu_thread;

typedef struct gpu_warp {
  unsigned live;
  unsigned waiting;
} gpu_warp;

/* threadIdx, blockIdx, blockDim and gridDim. */
unsigned sim_thread_index[3], sim_block_index[3], sim_block_size[3], sim_grid_size[3];
sim_running sim_now;

static struct {
  const sim_program *program;
  uint64_t block_count;
  uint64_t blocks_begun;
  unsigned thread_count;
  bool blocks_backwards;
  bool threads_backwards;
  void *host;
  CUresult result;
} grid;

static struct {
  unsigned turn; /* no thread with an earlier turn can run */
  unsigned live;
  unsigned at_barrier;
  int votes;
  int last_votes;
  const char *barrier_file;
  int barrier_line;
  uint8_t states[SIM_MAX_THREADS];
  gpu_warp warps[SIM_MAX_THREADS / SIM_WARP_SIZE];
} block;

static gpu_thread threads[SIM_MAX_THREADS];
static void *abandoned;

void sim_report(const char *check, const char *format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  const unsigned *t = sim_thread_index;
  const unsigned *b = sim_block_index;
  sim_finding(check, "kernel %s, thread (%u,%u,%u) of block (%u,%u,%u): %s", grid.program->name,
              t[0], t[1], t[2], b[0], b[1], b[2], text);
}

void sim_stop(CUresult result) {
  grid.result = result;
  sim_fiber_resume(&abandoned, grid.host);
  __builtin_unreachable();
}

static void split_index(uint64_t number, const unsigned size[3], unsigned out_index[3]) {
  for (int axis = 0; axis < 3; axis++) {
    out_index[axis] = (unsigned)(number % size[axis]);
    number /= size[axis];
  }
}

/* Also the thread that has a given turn. */
static unsigned turn_of(unsigned thread) {
  return grid.threads_backwards ? grid.thread_count - 1 - thread : thread;
}

static void begin_block(void) {
  uint64_t number = grid.blocks_begun++;
  if (grid.blocks_backwards) number = grid.block_count - 1 - number;
  split_index(number, sim_grid_size, sim_block_index);
  block.turn = block.at_barrier = 0;
  block.votes = 0;
  block.live = grid.thread_count;
  memset(block.states, FRESH, grid.thread_count);
  for (unsigned first = 0; first < grid.thread_count; first += SIM_WARP_SIZE) {
    unsigned left = grid.thread_count - first;
    block.warps[first / SIM_WARP_SIZE] =
        (gpu_warp){.live = left < SIM_WARP_SIZE ? (1U << left) - 1 : ~0U};
  }
  sim_shared_begin_block();
}

static void make_current(unsigned thread) {
  sim_now.thread = thread;
  sim_now.polls = 0;
  memcpy(sim_thread_index, threads[thread].index, sizeof sim_thread_index);
}

static _Noreturn void report_deadlock(void) {
  unsigned thread = 0;
  while (block.states[thread] != IN_MEETING) thread++;
  make_current(thread);
  sim_report("barrier",
             "waits for the lanes 0x%08x, and some never make the same call with that mask "
             "(%u threads are at __syncthreads)",
             threads[thread].mask, block.at_barrier);
  sim_stop(CUDA_ERROR_LAUNCH_FAILED);
}

static void choose_next(void) {
  if (block.live == 0) {
    if (grid.blocks_begun == grid.block_count) sim_stop(CUDA_SUCCESS);
    begin_block();
  }
  while (block.turn < grid.thread_count && block.states[turn_of(block.turn)] > READY) block.turn++;
  if (block.turn == grid.thread_count) report_deadlock();
  make_current(turn_of(block.turn));
}

/* Threads that have ended are not waited for, here or in a warp. */
static void open_barrier_if_full(void) {
  if (block.at_barrier < block.live) return;
  for (unsigned thread = 0; thread < grid.thread_count; thread++)
    if (block.states[thread] == AT_BARRIER) block.states[thread] = READY;
  block.turn = block.at_barrier = 0;
  block.last_votes = block.votes;
  block.votes = 0;
  sim_shared_order_block();
}

#define FOR_EACH_LANE(lane, mask)                                                     \
  for (unsigned rest_ = (mask), lane; rest_ && ((lane) = __builtin_ctz(rest_), true); \
       rest_ &= rest_ - 1)

static void end_meeting_if_full(unsigned warp_number, unsigned member_lane) {
  gpu_warp *warp = &block.warps[warp_number];
  unsigned first = warp_number * SIM_WARP_SIZE;
  gpu_thread *lanes = &threads[first];
  const gpu_thread *member = &lanes[member_lane];
  unsigned present = member->mask & warp->live;
  if (present & ~warp->waiting) return;

  unsigned ballot = 0;
  FOR_EACH_LANE(lane, present) {
    if (lanes[lane].mask != member->mask || lanes[lane].meeting != member->meeting) return;
    ballot |= (unsigned)(lanes[lane].offered != 0) << lane;
  }
  FOR_EACH_LANE(lane, present) {
    unsigned source = lanes[lane].source;
    if (member->meeting == SIM_VOTE)
      lanes[lane].received = ballot;
    else
      lanes[lane].received = present >> source & 1 ? lanes[source].offered : SIM_JUNK;
    block.states[first + lane] = READY;
    if (turn_of(first + lane) < block.turn) block.turn = turn_of(first + lane);
  }
  warp->waiting &= ~present;
  if (member->meeting == SIM_SYNCWARP) sim_shared_order_warp(warp_number);
}

static void end_thread(void) {
  unsigned warp_number = sim_now.thread / SIM_WARP_SIZE;
  gpu_warp *warp = &block.warps[warp_number];
  block.states[sim_now.thread] = ENDED;
  block.live--;
  warp->live &= ~(1U << sim_now.thread % SIM_WARP_SIZE);
  FOR_EACH_LANE(lane, warp->waiting) end_meeting_if_full(warp_number, lane);
  if (block.at_barrier > 0) open_barrier_if_full();
}

static void resume_current(void **out_paused) {
  const gpu_thread *thread = &threads[sim_now.thread];
  sim_now.stack = thread->stack;
  sim_fiber_resume(out_paused, thread->paused);
}

static void run_fresh_threads(void) {
  const sim_program *program = grid.program;
  do {
    program->call(program->function, program->arguments);
    end_thread();
    choose_next();
  } while (block.states[sim_now.thread] == FRESH);
  sim_stack_give_back(sim_now.stack);
  resume_current(&abandoned);
}

static bool start_current(void **out_paused) {
  sim_now.stack = sim_stack_take();
  if (!sim_now.stack) return false;
  sim_fiber_start(out_paused, sim_now.stack + SIM_STACK_BYTES, run_fresh_threads);
  return true;
}

static void let_others_run(gpu_thread *self) {
  self->stack = sim_now.stack;
  choose_next();
  if (self == &threads[sim_now.thread]) return;
  if (block.states[sim_now.thread] == READY)
    resume_current(&self->paused);
  else if (!start_current(&self->paused))
    sim_stop(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

int sim_meet_block(int predicate, const char *file, int line) {
  if (block.at_barrier > 0 && (line != block.barrier_line || file != block.barrier_file)) {
    sim_report("barrier", "is at the __syncthreads of %s:%d, and never reached that of %s:%d", file,
               line, block.barrier_file, block.barrier_line);
    sim_stop(CUDA_ERROR_LAUNCH_FAILED);
  }
  block.barrier_file = file;
  block.barrier_line = line;
  block.states[sim_now.thread] = AT_BARRIER;
  block.at_barrier++;
  block.votes += predicate != 0;
  open_barrier_if_full();
  let_others_run(&threads[sim_now.thread]);
  return block.last_votes;
}

uint64_t sim_meet_warp(sim_meeting meeting, unsigned mask, uint64_t value, unsigned source) {
  gpu_thread *self = &threads[sim_now.thread];
  unsigned warp_number = sim_now.thread / SIM_WARP_SIZE;
  unsigned lane = sim_now.thread % SIM_WARP_SIZE;
  if (!(mask >> lane & 1)) {
    sim_report("barrier", "lane %u is not in its own mask, 0x%08x", lane, mask);
    sim_stop(CUDA_ERROR_ILLEGAL_INSTRUCTION);
  }
  self->meeting = meeting;
  self->mask = mask;
  self->source = source % SIM_WARP_SIZE;
  self->offered = value;
  block.states[sim_now.thread] = IN_MEETING;
  block.warps[warp_number].waiting |= 1U << lane;
  end_meeting_if_full(warp_number, lane);
  let_others_run(self);
  return self->received;
}

CUresult sim_grid_run(const sim_program *program, const sim_launch *launch) {
  memcpy(sim_grid_size, launch->grid, sizeof sim_grid_size);
  memcpy(sim_block_size, launch->block, sizeof sim_block_size);
  grid.program = program;
  grid.block_count = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
  grid.blocks_begun = 0;
  grid.thread_count = launch->block[0] * launch->block[1] * launch->block[2];
  grid.blocks_backwards = launch->seed & 1;
  grid.threads_backwards = launch->seed & 2;
  for (unsigned thread = 0; thread < grid.thread_count; thread++)
    split_index(thread, sim_block_size, threads[thread].index);

  begin_block();
  choose_next();
  if (!start_current(&grid.host)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  sim_now.stack = NULL;
  sim_stacks_give_back_all();
  return grid.result;
}
