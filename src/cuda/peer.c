#include "cuda/peer.h"

#include <string.h>

#include "cuda/machine.h"
#include "cuda/memory.h"
#include "cuda/staging.h"

enum { TRIAL_WORDS = 1024 };

/* Two halves: what the GPU offers, and where the other's half arrives. */
typedef struct trial_side {
  pdvi_gpu *gpu;
  void *data;
  uint32_t words[2][TRIAL_WORDS];
} trial_side;

static pdv_error *enable_access(pdvi_gpu *gpu, pdvi_gpu *peer, bool *out_is_enabled) {
  pdv_error *error = NULL;
  pdvi_shared_lock();
  CUresult result = pdvi_driver.cuCtxEnablePeerAccess(peer->context, 0);
  pdvi_unlock();
  if (result == CUDA_ERROR_TOO_MANY_PEERS || result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
    return NULL;
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    error = pdvi_gpu_check(gpu, "cuCtxEnablePeerAccess", result);
  /* That covers what cuMemAlloc made; a pool needs a grant of its own. */
  CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu->ordinal},
                           CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  if (!error && peer->pool)
    error = PDVI_CUDA_BLOCKING(gpu, cuMemPoolSetAccess, peer->pool, &grant, 1);
  *out_is_enabled = !error;
  return error;
}

static pdv_error *begin_side(trial_side *side) {
  pdvi_gpu *gpu = side->gpu;
  for (uint32_t i = 0; i < TRIAL_WORDS; i++)
    side->words[0][i] = (i + 1) * 0x9E3779B1U + (uint32_t)gpu->ordinal;
  pdv_error *error = pdvi_gpu_enter(gpu);
  if (error) return error;
  error = pdvi_memory_allocate(gpu, gpu->relay, sizeof side->words, &side->data);
  if (!error)
    error = PDVI_CUDA(gpu, cuMemcpyHtoDAsync, pdvi_address(side->data), side->words,
                      sizeof side->words, gpu->relay);
  pdvi_gpu_leave(gpu);
  return pdvi_error_first(error, pdvi_gpu_await_stream(gpu, gpu->relay));
}

static pdv_error *end_side(trial_side *side) {
  pdvi_gpu *gpu = side->gpu;
  if (!side->data || !pdvi_gpu_enter_to_release(gpu)) return pdvi_gpu_failure(gpu);
  pdv_error *error = PDVI_CUDA_BLOCKING(gpu, cuMemcpyDtoHAsync, side->words,
                                        pdvi_address(side->data), sizeof side->words, gpu->relay);
  pdvi_memory_free(gpu, gpu->relay, side->data);
  pdvi_gpu_leave(gpu);
  return pdvi_error_first(error, pdvi_gpu_await_stream(gpu, gpu->relay));
}

static pdv_error *offer(pdvi_gpu *gpu, const trial_side *to, const trial_side *from) {
  return PDVI_CUDA(gpu, cuMemcpyPeerAsync, pdvi_address(to->data) + sizeof to->words[0],
                   to->gpu->context, pdvi_address(from->data), from->gpu->context,
                   sizeof to->words[0], gpu->relay);
}

static bool has_arrived(const trial_side *to, const trial_side *from) {
  return memcmp(to->words[1], from->words[0], sizeof to->words[1]) == 0;
}

static pdv_error *try_copies(pdvi_gpu *gpu, pdvi_gpu *peer, bool *out_are_whole) {
  trial_side own = {.gpu = gpu};
  trial_side other = {.gpu = peer};
  pdv_error *error = begin_side(&own);
  if (!error) error = begin_side(&other);
  if (!error) error = offer(gpu, &own, &other);
  if (!error) error = offer(gpu, &other, &own);
  /* This waits for both offers, so it comes first. */
  error = pdvi_error_first(error, end_side(&own));
  error = pdvi_error_first(error, end_side(&other));
  *out_are_whole = !error && has_arrived(&own, &other) && has_arrived(&other, &own);
  return error;
}

static pdv_error *connect_one_way(pdvi_gpu *gpu, pdvi_gpu *peer, bool *out_works) {
  int is_claimed = 0;
  *out_works = false;
  pdv_error *error = PDVI_CUDA(gpu, cuDeviceCanAccessPeer, &is_claimed, gpu->device, peer->device);
  if (error || !is_claimed || (error = pdvi_gpu_enter(gpu))) return error;
  error = enable_access(gpu, peer, out_works);
  if (*out_works) error = try_copies(gpu, peer, out_works);
  if (!*out_works) atomic_store(&gpu->machine->has_false_peers, true);
  pdvi_gpu_leave(gpu);
  return error;
}

/* A grant has been known to break copies into its pool, so neither way counts before both work. */
pdv_error *pdvi_peer_connect(pdvi_gpu *one, pdvi_gpu *other) {
  bool works = false;
  pdv_error *error = connect_one_way(one, other, &works);
  if (works) error = connect_one_way(other, one, &works);
  if (works) {
    atomic_fetch_or(&one->reaches, pdvi_gpu_bit(other));
    atomic_fetch_or(&other->reaches, pdvi_gpu_bit(one));
  }
  /* A GPU that is full for now must not stop another from starting. */
  if (pdv_error_code(error) != PDV_RESOURCE_EXHAUSTED) return error;
  pdv_error_release(error);
  return NULL;
}

pdv_error *pdvi_stream_copy(pdvi_stream *stream, pdvi_gpu *to_gpu, void *to, pdvi_gpu *from_gpu,
                            const void *from, size_t bytes) {
  pdvi_gpu *gpu = stream->gpu;
  pdvi_gpu *other = to_gpu == gpu ? from_gpu : to_gpu;
  if (!bytes) return NULL;
  if (other == gpu)
    return PDVI_CUDA(gpu, cuMemcpyDtoDAsync, pdvi_address(to), pdvi_address(from), bytes,
                     stream->handle);
  /* A GPU whose only tensors are borrowed has had no queue yet. */
  pdv_error *error = pdvi_gpu_start(other);
  if (error) return error;
  if (!(atomic_load(&gpu->reaches) & pdvi_gpu_bit(other)))
    return pdvi_staged_relay(stream, to_gpu, to, from_gpu, from, bytes);
  return PDVI_CUDA(gpu, cuMemcpyPeerAsync, pdvi_address(to), to_gpu->context, pdvi_address(from),
                   from_gpu->context, bytes, stream->handle);
}
