/* Runs a launch's threads, one at a time. The driver's lock admits one launch at a time, so the
 * state here and in the rest of this folder is static. */
#ifndef SIMULATOR_KERNELS_GRID_H
#define SIMULATOR_KERNELS_GRID_H

#include "extension.h"
#include "kernels/include/sim_calls.h"

typedef struct sim_program {
  const char *name;
  sim_function *function;
  sim_caller *call;
  void *const *arguments;
} sim_program;

CUresult sim_grid_run(const sim_program *program, const sim_launch *launch);

/* The thread that is running. `stack` is NULL between launches. */
typedef struct sim_running {
  char *stack;
  unsigned thread; /* its number in the block */
  unsigned polls;  /* atomic and volatile accesses since it last let another thread run */
} sim_running;

extern __attribute__((visibility("hidden"))) sim_running sim_now;

/* Prints a finding that names the kernel and the running thread. */
void sim_report(const char *check, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Abandons the launch, which returns `result`. */
_Noreturn void sim_stop(CUresult result);

#endif
