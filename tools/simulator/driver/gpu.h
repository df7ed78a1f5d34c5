/* The simulated GPUs, each with its primary context. */
#ifndef SIMULATOR_GPU_H
#define SIMULATOR_GPU_H

#include "handles.h"
#include "options.h"

enum {
  SIM_MOST_THREADS = 1024,
  SIM_MOST_BLOCK_Z = 64,
  SIM_MOST_GRID_YZ = 65535,
  SIM_MOST_SHARED_BYTES = 48 << 10,
};

typedef struct sim_gpu {
  sim_object context;
  int ordinal;
  int retains;
  int belongings;   /* streams, events, modules and memory that would die with the context */
  CUresult failure; /* sticky */
  uint64_t peers;   /* bit i: peer access to GPU i's context is enabled */
  uint64_t linked;  /* bit i: one of the two has been given access to the other's memory */
  size_t used_bytes;
  struct sim_lane *default_lane;
  struct sim_pool *default_pool;
} sim_gpu;

extern sim_gpu sim_gpus[SIM_MOST_GPUS];

static inline uint64_t sim_bit(const sim_gpu *gpu) { return UINT64_C(1) << gpu->ordinal; }

static inline void sim_link(sim_gpu *a, sim_gpu *b) {
  a->linked |= sim_bit(b);
  b->linked |= sim_bit(a);
}

/* Its queued work is dropped, and its later calls give `failure`. */
static inline void sim_fail(sim_gpu *gpu, CUresult failure) {
  if (gpu->failure == CUDA_SUCCESS) gpu->failure = failure;
}

CUresult sim_find_device(CUdevice device, sim_gpu **out_gpu);
CUresult sim_find_context(CUcontext context, sim_gpu **out_gpu);

/* The GPU of the calling thread's context, or NULL. */
sim_gpu *sim_current(void);

/* A finding unless `owner` is current. `what` is the kind of thing that it owns. */
CUresult sim_check_current(const sim_gpu *owner, const char *what);

#endif
