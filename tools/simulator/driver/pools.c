/* Stream-ordered memory. A pool holds nothing back: a block counts against its GPU from the call
 * that allocates it until its free has run. */
#include "access.h"
#include "call.h"
#include "memory.h"
#include "streams.h"

static CUresult find_location(const CUmemLocation *location, sim_gpu **out_gpu) {
  if (location->type == CU_MEM_LOCATION_TYPE_DEVICE) return sim_find_device(location->id, out_gpu);
  sim_misuse(CUDA_ERROR_NOT_SUPPORTED, "unsupported", "only pools of a GPU are simulated");
  return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult check_support(void) {
  if (sim_options.has_pools) return CUDA_SUCCESS;
  return sim_misuse(CUDA_ERROR_NOT_SUPPORTED, "pool", "this GPU has no memory pools");
}

static sim_pool *new_pool(sim_gpu *gpu) {
  sim_pool *pool = sim_new(sizeof *pool);
  sim_open_handle(&pool->object, SIM_POOL, gpu);
  pool->refs = 1;
  pool->adds_waits = true;
  return pool;
}

static sim_pool *default_pool(sim_gpu *gpu) {
  if (!gpu->default_pool) gpu->default_pool = new_pool(gpu);
  return gpu->default_pool;
}

CUresult cuMemPoolCreate(CUmemoryPool *out_pool, const CUmemPoolProps *properties) {
  SIM_ENTER(SIM_ALLOCATES, NULL);
  SIM_TRY(check_support());
  SIM_REQUIRE(out_pool && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
  sim_gpu *gpu;
  SIM_TRY(find_location(&properties->location, &gpu));
  *out_pool = new_pool(gpu)->object.handle;
  sim_count_object("pool", 1);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *out_pool, CUdevice device) {
  SIM_ENTER(SIM_PLAIN, NULL);
  SIM_TRY(check_support());
  SIM_REQUIRE(out_pool);
  sim_gpu *gpu;
  SIM_TRY(sim_find_device(device, &gpu));
  *out_pool = default_pool(gpu)->object.handle;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  SIM_ENTER(SIM_RELEASES, handle);
  sim_pool *pool = sim_find(handle, SIM_POOL);
  if (!pool) return CUDA_ERROR_INVALID_VALUE;
  SIM_REQUIRE(pool != pool->object.gpu->default_pool);
  sim_count_object("pool", -1);
  sim_close_handle(&pool->object);
  sim_pool_release(pool);
  return call.failure;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
  SIM_ENTER(SIM_PLAIN, handle);
  sim_pool *pool = sim_find(handle, SIM_POOL);
  if (!pool) return CUDA_ERROR_INVALID_VALUE;
  SIM_REQUIRE(value);
  switch (attribute) {
  case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
    pool->adds_waits = *(const int *)value;
    return CUDA_SUCCESS;
  case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
  case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
  case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return CUDA_SUCCESS;
  default:
    return sim_misuse(CUDA_ERROR_NOT_SUPPORTED, "unsupported", "attribute %d is not simulated",
                      (int)attribute);
  }
}

static CUresult grant(sim_pool *pool, const CUmemAccessDesc *access) {
  sim_gpu *gpu, *owner = pool->object.gpu;
  SIM_TRY(find_location(&access->location, &gpu));
  if (access->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE && gpu != owner) {
    pool->grants &= ~sim_bit(gpu);
    return CUDA_SUCCESS;
  }
  SIM_REQUIRE(access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  if (gpu != owner && !sim_options.has_peer_access) {
    return sim_misuse(CUDA_ERROR_INVALID_DEVICE, "peer",
                      "GPU %d cannot reach GPU %d; ask cuDeviceCanAccessPeer first", gpu->ordinal,
                      owner->ordinal);
  }
  pool->grants |= sim_bit(gpu);
  sim_link(gpu, owner);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc *accesses, size_t count) {
  SIM_ENTER(SIM_PLAIN, handle);
  sim_pool *pool = sim_find(handle, SIM_POOL);
  if (!pool) return CUDA_ERROR_INVALID_VALUE;
  SIM_REQUIRE(accesses);
  for (size_t i = 0; i < count; i++) SIM_TRY(grant(pool, &accesses[i]));
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t kept_bytes) {
  SIM_ENTER(SIM_PLAIN, handle);
  (void)kept_bytes;
  return sim_find(handle, SIM_POOL) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Runs the queued frees whose memory a real pool would hand to this lane. */
static void reclaim(const sim_pool *pool, sim_lane *lane) {
  sim_clock frees = {0};
  const sim_clock *known = sim_lane_clock(lane);
  for (size_t i = 0; i < sim_block_count; i++) {
    const sim_block *block = sim_blocks[i];
    if (block->pool != pool || block->state != SIM_FREE_QUEUED) continue;
    if (!pool->adds_waits && !sim_clock_covers(known, block->freed)) continue;
    if (!sim_clock_covers(&frees, block->freed)) sim_clock_set(&frees, block->freed);
  }
  sim_advance_to(&frees);
  sim_clock_clear(&frees);
}

static CUresult allocate(sim_pool *pool, sim_lane *lane, size_t bytes, CUdeviceptr *out_address) {
  SIM_REQUIRE(out_address);
  *out_address = 0;
  if (bytes == 0) return CUDA_SUCCESS;
  sim_block *block = sim_allocate(SIM_DEVICE_MEMORY, pool->object.gpu, pool, bytes);
  if (!block) {
    reclaim(pool, lane);
    block = sim_allocate(SIM_DEVICE_MEMORY, pool->object.gpu, pool, bytes);
  }
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  block->allocated = sim_push(lane, &(sim_work){.name = sim_function()})->position;
  *out_address = sim_block_address(block);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out_address, size_t bytes, CUmemoryPool handle,
                                 CUstream stream) {
  SIM_ENTER(SIM_ALLOCATES, stream);
  sim_pool *pool = sim_find(handle, SIM_POOL);
  if (!pool) return CUDA_ERROR_INVALID_VALUE;
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  return allocate(pool, lane, bytes, out_address);
}

CUresult cuMemAllocAsync(CUdeviceptr *out_address, size_t bytes, CUstream stream) {
  SIM_ENTER(SIM_ALLOCATES, stream);
  SIM_TRY(check_support());
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  return allocate(default_pool(lane->gpu), lane, bytes, out_address);
}

static CUresult check_free(void *block) {
  sim_check_free(block, &sim_running->clock, sim_running->work.name);
  return CUDA_SUCCESS;
}

static void finish_free(void *block) { sim_block_free(block); }

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  SIM_ENTER(SIM_RELEASES, stream);
  SIM_TRY(check_support());
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  if (address == 0) return call.failure;
  sim_block *block = sim_take_back(address, SIM_DEVICE_MEMORY);
  if (!block) return CUDA_ERROR_INVALID_VALUE;
  block->freed = (sim_position){lane->index, lane->queued + 1};
  sim_submit(lane, &(sim_work){sim_function(), check_free, finish_free, block});
  return call.failure;
}
