/* Copies and fills. A pageable source is read at the call, and all else when the work runs. */
#include <stdlib.h>
#include <string.h>

#include "access.h"
#include "call.h"
#include "host_functions.h"
#include "ledger.h"
#include "streams.h"
#include "waits.h"

typedef enum side { ON_HOST, ON_DEVICE, ON_EITHER } side;

/* One end of a copy. */
typedef struct place {
  uintptr_t translated;
  const sim_block *block; /* NULL for pageable memory; valid only during the call */
} place;

typedef struct copy {
  uintptr_t to, from;
  size_t bytes;
  bool is_to_pageable, is_from_pageable;
  bool is_lost;    /* it crosses a broken link */
  bool is_watched; /* for a host that reuses a pinned source without waiting */
  uint64_t writers;
  unsigned char saved[]; /* a host source, as it was at the call */
} copy;

typedef struct fill {
  uintptr_t to;
  size_t count, width;
  unsigned char pattern[4];
} fill;

static CUresult locate(uintptr_t address, size_t bytes, side expected, place *out_place) {
  bool is_device = sim_is_tagged(address);
  const sim_block *block = sim_block_of(address);
  *out_place = (place){is_device ? address - SIM_TAG : address, block};
  if (expected == ON_HOST && is_device) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "address",
                      "a device address is given as the host's");
  }
  if (!block && (is_device || expected == ON_DEVICE || address == 0)) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "address", "%p is in no allocation",
                      sim_pointer(address));
  }
  if (block && block->state != SIM_LIVE) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "lifetime", "%s are used after they were freed",
                      sim_block_label(block).text);
  }
  if (block && !sim_block_holds(block, out_place->translated, bytes)) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "bounds", "%zu bytes at offset %td are outside %s",
                      bytes, (ptrdiff_t)(out_place->translated - block->first),
                      sim_block_label(block).text);
  }
  return CUDA_SUCCESS;
}

/* It grows whenever something in stream order may have written to the block. */
static uint64_t writers_of(const sim_block *block) {
  return block->writes + sim_host_functions_begun;
}

