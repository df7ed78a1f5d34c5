/* What the simulator assumes of the driver, and the back end relies on. It runs unchanged on both,
 * so a failure on real GPUs means that the simulator is unfaithful there.
 *
 * It has a main of its own, since a real driver's threads outlive each test. */
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/alarm.h"
#include "cuda/driver.h"
#include "support/harness.h"

#define MORE_FUNCTIONS(X) X(cuCtxGetCurrent) X(cuLaunchHostFunc)
static struct { MORE_FUNCTIONS(PDVI_FUNCTION_POINTER) } more;

#define GIVES(result, function, ...) assert_int_equal(pdvi_driver.function(__VA_ARGS__), result)
#define MUST(...) GIVES(CUDA_SUCCESS, __VA_ARGS__)

enum { BYTES = 256, LONGEST_HOLD_NAPS = 10000 };

/* A GPU as the back end sets it up. */
typedef struct bench {
  CUcontext context;
  CUstream first, second;
  CUevent event;
  CUmemoryPool pool;
  CUdeviceptr plain, pooled;
  unsigned char *pinned;
} bench;

static bench own, peer;
static int gpu_count;
static atomic_bool is_held, was_overdue;

static void open_bench(bench *b, int ordinal) {
  MUST(cuDevicePrimaryCtxRetain, &b->context, ordinal);
  MUST(cuCtxPushCurrent, b->context);
  MUST(cuStreamCreate, &b->first, CU_STREAM_NON_BLOCKING);
  MUST(cuStreamCreate, &b->second, CU_STREAM_NON_BLOCKING);
  MUST(cuEventCreate, &b->event, CU_EVENT_DISABLE_TIMING);
  MUST(cuMemPoolCreate, &b->pool,
       &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}});
  MUST(cuMemPoolSetAttribute, b->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX});
  MUST(cuMemPoolSetAttribute, b->pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
       &(int){0});
  MUST(cuMemAlloc, &b->plain, BYTES);
  MUST(cuMemAllocFromPoolAsync, &b->pooled, BYTES, b->pool, b->first);
  MUST(cuMemHostAlloc, (void **)&b->pinned, BYTES,
       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  /* These also make the driver load its own kernels, which it may wait for. */
  MUST(cuMemsetD8Async, b->plain, 0, BYTES, b->first);
  MUST(cuMemcpyDtoDAsync, b->pooled, b->plain, BYTES, b->first);
  MUST(cuMemcpyDtoHAsync, b->pinned, b->pooled, BYTES, b->first);
  MUST(cuStreamSynchronize, b->first);
}

static void close_bench(bench *b, int ordinal) {
  MUST(cuStreamSynchronize, b->first);
  MUST(cuStreamSynchronize, b->second);
  MUST(cuMemFreeAsync, b->pooled, b->first);
  MUST(cuStreamSynchronize, b->first);
  MUST(cuMemFreeHost, b->pinned);
  MUST(cuMemFree, b->plain);
  MUST(cuMemPoolDestroy, b->pool);
  MUST(cuEventDestroy, b->event);
  MUST(cuStreamDestroy, b->first);
  MUST(cuStreamDestroy, b->second);
  MUST(cuCtxPopCurrent, &(CUcontext){NULL});
  MUST(cuDevicePrimaryCtxRelease, ordinal);
}

static void wait_to_be_let_go(void *arg UNUSED) {
  for (int i = 0; i < LONGEST_HOLD_NAPS && is_held; i++) nap(1e-3);
  was_overdue = is_held;
}

/* Keeps the first stream from going on, as a long kernel would. */
static void hold(void) {
  is_held = true;
  assert_int_equal(more.cuLaunchHostFunc(own.first, wait_to_be_let_go, NULL), CUDA_SUCCESS);
}

static void let_go(void) {
  is_held = false;
  MUST(cuStreamSynchronize, own.first);
  if (was_overdue) fail_msg("a call waited for a stream that it should not have");
}

static unsigned char first_byte(CUdeviceptr address, CUstream stream) {
  unsigned char byte = 0;
  MUST(cuMemcpyDtoHAsync, &byte, address, 1, stream);
  MUST(cuStreamSynchronize, stream);
  return byte;
}

