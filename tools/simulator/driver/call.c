#include "call.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "faults.h"
#include "ledger.h"
#include "schedule.h"

static bool is_initialised, is_forked;
static _Thread_local const char *current_function;
static _Thread_local bool runs_host_functions;

const char *sim_function(void) {
  return current_function ? sim_plain_name(current_function) : "a library";
}

CUresult sim_misuse(CUresult result, const char *check, const char *format, ...) {
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  sim_finding(check, "%s: %s", sim_function(), message);
  return result;
}

void sim_become_host_function_thread(void) { runs_host_functions = true; }

static void after_fork_in_child(void) {
  is_forked = is_initialised;
  sim_reset_lock();
  sim_reset_ledger();
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, after_fork_in_child);
}

static CUresult begin(const char *function) {
  current_function = function;
  if (!is_initialised) {
    sim_read_options();
    sim_open_ledger();
  }
  if (!runs_host_functions) return CUDA_SUCCESS;
  return sim_misuse(CUDA_ERROR_NOT_PERMITTED, "callback", "a host function may not call CUDA");
}

static CUresult inject(sim_gpu *gpu, int traits) {
  if (!sim_options.is_sticky) {
    return traits & SIM_ALLOCATES ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_OPERATING_SYSTEM;
  }
  for (sim_gpu *each = sim_gpus; each < sim_gpus + sim_options.gpu_count; each++) {
    if (!gpu || each == gpu) sim_fail(each, CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  return CUDA_ERROR_ILLEGAL_ADDRESS;
}

static CUresult check_state(int traits) {
  if (!is_initialised && !(traits & SIM_BEFORE_INIT)) {
    return sim_misuse(CUDA_ERROR_NOT_INITIALIZED, "context", "cuInit has not succeeded");
  }
  if (!(traits & SIM_IN_CONTEXT)) return CUDA_SUCCESS;
  const sim_gpu *gpu = sim_current();
  if (gpu && gpu->retains > 0) return CUDA_SUCCESS;
  return sim_misuse(CUDA_ERROR_INVALID_CONTEXT, "context", "%s",
                    gpu ? "the current context has been released" : "no context is current");
}

sim_call sim_enter(const char *function, int traits, const void *handle) {
  if (is_forked) return (sim_call){.refusal = CUDA_ERROR_NOT_INITIALIZED};
  sim_lock();
  sim_call call = {.refusal = begin(function), .is_locked = true};
  if (call.refusal == CUDA_SUCCESS) call.refusal = check_state(traits);
  if (call.refusal != CUDA_SUCCESS || traits & SIM_ONLY_ASKS) return call;

  const sim_object *object = sim_peek(handle);
  sim_gpu *gpu = object ? object->gpu : sim_current();
  if (sim_count_call(function)) {
    call.failure = inject(gpu, traits);
  } else if (gpu && !(traits & SIM_SURVIVES)) {
    call.failure = gpu->failure;
  }
  if (!(traits & SIM_RELEASES)) call.refusal = call.failure;
  return call;
}

void sim_leave(sim_call *call) {
  if (!call->is_locked) return;
  sim_follow_schedule();
  sim_unlock();
}

bool sim_should_fail(const char *function) {
  if (is_forked) return true;
  sim_lock();
  bool fails = begin(function) != CUDA_SUCCESS;
  if (!fails && sim_count_call(function)) {
    inject(sim_current(), SIM_PLAIN);
    fails = true;
  }
  sim_follow_schedule();
  sim_unlock();
  return fails;
}

CUresult cuInit(unsigned flags) {
  SIM_ENTER(SIM_BEFORE_INIT | SIM_SURVIVES, NULL);
  SIM_REQUIRE(flags == 0);
  if (is_initialised) return CUDA_SUCCESS;
  if (sim_options.gpu_count == 0) return CUDA_ERROR_NO_DEVICE;
  for (int i = 0; i < sim_options.gpu_count; i++) {
    sim_gpus[i].ordinal = i;
    sim_open_handle(&sim_gpus[i].context, SIM_CONTEXT, &sim_gpus[i]);
  }
  sim_watch_faults();
  is_initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion) {
  SIM_ENTER(SIM_BEFORE_INIT | SIM_SURVIVES, NULL);
  SIM_REQUIRE(driverVersion);
  *driverVersion = sim_options.driver_version;
  return CUDA_SUCCESS;
}
