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

/* Blocks as a call that waits for the current context's GPU does, such as a handle's destruction.
 */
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

/* The bounds of the allocation, device or mapped, that holds a translated address; false if none.
 */
SIM_API bool sim_bounds(uintptr_t translated, uintptr_t *out_first, uintptr_t *out_end);

/* An atomic or volatile access conflicts only with plain ones. */
typedef enum sim_access { SIM_READ, SIM_WRITE, SIM_ATOMIC } sim_access;

/* Checks and records an access to translated addresses. False, after a finding, if it is illegal.
 */
SIM_API bool sim_touch(uintptr_t translated, size_t bytes, sim_access access);

/* The driver's lock, which nests. The rest of this section is called under it. */
SIM_API void sim_lock(void);
SIM_API void sim_unlock(void);

/* Ordinals; -1 if no context is current, or after a finding if the stream is not valid. */
SIM_API int sim_current_gpu(void);
SIM_API int sim_stream_gpu(CUstream stream);
SIM_API bool sim_has_failed(int gpu);

/* As sim_wait_for_device, for any GPU. */
SIM_API void sim_wait_for_gpu(int gpu);

/* The next number of the run's seeded sequence. */
SIM_API uint64_t sim_random(void);

/* The NCCL call that is never to end, counted from 1; 0 for none. */
SIM_API uint64_t sim_stuck_nccl_call(void);

/* Whether the address is in a pool that has not been granted to that GPU, though it could be. */
SIM_API bool sim_lacks_grant(uintptr_t address, int gpu);

/* Whether peer access is offered, and delivers nothing. */
SIM_API bool sim_has_broken_links(void);

/* Lets other threads run until `is_over`. False, after a finding, if that takes too long. */
SIM_API bool sim_await(const char *what, bool (*is_over)(void *arg), void *arg);

/* A place in a stream's order. */
typedef struct sim_position {
  uint32_t lane;
  uint64_t tick;
} sim_position;

/* Work that waits for work on other streams, as an NCCL kernel does, has a gate. */
typedef enum sim_gate {
  SIM_GATE_OPEN,
  SIM_GATE_BEHIND, /* it needs the work at `out_needed` to run first */
  SIM_GATE_ALONE,  /* it needs work that has not been queued */
  SIM_GATE_STUCK,  /* no further work can open it */
} sim_gate;
typedef sim_gate sim_gate_fn(void *arg, sim_position *out_needed);

/* As sim_enqueue, but with any context current, and without blocking. `gate` may be NULL. */
SIM_API CUresult sim_enqueue_gated(CUstream stream, const sim_work *work, sim_gate_fn *gate,
                                   sim_position *out_position);

/* What a library of compiled kernels exports, as `sim_kernels`: a list that ends with a NULL name.
 */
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
