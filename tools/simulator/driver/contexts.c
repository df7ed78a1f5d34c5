/* Primary contexts, each thread's stack of them, and peer access between them. */
#include "call.h"
#include "waits.h"

enum { DEEPEST_STACK = 64, MOST_PEERS = 8 };

static _Thread_local uint8_t stack[DEEPEST_STACK];
static _Thread_local int depth;

sim_gpu *sim_current(void) { return depth > 0 ? &sim_gpus[stack[depth - 1]] : NULL; }

int sim_current_gpu(void) { return depth > 0 ? stack[depth - 1] : -1; }

CUresult sim_check_current(const sim_gpu *owner, const char *what) {
  const sim_gpu *current = sim_current();
  if (current == owner) return CUDA_SUCCESS;
  if (!current) return sim_misuse(CUDA_ERROR_INVALID_CONTEXT, "context", "no context is current");
  return sim_misuse(CUDA_ERROR_INVALID_CONTEXT, "context",
                    "the %s is of GPU %d, but the current context is of GPU %d", what,
                    owner->ordinal, current->ordinal);
}

CUresult sim_find_context(CUcontext context, sim_gpu **out_gpu) {
  *out_gpu = sim_find(context, SIM_CONTEXT);
  if (!*out_gpu) return CUDA_ERROR_INVALID_CONTEXT;
  if ((*out_gpu)->retains > 0) return CUDA_SUCCESS;
  return sim_misuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context", "the context has been released");
}

static const void *context_of(CUdevice device) {
  return device >= 0 && device < SIM_MOST_GPUS ? sim_gpus[device].context.handle : NULL;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out_context, CUdevice device) {
  SIM_ENTER(SIM_ALLOCATES, context_of(device));
  SIM_REQUIRE(out_context);
  sim_gpu *gpu;
  SIM_TRY(sim_find_device(device, &gpu));
  gpu->retains++;
  sim_count_object("retained context", 1);
  *out_context = gpu->context.handle;
  return CUDA_SUCCESS;
}

static void reset(sim_gpu *gpu) {
  sim_synchronise_gpu(gpu);
  if (gpu->retains > 0) return; /* another thread took it up meanwhile */
  if (gpu->belongings > 0) {
    sim_misuse(CUDA_SUCCESS, "leak",
               "the context of GPU %d ends with %d of its streams, events, modules and allocations",
               gpu->ordinal, gpu->belongings);
  }
  gpu->peers = 0;
  for (int i = 0; i < sim_options.gpu_count; i++) sim_gpus[i].peers &= ~sim_bit(gpu);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  SIM_ENTER(SIM_RELEASES | SIM_SURVIVES, context_of(device));
  sim_gpu *gpu;
  SIM_TRY(sim_find_device(device, &gpu));
  if (gpu->retains == 0) {
    return sim_misuse(CUDA_ERROR_INVALID_CONTEXT, "context", "the context is not retained");
  }
  sim_count_object("retained context", -1);
  if (--gpu->retains == 0) reset(gpu);
  return call.failure;
}

static CUresult push(const sim_gpu *gpu) {
  if (depth == DEEPEST_STACK) {
    return sim_misuse(CUDA_ERROR_OUT_OF_MEMORY, "context", "%d contexts are pushed and not popped",
                      depth);
  }
  stack[depth++] = (uint8_t)gpu->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  SIM_ENTER(SIM_SURVIVES, context);
  sim_gpu *gpu;
  SIM_TRY(sim_find_context(context, &gpu));
  return push(gpu);
}

CUresult cuCtxPopCurrent(CUcontext *out_context) {
  SIM_ENTER(SIM_RELEASES | SIM_SURVIVES, NULL);
  if (depth == 0) return sim_misuse(CUDA_ERROR_INVALID_CONTEXT, "context", "no context is current");
  if (out_context) *out_context = sim_current()->context.handle;
  depth--;
  return call.failure;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  SIM_ENTER(SIM_SURVIVES, context);
  sim_gpu *gpu = NULL;
  if (context) SIM_TRY(sim_find_context(context, &gpu));
  if (depth > 0) depth--;
  return gpu ? push(gpu) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out_context) {
  SIM_ENTER(SIM_ONLY_ASKS, NULL);
  SIM_REQUIRE(out_context);
  *out_context = depth > 0 ? sim_current()->context.handle : NULL;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out_device) {
  SIM_ENTER(SIM_ONLY_ASKS, NULL);
  SIM_REQUIRE(out_device);
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *out_device = sim_current_gpu();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  return sim_synchronise_gpu(sim_current());
}

CUresult cuCtxEnablePeerAccess(CUcontext context, unsigned flags) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  SIM_REQUIRE(flags == 0);
  sim_gpu *gpu = sim_current(), *peer;
  SIM_TRY(sim_find_context(context, &peer));
  if (peer == gpu) {
    return sim_misuse(CUDA_ERROR_INVALID_CONTEXT, "peer", "a context is not its own peer");
  }
  if (!sim_options.has_peer_access) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (gpu->peers & sim_bit(peer)) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  if (__builtin_popcountll(gpu->peers) == MOST_PEERS) return CUDA_ERROR_TOO_MANY_PEERS;
  gpu->peers |= sim_bit(peer);
  sim_link(gpu, peer);
  return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext context) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_RELEASES, NULL);
  sim_gpu *gpu = sim_current(), *peer;
  SIM_TRY(sim_find_context(context, &peer));
  if (!(gpu->peers & sim_bit(peer))) return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
  gpu->peers &= ~sim_bit(peer);
  return call.failure;
}