static CUresult run_copy(void *arg) {
  const copy *job = arg;
  if ((!job->is_from_pageable && !sim_touch_by_copy(job->from, job->bytes, SIM_READ)) ||
      (!job->is_to_pageable && !sim_touch_by_copy(job->to, job->bytes, SIM_WRITE))) {
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  const void *from = job->is_from_pageable ? job->saved : sim_pointer(job->from);
  if (job->is_watched && job->writers == writers_of(sim_block_around(job->from)) &&
      memcmp(from, job->saved, job->bytes) != 0) {
    sim_finding("race", "the host changed the pinned source of %s before the copy had run",
                sim_running->work.name);
  }
  if (job->is_lost) {
    memset(sim_pointer(job->to), 0, job->bytes);
  } else {
    memmove(sim_pointer(job->to), from, job->bytes);
  }
  return CUDA_SUCCESS;
}

static bool is_on_gpu(place end) { return end.block && end.block->memory == SIM_DEVICE_MEMORY; }

/* Without access either way the driver goes through the host, which works on any machine. */
static bool crosses_broken_link(place to, place from) {
  return sim_options.has_broken_peers && is_on_gpu(to) && is_on_gpu(from) &&
         to.block->gpu != from.block->gpu &&
         (sim_reaches(to.block->gpu, from.block) || sim_reaches(from.block->gpu, to.block));
}

static CUresult submit_copy(sim_lane *lane, place to, place from, size_t bytes) {
  if (to.translated != from.translated && to.translated < from.translated + bytes &&
      from.translated < to.translated + bytes) {
    return sim_misuse(CUDA_ERROR_INVALID_VALUE, "bounds", "the source and the target overlap");
  }
  bool is_watched = from.block && !is_on_gpu(from);
  size_t saved_bytes = is_on_gpu(from) ? 0 : bytes;
  copy *job = sim_resize(NULL, sizeof *job + saved_bytes);
  *job = (copy){.to = to.translated,
                .from = from.translated,
                .bytes = bytes,
                .is_to_pageable = !to.block,
                .is_from_pageable = !from.block,
                .is_lost = crosses_broken_link(to, from),
                .is_watched = is_watched,
                .writers = is_watched ? writers_of(from.block) : 0};
  memcpy(job->saved, sim_pointer(from.translated), saved_bytes);
  sim_ledger.pageable_copies += !to.block || !from.block;
  sim_submit(lane, &(sim_work){sim_function(), run_copy, free, job});
  return CUDA_SUCCESS;
}

static CUresult check_pool(const sim_lane *lane, place end) {
  if (!end.block || !end.block->pool || sim_reaches(lane->gpu, end.block)) return CUDA_SUCCESS;
  return sim_misuse(CUDA_ERROR_INVALID_VALUE, "peer", "GPU %d uses %s without cuMemPoolSetAccess",
                    lane->gpu->ordinal, sim_block_label(end.block).text);
}

static CUresult copy_on(sim_lane *lane, uintptr_t to_address, side to_side, uintptr_t from_address,
                        side from_side, size_t bytes) {
  if (bytes == 0) return CUDA_SUCCESS;
  place to, from;
  SIM_TRY(locate(to_address, bytes, to_side, &to));
  SIM_TRY(locate(from_address, bytes, from_side, &from));
  SIM_TRY(check_pool(lane, to));
  SIM_TRY(check_pool(lane, from));
  return submit_copy(lane, to, from, bytes);
}

static CUresult copy_async(CUstream stream, uintptr_t to, side to_side, uintptr_t from,
                           side from_side, size_t bytes) {
  sim_lane *lane;
  SIM_TRY(sim_find_current_lane(stream, &lane));
  return copy_on(lane, to, to_side, from, from_side, bytes);
}

/* These return early where the driver may: once a pageable source is staged, and between GPUs. */
static CUresult copy_blocking(uintptr_t to, side to_side, uintptr_t from, side from_side,
                              size_t bytes) {
  sim_lane *lane = sim_default_lane(sim_current());
  bool waits = !sim_is_tagged(to) || (!sim_is_tagged(from) && sim_block_of(from));
  SIM_TRY(copy_on(lane, to, to_side, from, from_side, bytes));
  return waits ? sim_synchronise(lane->gpu, &lane->clock) : CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  SIM_ENTER(SIM_IN_CONTEXT, stream);
  return copy_async(stream, to, ON_DEVICE, (uintptr_t)from, ON_HOST, bytes);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_ENTER(SIM_IN_CONTEXT, stream);
  return copy_async(stream, (uintptr_t)to, ON_HOST, from, ON_DEVICE, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_ENTER(SIM_IN_CONTEXT, stream);
  return copy_async(stream, to, ON_DEVICE, from, ON_DEVICE, bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  SIM_ENTER(SIM_IN_CONTEXT, stream);
  return copy_async(stream, to, ON_EITHER, from, ON_EITHER, bytes);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  return copy_blocking(to, ON_DEVICE, (uintptr_t)from, ON_HOST, bytes);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  return copy_blocking((uintptr_t)to, ON_HOST, from, ON_DEVICE, bytes);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  return copy_blocking(to, ON_DEVICE, from, ON_DEVICE, bytes);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  return copy_blocking(to, ON_EITHER, from, ON_EITHER, bytes);
}

static CUresult locate_in(CUcontext context, uintptr_t address, size_t bytes, place *out_place) {
  sim_gpu *gpu;
  SIM_TRY(sim_find_context(context, &gpu));
  SIM_TRY(locate(address, bytes, ON_DEVICE, out_place));
  if (out_place->block->gpu == gpu) return CUDA_SUCCESS;
  return sim_misuse(CUDA_ERROR_INVALID_VALUE, "context", "%s are given with the context of GPU %d",
                    sim_block_label(out_place->block).text, gpu->ordinal);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to_address, CUcontext to_context, CUdeviceptr from_address,
                           CUcontext from_context, size_t bytes, CUstream stream) {
  SIM_ENTER(SIM_PLAIN, stream);
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  if (bytes == 0) return CUDA_SUCCESS;
  place to, from;
  SIM_TRY(locate_in(to_context, to_address, bytes, &to));
  SIM_TRY(locate_in(from_context, from_address, bytes, &from));
  return submit_copy(lane, to, from, bytes);
}

static CUresult run_fill(void *arg) {
  const fill *job = arg;
  size_t bytes = job->count * job->width;
  if (!sim_touch(job->to, bytes, SIM_WRITE)) return CUDA_ERROR_ILLEGAL_ADDRESS;
  unsigned char *to = sim_pointer(job->to);
  memcpy(to, job->pattern, job->width);
  for (size_t done = job->width; done < bytes; done *= 2) {
    memcpy(to + done, to, done < bytes - done ? done : bytes - done);
  }
  return CUDA_SUCCESS;
}

static CUresult fill_on(sim_lane *lane, CUdeviceptr address, const void *pattern, size_t width,
                        size_t count) {
  if (count == 0) return CUDA_SUCCESS;
  SIM_REQUIRE(address % width == 0 && count <= SIZE_MAX / width);
  place to;
  SIM_TRY(locate(address, count * width, ON_DEVICE, &to));
  fill *job = sim_new(sizeof *job);
  *job = (fill){.to = to.translated, .count = count, .width = width};
  memcpy(job->pattern, pattern, width);
  sim_submit(lane, &(sim_work){sim_function(), run_fill, free, job});
  return CUDA_SUCCESS;
}

/* Each width has a form for a stream, and one for the default stream that does not block. */
#define DEFINE_FILLS(name, async_name, type)                                          \
  CUresult async_name(CUdeviceptr to, type value, size_t count, CUstream stream) {    \
    SIM_ENTER(SIM_IN_CONTEXT, stream);                                                \
    sim_lane *lane;                                                                   \
    SIM_TRY(sim_find_current_lane(stream, &lane));                                    \
    return fill_on(lane, to, &value, sizeof value, count);                            \
  }                                                                                   \
  CUresult name(CUdeviceptr to, type value, size_t count) {                           \
    SIM_ENTER(SIM_IN_CONTEXT, NULL);                                                  \
    return fill_on(sim_default_lane(sim_current()), to, &value, sizeof value, count); \
  }

DEFINE_FILLS(cuMemsetD8, cuMemsetD8Async, unsigned char)
DEFINE_FILLS(cuMemsetD16, cuMemsetD16Async, unsigned short)
DEFINE_FILLS(cuMemsetD32, cuMemsetD32Async, unsigned)
