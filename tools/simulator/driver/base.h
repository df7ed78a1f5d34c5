/* What every file of the stand-in driver uses. One lock guards all of its state. */
#ifndef SIMULATOR_BASE_H
#define SIMULATOR_BASE_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "../extension.h"

#define SIM_TRY(expression)                  \
  do {                                       \
    CUresult tried = (expression);           \
    if (tried != CUDA_SUCCESS) return tried; \
  } while (0)

/* Both end the process if there is no memory. The first gives zeros. */
void *sim_new(size_t bytes) __attribute__((returns_nonnull));
void *sim_resize(void *data, size_t bytes) __attribute__((returns_nonnull));

double sim_seconds(void);

/* Gives up the lock for a moment, however deeply it is held. */
void sim_pause(void);

/* In a forked child, where the thread that held the lock may not exist. */
void sim_reset_lock(void);

static inline void *sim_pointer(uintptr_t address) {
  return (void *)address; // NOLINT(performance-no-int-to-ptr): the API passes addresses as integers
}

#endif
