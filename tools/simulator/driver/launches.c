/* Checks a launch, and copies its arguments for when it runs. */
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "modules.h"
#include "streams.h"

enum { ARGUMENT_ALIGNMENT = 16 };

/* The arguments' addresses follow it, and then their bytes. */
typedef struct launch_job {
  const sim_kernel *kernel;
  sim_launch launch;
  void *arguments[];
} launch_job;

static size_t aligned(size_t bytes) {
  return (bytes + ARGUMENT_ALIGNMENT - 1) / ARGUMENT_ALIGNMENT * ARGUMENT_ALIGNMENT;
}

static launch_job *new_job(const sim_kernel *kernel, const sim_launch *launch) {
  size_t offset = aligned(sizeof(launch_job) + kernel->argument_count * sizeof(void *));
  size_t bytes = offset;
  for (int i = 0; i < kernel->argument_count; i++) bytes += aligned(kernel->argument_sizes[i]);
  launch_job *job = sim_new(bytes);
  job->kernel = kernel;
  job->launch = *launch;
  job->launch.arguments = job->arguments;
  for (int i = 0; i < kernel->argument_count; i++) {
    job->arguments[i] = (char *)job + offset;
    memcpy(job->arguments[i], launch->arguments[i], kernel->argument_sizes[i]);
    offset += aligned(kernel->argument_sizes[i]);
  }
  return job;
}

static CUresult run(void *arg) {
  const launch_job *job = arg;
  return job->kernel->run(job->kernel, &job->launch);
}

static CUresult check_shape(const char *name, const sim_launch *launch) {
  const unsigned *grid = launch->grid, *block = launch->block;
  if (grid[0] == 0 || grid[1] == 0 || grid[2] == 0 || grid[0] > INT32_MAX ||
      grid[1] > SIM_MOST_GRID_YZ || grid[2] > SIM_MOST_GRID_YZ) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "launch", "%s cannot have a grid of %u x %u x %u",
                      name, grid[0], grid[1], grid[2]);
  }
  double threads = (double)block[0] * block[1] * block[2];
  if (threads == 0 || threads > SIM_MOST_THREADS || block[2] > SIM_MOST_BLOCK_Z) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "launch", "%s cannot have a block of %u x %u x %u",
                      name, block[0], block[1], block[2]);
  }
  if (launch->shared_bytes > SIM_MOST_SHARED_BYTES) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "launch", "%s cannot have %u shared bytes", name,
                      launch->shared_bytes);
  }
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
  SIM_ENTER(SIM_IN_CONTEXT, stream);
  sim_lane *lane;
  SIM_TRY(sim_find_current_lane(stream, &lane));
  sim_entry *entry = sim_find(function, SIM_FUNCTION);
  if (!entry) return CUDA_ERROR_INVALID_HANDLE;
  SIM_TRY(sim_check_current(entry->object.gpu, "function"));
  const sim_kernel *kernel = entry->kernel;
  if (!kernel || extra) {
    return sim_misuse(CUDA_ERROR_NOT_SUPPORTED, "unsupported", "%s is not simulated",
                      extra ? "`extra`" : "launching an enumerated function");
  }
  SIM_REQUIRE(arguments || kernel->argument_count == 0);
  sim_launch launch = {.grid = {grid_x, grid_y, grid_z},
                       .block = {block_x, block_y, block_z},
                       .shared_bytes = shared_bytes,
                       .seed = sim_random(),
                       .arguments = arguments};
  SIM_TRY(check_shape(kernel->name, &launch));
  sim_load_entry(entry);
  sim_submit(lane, &(sim_work){kernel->name, run, free, new_job(kernel, &launch)});
  return CUDA_SUCCESS;
}
