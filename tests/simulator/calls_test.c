/* The simulator's rules for calls: contexts, handles, launches, injected failures and leaks. */
#include <pthread.h>

#include "simulator/trial.h"

#define STREAM (trial_streams[0])
#define NO_CONTEXT CUDA_ERROR_INVALID_CONTEXT
#define NO_HANDLE CUDA_ERROR_INVALID_HANDLE

static CUresult allocate(void) { return cuMemAlloc(&(CUdeviceptr){0}, 1); }

TWINS(a_function_that_is_not_simulated, "unsupported", "cuGraphCreate is not simulated") {
  REFUSED(EITHER(cuGraphCreate(&(CUgraph){0}, 0), allocate()), CUDA_ERROR_NOT_SUPPORTED);
}

TWINS(an_attribute_that_is_not_simulated, "unsupported", "attribute 13 is not simulated") {
  CUdevice_attribute name = EITHER(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  REFUSED(cuDeviceGetAttribute(&(int){0}, name, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TWINS(a_bad_argument, "argument", "cuMemAlloc: it needs out_address && bytes > 0") {
  REFUSED(cuMemAlloc(&(CUdeviceptr){0}, EITHER(0, 1)), CUDA_ERROR_INVALID_VALUE);
}

static void *allocate_on_new_thread(void *unused) {
  if (!is_wrong) trial_use_gpu(0);
  REFUSED(allocate(), NO_CONTEXT);
  return unused;
}

TWINS(a_thread_with_no_context, "context", "cuMemAlloc: no context is current") {
  pthread_t thread;
  MUST(pthread_create(&thread, NULL, allocate_on_new_thread, NULL));
  MUST(pthread_join(thread, NULL));
}

TWINS(a_stream_of_another_gpu, "context", "the stream is of GPU 1, but the current context is of") {
  REFUSED(cuMemsetD8Async(trial_bytes(), 0, 1, trial_streams[is_wrong]), NO_CONTEXT);
}

TWINS(an_event_of_another_gpu, "context", "the event is of GPU 0, but the stream is of GPU 1") {
  REFUSED(cuEventRecord(trial_event(), trial_streams[is_wrong]), NO_HANDLE);
}

/* Leaves GPU 1's context retained only in the right twin. */
static void release_second_gpu(void) {
  if (!is_wrong) MUST(cuDevicePrimaryCtxRetain(&trial_contexts[1], 1));
  MUST(cuStreamDestroy(trial_streams[1]));
  MUST(cuDevicePrimaryCtxRelease(1));
}

TWINS(entering_a_released_context, "context", "cuCtxPushCurrent: the context has been released") {
  release_second_gpu();
  REFUSED(cuCtxPushCurrent(trial_contexts[1]), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

TWINS(staying_in_a_released_context, "context", "the current context has been released") {
  trial_use_gpu(1);
  release_second_gpu();
  REFUSED(allocate(), NO_CONTEXT);
}

TWINS(releasing_a_context_twice, "context", "the context is not retained") {
  release_second_gpu();
  REFUSED(cuDevicePrimaryCtxRelease(1), NO_CONTEXT);
}

TWINS(a_pop_without_a_push, "context", "cuCtxPopCurrent: no context is current") {
  if (!is_wrong) MUST(cuCtxPushCurrent(trial_contexts[1]));
  MUST(cuCtxPopCurrent(NULL));
  REFUSED(cuCtxPopCurrent(NULL), NO_CONTEXT);
}

TWINS(pushes_without_pops, "context", "64 contexts are pushed and not popped") {
  for (int depth = 1; depth < 64; depth++) MUST(cuCtxPushCurrent(trial_contexts[1]));
  if (!is_wrong) MUST(cuCtxPopCurrent(NULL));
  REFUSED(cuCtxPushCurrent(trial_contexts[1]), CUDA_ERROR_OUT_OF_MEMORY);
}

TWINS(the_default_stream, "stream", "the default stream is used") {
  MUST(cuMemsetD8Async(trial_bytes(), 0, 1, EITHER(NULL, STREAM)));
}

TWINS(a_destroyed_stream, "handle", "the stream was destroyed, or never made") {
  CUstream successor;
  MUST(cuStreamDestroy(STREAM));
  MUST(cuStreamCreate(&successor, CU_STREAM_NON_BLOCKING));
  REFUSED(cuStreamQuery(EITHER(STREAM, successor)), NO_HANDLE);
}

TWINS(a_stream_as_an_event, "handle", "the event was destroyed, or never made") {
  REFUSED(cuEventQuery(EITHER((CUevent)STREAM, trial_event())), NO_HANDLE);
}

typedef struct shape {
  unsigned grid[3], block[3], shared_bytes;
} shape;

static CUresult launch(CUfunction function, shape size) {
  return cuLaunchKernel(function, size.grid[0], size.grid[1], size.grid[2], size.block[0],
                        size.block[1], size.block[2], size.shared_bytes, STREAM, NULL, NULL);
}

static const shape one_thread = {{1, 1, 1}, {1, 1, 1}, 0};

TWINS(a_function_of_another_gpu, "context", "the function is of GPU 1") {
  trial_use_gpu(is_wrong);
  CUfunction function = trial_kernel("nothing");
  trial_use_gpu(0);
  REFUSED(launch(function, one_thread), NO_CONTEXT);
}

TWINS(a_function_of_an_unloaded_module, "handle", "the function was destroyed") {
  CUmodule module = trial_module();
  CUfunction function;
  MUST(cuModuleGetFunction(&function, module, "nothing"));
  if (is_wrong) MUST(cuModuleUnload(module));
  REFUSED(launch(function, one_thread), NO_HANDLE);
}

TWINS(a_module_of_another_gpu, "context", "the module is of GPU 0") {
  CUmodule module = trial_module();
  trial_use_gpu(is_wrong);
  REFUSED(cuModuleUnload(module), NO_CONTEXT);
}

TWINS(launching_an_enumerated_function, "unsupported", "launching an enumerated function") {
  CUfunction function = trial_kernel("nothing");
  if (is_wrong) MUST(cuModuleEnumerateFunctions(&function, 1, trial_module()));
  REFUSED(launch(function, one_thread), CUDA_ERROR_NOT_SUPPORTED);
}

TWINS(packed_arguments, "unsupported", "`extra` is not simulated") {
  void *extra[] = {NULL};
  REFUSED(cuLaunchKernel(trial_kernel("nothing"), 1, 1, 1, 1, 1, 1, 0, STREAM, NULL,
                         EITHER(extra, NULL)),
          CUDA_ERROR_NOT_SUPPORTED);
}

TWINS(a_missing_library_of_kernels, "options", "cannot load kernels: ./absent.so") {
  if (is_wrong) setenv("PARDEV_SIM_KERNELS", "./absent.so:" TRIAL_KERNELS, 1);
  MUST(launch(trial_kernel("nothing"), one_thread));
}

#define SHAPE(name, text, ...)                                                                \
  TWINS(name, "launch", "nothing cannot have " text) {                                        \
    REFUSED(launch(trial_kernel("nothing"), (shape){__VA_ARGS__}), CUDA_ERROR_INVALID_VALUE); \
  }

SHAPE(an_empty_grid, "a grid of 0 x 1 x 1", {!is_wrong, 1, 1}, {1, 1, 1}, 0)
SHAPE(a_tall_grid, "a grid of 1 x 65536 x 1", {1, 65535 + is_wrong, 1}, {1, 1, 1}, 0)
SHAPE(a_deep_grid, "a grid of 1 x 1 x 65536", {1, 1, 65535 + is_wrong}, {1, 1, 1}, 0)
SHAPE(a_large_block, "a block of 32 x 33 x 1", {1, 1, 1}, {32, 32 + is_wrong, 1}, 0)
SHAPE(a_deep_block, "a block of 1 x 1 x 65", {1, 1, 1}, {1, 1, 64 + is_wrong}, 0)
SHAPE(much_shared_memory, "49153 shared bytes", {1, 1, 1}, {1, 1, 1}, 49152 + is_wrong)

RIGHT(arguments_are_copied_at_the_launch) {
  int *word = ON_GPU(int, 0), value = 7;
  MUST(cuLaunchKernel(trial_kernel("store"), 1, 1, 1, 1, 1, 1, 0, STREAM, (void *[]){&word, &value},
                      NULL));
  value++;
  HOLDS(word, int, value - 1);
}

RIGHT_WITH(only_the_nth_call_fails, .options = {"--fail-at=cuMemAlloc:2"}) {
  MUST(allocate());
  REQUIRE(allocate() == CUDA_ERROR_OUT_OF_MEMORY);
  MUST(allocate());
}

RIGHT_WITH(a_sticky_failure_ends_one_gpu, .options = {"--fail-at=cuMemAlloc:1", "--sticky"}) {
  REQUIRE(allocate() == CUDA_ERROR_ILLEGAL_ADDRESS);
  REQUIRE(cuStreamQuery(STREAM) == CUDA_ERROR_ILLEGAL_ADDRESS);
  trial_use_gpu(1);
  MUST(allocate());
}

/* `make` is a call that sets `it`, which the right twin releases. */
#define LEAK(name, text, type, make, release) \
  TWINS(name, "leak", text) {                 \
    type it;                                  \
    MUST(make);                               \
    if (!is_wrong) MUST(release);             \
    trial_exit();                             \
  }

static const CUmemPoolProps pool_properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
#define BELONGING "the context of GPU 0 ends with 1 of its"

LEAK(leaked_memory, BELONGING, CUdeviceptr, cuMemAlloc(&it, 1), cuMemFree(it))
LEAK(leaked_pinned_memory, BELONGING, void *, cuMemAllocHost(&it, 1), cuMemFreeHost(it))
LEAK(a_leaked_event, BELONGING, CUevent, cuEventCreate(&it, 0), cuEventDestroy(it))
LEAK(a_leaked_stream, BELONGING, CUstream, cuStreamCreate(&it, 0), cuStreamDestroy(it))
LEAK(a_leaked_module, BELONGING, CUmodule, cuModuleLoadData(&it, TRIAL_IMAGE), cuModuleUnload(it))
LEAK(a_leaked_context, "retained context: 1 left at exit", CUcontext,
     cuDevicePrimaryCtxRetain(&it, 0), cuDevicePrimaryCtxRelease(0))
LEAK(a_leaked_pool, "pool: 1 left at exit", CUmemoryPool, cuMemPoolCreate(&it, &pool_properties),
     cuMemPoolDestroy(it))
LEAK(leaked_pool_memory, "pool allocation: 1 left at exit", CUdeviceptr,
     cuMemAllocAsync(&it, 1, STREAM), cuMemFreeAsync(it, STREAM))
