/* What must still hold when the driver refuses one chosen call. As in memory_test.c, a missing wait
 * is a finding on the simulator. */
#include "cuda/device.h"
#include "cuda/event.h"
#include "cuda/gpus.h"
#include "cuda/machine.h"
#include "cuda/stream.h"

static struct pdvi_driver real;
static int pushes_until_refusal;
static const pdvi_gpu *lost;

static pdvi_gpu *physical(int id) {
  return ((pdvi_gpu_device *)pdv_device_state(gpu(id), &pdvi_gpu_table))->gpu;
}

static CUresult refuse_wait(CUstream stream UNUSED, CUevent event UNUSED, unsigned flags UNUSED) {
  return CUDA_ERROR_UNKNOWN;
}

static CUresult refuse_one_push(CUcontext context) {
  return --pushes_until_refusal ? real.cuCtxPushCurrent(context) : CUDA_ERROR_UNKNOWN;
}

static CUresult query_unless_lost(CUstream stream) {
  bool is_lost = stream == lost->relay || stream == lost->releases;
  return is_lost ? CUDA_ERROR_ILLEGAL_ADDRESS : real.cuStreamQuery(stream);
}

TEST(memory_outlasts_its_reader_though_the_free_cannot_be_made_to_wait) {
  open_context_with((pdv_context_options){.gpu_count = 2, .memory_cache_bytes = 1});
  pdv_scope *s = sync_scope_on(gpu(0));
  pdv_tensor *x = pdv_full(s, PDV_FLOAT32, 1, &(int64_t){1 << 14}, 1);
  pdv_scope *other = sync_scope_on(gpu(1));
  pdv_copy(other, x, gpu(1));
  real = pdvi_driver;
  pdvi_driver.cuStreamWaitEvent = refuse_wait;
  pdv_scope_drop(s, x);
  pdvi_driver = real;
  EXPECT_FAILS(s, long_vector(s, 1), PDV_INTERNAL, "cuStreamWaitEvent failed");
}

static void fill(const pdvi_stream *stream, void *byte) {
  EXPECT_OK(PDVI_CUDA(stream->gpu, cuMemsetD8Async, pdvi_address(byte), 1, 1, stream->handle));
}

TEST(streams_are_in_order_though_a_context_cannot_be_entered) {
  open_gpus(1);
  pdvi_gpu *own = physical(0);
  pdvi_stream *streams[2];
  for (int i = 0; i < 2; i++)
    EXPECT_OK(pdvi_stream_open(pdv_device_state(gpu(0), &pdvi_gpu_table), &streams[i]));
  EXPECT_OK(pdvi_gpu_enter(own));
  for (int push = 1; push <= 2; push++) {
    void *byte = NULL;
    EXPECT_OK(pdvi_stream_allocate(streams[0], 1, &byte));
    fill(streams[0], byte);
    real = pdvi_driver;
    pushes_until_refusal = push;
    pdvi_driver.cuCtxPushCurrent = refuse_one_push;
    pdv_error *error = pdvi_streams_order(own, streams[1]->handle, own, streams[0]->handle);
    pdvi_driver = real;
    EXPECT_ERROR(error, PDV_INTERNAL, "cuCtxPushCurrent");
    fill(streams[1], byte);
    pdvi_stream_free(streams[1], byte);
  }
  pdvi_gpu_leave(own);
  for (int i = 0; i < 2; i++) pdvi_stream_close(streams[i]);
}

static CUresult refuse_context(CUcontext *out_context UNUSED, CUdevice device UNUSED) {
  return CUDA_ERROR_DEVICE_UNAVAILABLE;
}

TEST(a_gpu_that_another_process_holds_is_unavailable) {
  open_gpus(1);
  real = pdvi_driver;
  pdvi_driver.cuDevicePrimaryCtxRetain = refuse_context;
  pdv_error *error = pdvi_gpu_start(physical(0));
  pdvi_driver = real;
  EXPECT_ERROR(error, PDV_UNAVAILABLE, "another process");
}

static int copies_until_loss;

static CUresult lose_later_copies(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                  CUcontext from_context, size_t bytes, CUstream stream) {
  if (copies_until_loss-- <= 0) return CUDA_SUCCESS;
  return real.cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, stream);
}

/* Each way has a trial of two copies. */
TEST(a_link_that_fails_its_second_trial_is_used_neither_way) {
  open_gpus(2);
  if (physical(0) == physical(1)) skip();
  real = pdvi_driver;
  copies_until_loss = 2;
  pdvi_driver.cuMemcpyPeerAsync = lose_later_copies;
  pdv_tensor *there = pdv_copy(sync_scope_on(gpu(1)), floats(sync_scope_on(gpu(0)), "[3]"), gpu(1));
  pdv_tensor *back = pdv_copy(sync_scope_on(gpu(0)), there, gpu(0));
  pdvi_driver = real;
  EXPECT_TENSOR(back, "[3]");
}

TEST(a_gpu_starts_though_another_is_lost_and_nobody_has_noticed) {
  open_gpus(2);
  if (physical(0) == physical(1)) skip();
  pdv_scope *s = sync_scope_on(gpu(0));
  floats(s, "[1]");
  lost = physical(0);
  real = pdvi_driver;
  pdvi_driver.cuStreamQuery = query_unless_lost;
  pdv_tensor *x = floats(sync_scope_on(gpu(1)), "[2]");
  pdvi_driver = real;
  EXPECT_TENSOR(x, "[2]");
  EXPECT_FAILS(s, floats(s, "[1]"), PDV_UNAVAILABLE, "this GPU is lost");
}
