/* The simulated machine and the faults to inject, as the environment gives them. */
#ifndef SIMULATOR_OPTIONS_H
#define SIMULATOR_OPTIONS_H

#include "base.h"

enum { SIM_MOST_GPUS = 64, SIM_NAME_BYTES = 64 };

typedef enum sim_schedule { SIM_LATE, SIM_EAGER, SIM_RANDOM } sim_schedule;

extern struct sim_options {
  int gpu_count;
  sim_schedule schedule;
  uint64_t seed;
  bool has_peer_access;
  bool has_pools;
  bool has_broken_peers;
  size_t memory_bytes;
  int driver_version;
  uint64_t fail_at;                   /* 0 for never */
  char fail_function[SIM_NAME_BYTES]; /* empty for any */
  bool is_sticky;
  uint64_t stuck_nccl;
  double patience_seconds;
} sim_options;

/* A bad value is a finding, and leaves the default. */
void sim_read_options(void);

/* NULL if the variable is unset or empty. */
const char *sim_variable(const char *name);

#endif
