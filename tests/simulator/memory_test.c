/* The simulator's memory: addresses, bounds, lifetimes, pools and peers. */
#include "simulator/trial.h"

#define STREAM (trial_streams[0])
#define INVALID CUDA_ERROR_INVALID_VALUE

static CUresult fill(CUdeviceptr to, size_t bytes) { return cuMemsetD8Async(to, 7, bytes, STREAM); }

static __attribute__((no_sanitize("address", "thread", "undefined"), noinline)) void
poke(volatile unsigned char *byte) {
  *byte = 0;
}

TWINS(following_a_device_address, "address", "the host followed a device address",
      .crashes = true) {
  poke(EITHER(trial_pointer(trial_bytes()), trial_pinned_bytes()));
}

TWINS(a_device_address_as_the_hosts, "address", "a device address is given as the host's") {
  const void *from = EITHER(trial_pointer(trial_bytes()), trial_pinned_bytes());
  REFUSED(cuMemcpyHtoDAsync(trial_bytes(), from, 1, STREAM), INVALID);
}

TWINS(a_host_address_as_the_devices, "address", "is in no allocation") {
  char pageable;
  REFUSED(fill(EITHER((CUdeviceptr)&pageable, trial_bytes()), 1), INVALID);
}

TWINS(a_fill_past_the_end, "bounds", "512 bytes at offset 1 are outside 512 bytes of GPU 0") {
  REFUSED(fill(trial_bytes() + is_wrong, TRIAL_BYTES), INVALID);
}

TWINS(a_copy_from_before_the_start, "bounds", "1 bytes at offset -1 are outside") {
  REFUSED(cuMemcpyDtoDAsync(trial_bytes(), trial_bytes() - is_wrong, 1, STREAM), INVALID);
}

TWINS(an_overlapping_copy, "bounds", "the source and the target overlap") {
  CUdeviceptr bytes = trial_bytes();
  REFUSED(cuMemcpyDtoDAsync(bytes + EITHER(7, 8), bytes, 8, STREAM), INVALID);
}

TWINS(a_host_write_past_pinned_memory, "bounds", "something wrote just outside 512 pinned bytes") {
  unsigned char *pinned = trial_pinned_bytes();
  pinned[EITHER(TRIAL_BYTES, TRIAL_BYTES - 1)] = 0;
  MUST(cuMemFreeHost(pinned));
}

TWINS(a_misaligned_fill, "argument", "cuMemsetD32Async: it needs address % width == 0") {
  REFUSED(cuMemsetD32Async(trial_bytes() + EITHER(2, 4), 0, 1, STREAM), INVALID);
}

TWINS(use_after_free, "lifetime", "512 bytes of GPU 0 are used after they were freed") {
  CUdeviceptr bytes = trial_pool_bytes(STREAM);
  if (is_wrong) MUST(cuMemFreeAsync(bytes, STREAM));
  REFUSED(fill(bytes, 1), INVALID);
}

TWINS(a_question_after_a_free, "lifetime", "are asked about after they were freed") {
  CUdeviceptr bytes = trial_pool_bytes(STREAM);
  if (is_wrong) MUST(cuMemFreeAsync(bytes, STREAM));
  REFUSED(cuPointerGetAttribute(&(int){0}, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, bytes), INVALID);
}

TWINS(freeing_twice, "lifetime", "are freed twice") {
  CUdeviceptr bytes = trial_bytes();
  MUST(cuMemFree(bytes));
  REFUSED(cuMemFree(EITHER(bytes, trial_bytes())), INVALID);
}

TWINS(freeing_the_middle, "lifetime", "is not the start of a device allocation") {
  REFUSED(cuMemFree(trial_bytes() + is_wrong), INVALID);
}

RIGHT(memory_is_junk_when_new_and_when_reused_and_is_barely_aligned) {
  CUdeviceptr first = trial_bytes();
  REQUIRE(first % 512 == 256);
  HOLDS(trial_pointer(first), int, -1);
  MUST(fill(first, TRIAL_BYTES));
  MUST(cuStreamSynchronize(STREAM));
  MUST(cuMemFree(first));
  REQUIRE(trial_bytes() == first);
  HOLDS(trial_pointer(first), int, -1);
}

RIGHT_WITH(a_full_gpu_recovers, .options = {"--memory=1000"}) {
  CUdeviceptr bytes = trial_pool_bytes(STREAM), more;
  REQUIRE(cuMemAllocAsync(&more, TRIAL_BYTES, STREAM) == CUDA_ERROR_OUT_OF_MEMORY);
  MUST(cuMemFreeAsync(bytes, STREAM));
  MUST(cuMemAllocAsync(&more, TRIAL_BYTES, STREAM));
}