static pdv_error *retain_on_new_thread(void *out_contexts) {
  CUcontext *contexts = out_contexts;
  if (pdvi_driver.cuDevicePrimaryCtxRetain(&contexts[0], 0) != CUDA_SUCCESS) return NULL;
  more.cuCtxGetCurrent(&contexts[1]);
  pdvi_driver.cuDevicePrimaryCtxRelease(0);
  return NULL;
}

static void the_primary_context_is_shared_and_retaining_it_does_not_enter_it(void **state UNUSED) {
  CUcontext retained_and_current[] = {NULL, own.context};
  EXPECT_OK(join_thread(start_thread(retain_on_new_thread, retained_and_current)));
  assert_ptr_equal(retained_and_current[0], own.context);
  assert_null(retained_and_current[1]);
}

static void an_event_that_was_never_recorded_has_passed(void **state UNUSED) {
  MUST(cuEventQuery, own.event);
}

static void queueing_does_not_wait_and_pinned_memory_is_used_in_stream_order(void **state UNUSED) {
  hold();
  MUST(cuMemsetD8Async, own.plain, 7, BYTES, own.first);
  MUST(cuMemcpyDtoHAsync, own.pinned, own.plain, BYTES, own.first);
  MUST(cuMemcpyHtoDAsync, own.pooled, own.pinned, BYTES, own.first);
  MUST(cuEventRecord, own.event, own.first);
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery, own.event);
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, own.first);
  assert_int_equal(own.pinned[0], 0);
  let_go();
  MUST(cuEventQuery, own.event);
  assert_int_equal(first_byte(own.pooled, own.first), 7);
}

static void polling_is_enough_to_finish_work(void **state UNUSED) {
  MUST(cuMemsetD8Async, own.plain, 7, BYTES, own.first);
  MUST(cuMemcpyDtoHAsync, own.pinned, own.plain, BYTES, own.first);
  MUST(cuEventRecord, own.event, own.first);
  AWAIT(pdvi_driver.cuEventQuery(own.event) != CUDA_ERROR_NOT_READY);
  assert_int_equal(own.pinned[BYTES - 1], 7);
}

static void a_wait_keeps_its_record_when_the_event_is_reused(void **state UNUSED) {
  CUstream idle;
  MUST(cuStreamCreate, &idle, CU_STREAM_NON_BLOCKING);
  hold();
  MUST(cuMemsetD8Async, own.plain, 7, BYTES, own.first);
  MUST(cuEventRecord, own.event, own.first);
  MUST(cuStreamWaitEvent, own.second, own.event, 0);
  MUST(cuMemcpyDtoHAsync, own.pinned, own.plain, BYTES, own.second);
  MUST(cuEventRecord, own.event, idle);
  MUST(cuStreamSynchronize, idle);
  MUST(cuEventQuery, own.event);
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, own.second);
  let_go();
  MUST(cuStreamSynchronize, own.second);
  assert_int_equal(own.pinned[0], 7);
  MUST(cuStreamDestroy, idle);
}

static void a_pageable_source_may_change_once_the_call_returns(void **state UNUSED) {
  unsigned char *source = test_malloc(1);
  *source = 7;
  MUST(cuMemcpyHtoDAsync, own.plain, source, 1, own.first);
  *source = 8;
  assert_int_equal(first_byte(own.plain, own.first), 7);
  test_free(source);
}

static void a_pool_neither_reuses_nor_waits_for_another_streams_free(void **state UNUSED) {
  CUdeviceptr freed = own.pooled;
  hold();
  MUST(cuMemFreeAsync, freed, own.first);
  MUST(cuMemAllocFromPoolAsync, &own.pooled, BYTES, own.pool, own.second);
  MUST(cuMemsetD8Async, own.pooled, 7, BYTES, own.second);
  MUST(cuStreamSynchronize, own.second);
  let_go();
  assert_int_not_equal(own.pooled, freed);
}

