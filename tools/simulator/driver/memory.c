#include "memory.h"

#include "access.h"
#include "call.h"
#include "ledger.h"
#include "waits.h"

static void count(const sim_block *block, int change) {
  if (block->pool) {
    sim_count_object("pool allocation", change);
  } else {
    bool is_pinned = block->memory == SIM_PINNED_MEMORY;
    sim_count_belonging(block->gpu, is_pinned ? "pinned allocation" : "device allocation", change);
  }
}

sim_block *sim_allocate(sim_memory memory, sim_gpu *gpu, sim_pool *pool, size_t bytes) {
  sim_block *block = sim_block_new(memory, gpu, pool, bytes);
  if (!block) return NULL;
  count(block, 1);
  ++*(memory == SIM_PINNED_MEMORY ? &sim_ledger.pinned_allocations
                                  : &sim_ledger.device_allocations);
  return block;
}

sim_block *sim_take_back(uintptr_t address, sim_memory memory) {
  sim_block *block = sim_block_of(address);
  if (!block || block->memory != memory || sim_block_address(block) != address) {
    sim_misuse(CUDA_ERROR_INVALID_VALUE, "lifetime", "%p is not the start of a %s allocation",
               sim_pointer(address), memory == SIM_PINNED_MEMORY ? "pinned" : "device");
    return NULL;
  }
  if (block->state != SIM_LIVE) {
    sim_misuse(CUDA_ERROR_INVALID_VALUE, "lifetime", "%s are freed twice",
               sim_block_label(block).text);
    return NULL;
  }
  block->state = SIM_FREE_QUEUED;
  count(block, -1);
  return block;
}

/* The driver may wait here but does not promise to, so the host must have waited already. A program
 * that has met an injected failure may have been unable to. */
static CUresult free_now(uintptr_t address, sim_memory memory) {
  if (address == 0) return CUDA_SUCCESS;
  sim_block *block = sim_take_back(address, memory);
  if (!block) return CUDA_ERROR_INVALID_VALUE;
  if (memory == SIM_PINNED_MEMORY) {
    sim_stall(UINT64_MAX);
  } else if (!block->pool) {
    sim_stall_near(block->gpu);
  }
  if (!sim_ledger.injected) sim_check_free(block, &sim_host_clock, sim_function());
  sim_block_free(block);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out_address, size_t bytes) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  SIM_REQUIRE(out_address && bytes > 0);
  const sim_block *block = sim_allocate(SIM_DEVICE_MEMORY, sim_current(), NULL, bytes);
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  *out_address = sim_block_address(block);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_RELEASES, NULL);
  SIM_TRY(free_now(address, SIM_DEVICE_MEMORY));
  return call.failure;
}

/* With unified addressing all pinned memory is portable and mapped, whatever the flags. */
static CUresult pin(void **out_data, size_t bytes) {
  SIM_REQUIRE(out_data && bytes > 0);
  sim_stall_near(sim_current());
  const sim_block *block = sim_allocate(SIM_PINNED_MEMORY, sim_current(), NULL, bytes);
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  *out_data = sim_pointer(block->first);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out_data, size_t bytes, unsigned flags) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  SIM_REQUIRE(flags <= (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                        CU_MEMHOSTALLOC_WRITECOMBINED));
  return pin(out_data, bytes);
}

CUresult cuMemAllocHost(void **out_data, size_t bytes) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  return pin(out_data, bytes);
}

CUresult cuMemFreeHost(void *data) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_RELEASES, NULL);
  SIM_TRY(free_now((uintptr_t)data, SIM_PINNED_MEMORY));
  return call.failure;
}

CUresult cuMemGetInfo(size_t *out_free, size_t *out_total) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  if (out_free) *out_free = sim_options.memory_bytes - sim_current()->used_bytes;
  if (out_total) *out_total = sim_options.memory_bytes;
  return CUDA_SUCCESS;
}
