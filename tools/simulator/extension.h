/* What the stand-in driver offers the other stand-ins: cuBLAS, NCCL and compiled kernels. */
#ifndef SIMULATOR_EXTENSION_H
#define SIMULATOR_EXTENSION_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SIM_API __attribute__((visibility("default")))

/* Prints a finding, which makes the run fail. `check` is a word such as "race" or "launch". */
SIM_API void sim_finding(const char *check, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A library's entry point calls this first. True if this call is the one that is to fail. */
SIM_API bool sim_should_fail(const char *function);

/* Counts a library's objects of one kind, so that those left at exit are findings. */
SIM_API void sim_count_object(const char *kind, int change);

/* Blocks as a call that waits for the current context's GPU does, such as a handle's destruction. */
SIM_API void sim_wait_for_device(const char *function);

/* Work on a stream. It runs later, under the driver's lock, and may then call the three below. */
typedef struct sim_work {
  const char *name;
  CUresult (*run)(void *arg); /* an error becomes the context's sticky one */
  void (*release)(void *arg); /* runs once, even if the work never does */
  void *arg;
} sim_work;

SIM_API CUresult sim_enqueue(CUstream stream, const sim_work *work);

/* The host's view of a device address; anything else is returned as it is. */
SIM_API uintptr_t sim_translate(uintptr_t address);

/* The bounds of the allocation, device or mapped, that holds a translated address; false if none. */
SIM_API bool sim_bounds(uintptr_t translated, uintptr_t *out_first, uintptr_t *out_end);

/* An atomic or volatile access conflicts only with plain ones. */
typedef enum sim_access { SIM_READ, SIM_WRITE, SIM_ATOMIC } sim_access;

/* Checks and records an access to translated addresses. False, after a finding, if it is illegal. */
SIM_API bool sim_touch(uintptr_t translated, size_t bytes, sim_access access);

/* What a library of compiled kernels exports, as `sim_kernels`: a list that ends with a NULL name. */
typedef struct sim_launch {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  uint64_t seed;    /* for the order of blocks and threads */
  void **arguments; /* the driver's copies, not yet translated */
} sim_launch;

typedef struct sim_kernel {
  const char *name;
  int argument_count;
  const size_t *argument_sizes;
  CUresult (*run)(const struct sim_kernel *kernel, const sim_launch *launch); /* as sim_work's */
} sim_kernel;

typedef const sim_kernel *sim_kernels_fn(void);

#ifdef __cplusplus
}
#endif

#endif