static void allocations_are_aligned_to_256_bytes(void **state UNUSED) {
  CUdeviceptr small[2];
  for (int i = 0; i < 2; i++) MUST(cuMemAllocFromPoolAsync, &small[i], 1, own.pool, own.first);
  for (int i = 0; i < 2; i++) MUST(cuMemFreeAsync, small[i], own.first);
  assert_int_equal((small[0] | small[1] | own.plain | pdvi_address(own.pinned)) % 256, 0);
}

static void running_out_of_memory_does_no_harm(void **state UNUSED) {
  size_t total;
  CUdeviceptr address;
  MUST(cuDeviceTotalMem, &total, 0);
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc, &address, 2 * total);
  GIVES(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocFromPoolAsync, &address, 2 * total, own.pool,
        own.first);
  MUST(cuMemPoolTrimTo, own.pool, 0);
  MUST(cuMemsetD8Async, own.pooled, 7, BYTES, own.first);
  assert_int_equal(first_byte(own.pooled, own.first), 7);
}

static void expect_pointer(CUdeviceptr address, unsigned expected_type) {
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0;
  int ordinal = -1;
  MUST(cuPointerGetAttributes, COUNT_OF(names), names, (void *[]){&type, &ordinal}, address);
  assert_int_equal(type, expected_type);
  if (type == CU_MEMORYTYPE_DEVICE) assert_int_equal(ordinal, 0);
}

static void any_pointer_may_be_asked_about(void **state UNUSED) {
  expect_pointer(own.plain + 1, CU_MEMORYTYPE_DEVICE);
  expect_pointer(own.pooled + 1, CU_MEMORYTYPE_DEVICE);
  expect_pointer(pdvi_address(own.pinned), CU_MEMORYTYPE_HOST);
  expect_pointer(pdvi_address(&own), 0);
}

static void expect_owner(CUdeviceptr address, CUcontext expected_context,
                         CUmemoryPool expected_pool) {
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  CUcontext context = NULL;
  CUmemoryPool pool = NULL;
  MUST(cuPointerGetAttributes, COUNT_OF(names), names, (void *[]){&context, &pool}, address);
  assert_ptr_equal(pool, expected_pool);
  if (!pool) assert_ptr_equal(context, expected_context);
}

static void a_pointer_names_its_pool_or_its_context(void **state UNUSED) {
  expect_owner(own.plain + 1, own.context, NULL);
  expect_owner(own.pooled + 1, NULL, own.pool);
}

static void a_modules_kernels_can_be_listed_and_loaded(void **state UNUSED) {
  CUmodule module;
  CUfunction function;
  unsigned count = 0;
  MUST(cuModuleLoadData, &module, pdvi_alarm_image);
  MUST(cuModuleGetFunctionCount, &count, module);
  assert_true(count > 0);
  MUST(cuModuleEnumerateFunctions, &function, 1, module);
  MUST(cuFuncLoad, function);
  GIVES(CUDA_ERROR_NOT_FOUND, cuModuleGetFunction, &function, module, "absent");
  MUST(cuModuleUnload, module);
}

/* The simulator runs the kernel of this name in kernel_trials.cu. */
static const char store_image[] =
    ".version 7.0\n .target sm_75\n .address_size 64\n"
    ".visible .entry store(.param .u64 word, .param .u32 value) {\n"
    "  .reg .u64 to; .reg .u32 bits;\n"
    "  ld.param.u64 to, [word]; ld.param.u32 bits, [value]; st.u32 [to], bits; ret;\n"
    "}\n";

static void a_loaded_kernel_is_queued_with_copies_of_its_arguments(void **state UNUSED) {
  CUmodule module;
  CUfunction store;
  MUST(cuModuleLoadData, &module, store_image);
  MUST(cuModuleGetFunction, &store, module, "store");
  MUST(cuFuncLoad, store);
  hold();
  unsigned value = 7;
  /* A kernel reaches pinned memory at the host's address. */
  MUST(cuLaunchKernel, store, 1, 1, 1, 1, 1, 1, 0, own.first, (void *[]){&own.pinned, &value},
       NULL);
  value++;
  let_go();
  assert_int_equal(own.pinned[0], value - 1);
  MUST(cuModuleUnload, module);
}