TWINS(a_pool_of_the_host, "unsupported", "only pools of a GPU are simulated") {
  CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location.type = EITHER(CU_MEM_LOCATION_TYPE_HOST_NUMA, CU_MEM_LOCATION_TYPE_DEVICE)};
  REFUSED(cuMemPoolCreate(&(CUmemoryPool){0}, &properties), CUDA_ERROR_NOT_SUPPORTED);
}

TWINS(an_unknown_pool_attribute, "unsupported", "cuMemPoolSetAttribute: attribute 8 is not") {
  CUmemoryPool pool;
  MUST(cuDeviceGetDefaultMemPool(&pool, 0));
  CUmemPool_attribute name =
      EITHER(CU_MEMPOOL_ATTR_USED_MEM_HIGH, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
  REFUSED(cuMemPoolSetAttribute(pool, name, &(uint64_t){0}), CUDA_ERROR_NOT_SUPPORTED);
}

TWINS(an_unknown_pointer_attribute, "unsupported", "cuPointerGetAttribute: attribute 7 is not") {
  CUpointer_attribute name =
      EITHER(CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
  REFUSED(cuPointerGetAttribute(&(uint64_t){0}, name, trial_bytes()), CUDA_ERROR_NOT_SUPPORTED);
}

/* Lets GPU 0 use GPU 1's pool. */
static CUresult grant(void) {
  CUmemoryPool pool;
  MUST(cuDeviceGetDefaultMemPool(&pool, 1));
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return cuMemPoolSetAccess(pool, &access, 1);
}

static CUresult enable(void) { return cuCtxEnablePeerAccess(trial_contexts[1], 0); }

static CUdeviceptr peer_bytes(bool is_of_pool) {
  trial_use_gpu(1);
  CUdeviceptr bytes = is_of_pool ? trial_pool_bytes(trial_streams[1]) : trial_bytes();
  MUST(cuMemsetD8Async(bytes, 7, TRIAL_BYTES, trial_streams[1]));
  MUST(cuCtxSynchronize());
  trial_use_gpu(0);
  return bytes;
}

TWINS(a_pool_grant_in_place_of_peer_access, "peer", "without cuCtxEnablePeerAccess") {
  MUST(EITHER(grant(), enable()));
  MUST(fill(peer_bytes(false), 1));
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TWINS(peer_access_in_place_of_a_pool_grant, "peer", "of GPU 1 without cuMemPoolSetAccess") {
  MUST(EITHER(enable(), grant()));
  MUST(fill(peer_bytes(true), 1));
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TWINS(a_copy_without_a_pool_grant, "peer", "GPU 0 uses 512 bytes of GPU 1 without") {
  MUST(EITHER(enable(), grant()));
  REFUSED(cuMemcpyDtoDAsync(trial_bytes(), peer_bytes(true), 1, STREAM), INVALID);
}

TWINS(peer_access_the_other_way, "peer", "without cuCtxEnablePeerAccess") {
  trial_use_gpu(EITHER(1, 0));
  MUST(cuCtxEnablePeerAccess(trial_contexts[EITHER(0, 1)], 0));
  MUST(fill(peer_bytes(false), 1));
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TWINS(peer_access_to_oneself, "peer", "a context is not its own peer") {
  REFUSED(cuCtxEnablePeerAccess(trial_contexts[EITHER(0, 1)], 0), CUDA_ERROR_INVALID_CONTEXT);
}

TWINS(a_grant_without_asking, "peer", "ask cuDeviceCanAccessPeer first",
      .options = {"--no-peer-access"}) {
  int can = 1;
  if (!is_wrong) MUST(cuDeviceCanAccessPeer(&can, 0, 1));
  if (can) REQUIRE(grant() == CUDA_ERROR_INVALID_DEVICE);
  REQUIRE(enable() == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
}

TWINS(a_pool_without_asking, "pool", "this GPU has no memory pools", .options = {"--no-pools"}) {
  int has = 1;
  if (!is_wrong) MUST(cuDeviceGetAttribute(&has, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0));
  if (has) REQUIRE(cuMemAllocAsync(&(CUdeviceptr){0}, 1, STREAM) == CUDA_ERROR_NOT_SUPPORTED);
}

static CUresult copy_from_peer(CUdeviceptr to, int named_gpu) {
  return cuMemcpyPeerAsync(to, trial_contexts[0], peer_bytes(false), trial_contexts[named_gpu], 1,
                           STREAM);
}

TWINS(a_peer_copy_that_names_another_context, "context", "are given with the context of GPU 2") {
  REFUSED(copy_from_peer(trial_bytes(), EITHER(2, 1)), INVALID);
}

RIGHT_WITH(a_broken_link_gives_zeros_once_it_is_used, .options = {"--broken-peer-copies"}) {
  CUdeviceptr bytes = trial_bytes();
  MUST(copy_from_peer(bytes, 1));
  HOLDS(trial_pointer(bytes), char, 7);
  MUST(enable());
  MUST(copy_from_peer(bytes, 1));
  HOLDS(trial_pointer(bytes), char, 0);
}
