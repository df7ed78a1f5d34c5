/* What every entry point does first and last: the lock, common checks and injected failures. */
#ifndef SIMULATOR_CALL_H
#define SIMULATOR_CALL_H

#include "gpu.h"

enum sim_traits {
  SIM_PLAIN = 0,
  SIM_BEFORE_INIT = 1 << 0, /* it may precede cuInit */
  SIM_IN_CONTEXT = 1 << 1,  /* it needs a current context */
  SIM_SURVIVES = 1 << 2,    /* it works on a GPU that has failed */
  SIM_ALLOCATES = 1 << 3,   /* an injected failure is a lack of memory */
  SIM_RELEASES = 1 << 4,    /* it does its job even when it fails, and returns `call.failure` */
  SIM_ONLY_ASKS = 1 << 5,   /* the other stand-ins use it, so it is neither counted nor failed */
};

typedef struct sim_call {
  CUresult refusal;
  CUresult failure;
  bool is_locked;
} sim_call;

/* `handle` tells which GPU the call is about; without one it is the current context's. */
sim_call sim_enter(const char *function, int traits, const void *handle);
void sim_leave(sim_call *call);

/* Returns if the call is refused, and otherwise holds the lock until the function returns. */
#define SIM_ENTER(traits, handle)                                                          \
  __attribute__((cleanup(sim_leave))) sim_call call = sim_enter(__func__, traits, handle); \
  if (call.refusal != CUDA_SUCCESS) return call.refusal

/* The entry point that this thread is in. */
const char *sim_function(void);

/* Makes a finding that names the entry point, and returns `result`. */
CUresult sim_misuse(CUresult result, const char *check, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define SIM_REQUIRE(condition) \
  if (!(condition))            \
  return sim_misuse(CUDA_ERROR_INVALID_VALUE, "argument", "it needs %s", #condition)

/* From now on, every call that this thread makes is a finding. */
void sim_become_host_function_thread(void);

#endif