static void a_forked_child_has_no_driver(void **state UNUSED) {
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) _exit(pdvi_driver.cuInit(0) != CUDA_ERROR_NOT_INITIALIZED);
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static void need_peer(void) {
  if (gpu_count < 2) skip();
}

static void events_and_pinned_memory_serve_any_gpu(void **state UNUSED) {
  need_peer();
  hold();
  MUST(cuMemsetD8Async, own.plain, 7, BYTES, own.first);
  MUST(cuMemcpyDtoHAsync, own.pinned, own.plain, BYTES, own.first);
  MUST(cuEventRecord, own.event, own.first);
  MUST(cuCtxPushCurrent, peer.context);
  MUST(cuStreamWaitEvent, peer.first, own.event, 0);
  MUST(cuMemcpyHtoDAsync, peer.pooled, own.pinned, BYTES, peer.first);
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, peer.first);
  is_held = false;
  assert_int_equal(first_byte(peer.pooled, peer.first), 7);
  MUST(cuCtxPopCurrent, &(CUcontext){NULL});
  let_go();
}

static void a_peers_pool_can_be_copied_to_once_it_is_granted(void **state UNUSED) {
  need_peer();
  int can = 0;
  MUST(cuDeviceCanAccessPeer, &can, 0, 1);
  if (!can) skip();
  MUST(cuCtxEnablePeerAccess, peer.context, 0);
  GIVES(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, cuCtxEnablePeerAccess, peer.context, 0);
  MUST(cuMemPoolSetAccess, peer.pool,
       &(CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
  MUST(cuMemsetD8Async, own.pooled, 7, BYTES, own.first);
  MUST(cuMemcpyPeerAsync, peer.pooled, peer.context, own.pooled, own.context, BYTES, own.first);
  assert_int_equal(first_byte(peer.pooled, own.first), 7);
}

static int open_driver(void **state UNUSED) {
  setenv("PARDEV_SIM_KERNELS", "build/tests/simulator/kernel_trials.so", 1);
  EXPECT_OK(pdvi_driver_open());
  EXPECT_OK(
      pdvi_library_load("the driver", "libcuda.so.1", MORE_FUNCTIONS(PDVI_FUNCTION_NAME), &more));
  MUST(cuDeviceGetCount, &gpu_count);
  return 0;
}

static int set_up(void **state UNUSED) {
  was_overdue = false;
  if (gpu_count > 1) open_bench(&peer, 1);
  open_bench(&own, 0);
  return 0;
}

static int tear_down(void **state UNUSED) {
  is_held = false;
  close_bench(&own, 0);
  if (gpu_count > 1) close_bench(&peer, 1);
  return 0;
}

#define FACT(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
  const struct CMUnitTest facts[] = {
      FACT(the_primary_context_is_shared_and_retaining_it_does_not_enter_it),
      FACT(an_event_that_was_never_recorded_has_passed),
      FACT(queueing_does_not_wait_and_pinned_memory_is_used_in_stream_order),
      FACT(polling_is_enough_to_finish_work),
      FACT(a_wait_keeps_its_record_when_the_event_is_reused),
      FACT(a_pageable_source_may_change_once_the_call_returns),
      FACT(a_pool_neither_reuses_nor_waits_for_another_streams_free),
      FACT(allocations_are_aligned_to_256_bytes),
      FACT(running_out_of_memory_does_no_harm),
      FACT(any_pointer_may_be_asked_about),
      FACT(a_pointer_names_its_pool_or_its_context),
      FACT(a_modules_kernels_can_be_listed_and_loaded),
      FACT(a_loaded_kernel_is_queued_with_copies_of_its_arguments),
      FACT(a_forked_child_has_no_driver),
      FACT(events_and_pinned_memory_serve_any_gpu),
      FACT(a_peers_pool_can_be_copied_to_once_it_is_granted),
  };
  return cmocka_run_group_tests(facts, open_driver, NULL) != 0;
}
