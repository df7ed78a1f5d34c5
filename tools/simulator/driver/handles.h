/* Handles are numbers that are never used twice, so a stale or invented one is always noticed. */
#ifndef SIMULATOR_HANDLES_H
#define SIMULATOR_HANDLES_H

#include "base.h"

typedef enum sim_kind {
  SIM_CONTEXT,
  SIM_STREAM,
  SIM_EVENT,
  SIM_POOL,
  SIM_MODULE,
  SIM_FUNCTION,
} sim_kind;

/* The first member of whatever has a handle. */
typedef struct sim_object {
  sim_kind kind;
  struct sim_gpu *gpu;
  void *handle;
} sim_object;

void sim_open_handle(sim_object *object, sim_kind kind, struct sim_gpu *gpu);
void sim_close_handle(sim_object *object);

/* NULL if the handle is not open. */
sim_object *sim_peek(const void *handle);

/* NULL, after a finding, unless it is an open handle of that kind. */
void *sim_find(const void *handle, sim_kind kind);

/* Counts an object that the program must destroy before it gives up the GPU's context. */
void sim_count_belonging(struct sim_gpu *gpu, const char *kind, int change);

#endif
