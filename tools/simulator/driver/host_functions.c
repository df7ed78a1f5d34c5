#include "host_functions.h"

#include <pthread.h>
#include <stdlib.h>

#include "call.h"
#include "streams.h"

typedef struct host_function {
  CUhostFn function;
  void *arg;
} host_function;

uint64_t sim_host_functions_begun;
static uint64_t pending;
static bool has_thread;

static void release(void *arg) {
  pending--;
  free(arg);
}

static void serve_lane(sim_lane *lane) {
  const sim_op *op = lane->first;
  while (op && !op->is_on_host) op = op->next;
  if (!op) return;
  sim_advance(op->position);
  op = lane->first;
  if (!op || !op->is_due) return;

  /* It may tell any thread that the work before it is done. */
  sim_clock before = {0};
  sim_clock_join(&before, &op->clock);
  sim_clock_set(&before, (sim_position){lane->index, lane->done});
  sim_clock_join(&sim_host_clock, &before);
  sim_clock_clear(&before);

  const host_function *host = op->work.arg;
  sim_host_functions_begun++;
  sim_unlock();
  host->function(host->arg);
  sim_lock();
  sim_retire(lane);
}

static void *serve(void *unused) {
  sim_become_host_function_thread();
  sim_lock();
  while (pending > 0) {
    sim_pause();
    for (uint32_t i = 0; i < sim_lane_count; i++) serve_lane(sim_lanes[i]);
  }
  has_thread = false;
  sim_unlock();
  return unused;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *arg) {
  SIM_ENTER(SIM_PLAIN, stream);
  SIM_REQUIRE(function);
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  if (!has_thread) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, NULL) != 0) return CUDA_ERROR_OPERATING_SYSTEM;
    pthread_detach(thread);
    has_thread = true;
  }
  host_function *host = sim_new(sizeof *host);
  *host = (host_function){function, arg};
  pending++;
  sim_push(lane, &(sim_work){"a host function", NULL, release, host})->is_on_host = true;
  return CUDA_SUCCESS;
}
