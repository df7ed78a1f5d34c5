/* <pardev/cuda.h>, from a program with its own stream and memory. */
#include <dlfcn.h>

#include "cuda/driver.h"
#include "cuda/gpus.h"

#define CUDA(function, ...) assert_int_equal(pdvi_driver.function(__VA_ARGS__), CUDA_SUCCESS)

enum { BYTES = 4096 };

static struct user {
  CUcontext context;
  CUstream stream;
  CUevent event;
  CUdeviceptr memory;
  int releases;
  bool checks_frees;
  CUresult wait_result;
} user;

static void expect_no_free_to_come(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  __typeof__(cuMemGetInfo) *get_info = NULL;
  __typeof__(cuCtxSynchronize) *synchronize = NULL;
  *(void **)&get_info = dlsym(driver, "cuMemGetInfo_v2");
  *(void **)&synchronize = dlsym(driver, "cuCtxSynchronize");
  size_t now = 0;
  size_t later = 0;
  assert_int_equal(get_info(&now, &(size_t){0}), CUDA_SUCCESS);
  assert_int_equal(synchronize(), CUDA_SUCCESS);
  assert_int_equal(get_info(&later, &(size_t){0}), CUDA_SUCCESS);
  assert_int_equal(now, later);
}

static void close_user(void *arg UNUSED) {
  if (user.checks_frees) expect_no_free_to_come();
  CUDA(cuStreamSynchronize, user.stream);
  CUDA(cuMemFree, user.memory);
  CUDA(cuEventDestroy, user.event);
  CUDA(cuStreamDestroy, user.stream);
  CUcontext current = NULL;
  CUDA(cuCtxPopCurrent, &current);
  assert_ptr_equal(current, user.context);
  CUDA(cuDevicePrimaryCtxRelease, 0);
}

static pdv_scope *open_user(void) {
  pdv_scope *s = open_gpus(2);
  user = (struct user){0};
  CUDA(cuDevicePrimaryCtxRetain, &user.context, 0);
  CUDA(cuCtxPushCurrent, user.context);
  CUDA(cuStreamCreate, &user.stream, CU_STREAM_NON_BLOCKING);
  CUDA(cuEventCreate, &user.event, CU_EVENT_DISABLE_TIMING);
  CUDA(cuMemAlloc, &user.memory, BYTES);
  after_teardown(close_user, NULL);
  return s;
}

static void take_back(void *arg UNUSED, CUevent done) {
  user.releases++;
  if (done) user.wait_result = pdvi_driver.cuStreamWaitEvent(user.stream, done, 0);
}

static pdv_tensor *lend(pdv_scope *s, pdv_dtype dtype, const void *data, CUevent ready) {
  int64_t count = 64;
  return pdv_cuda_borrow(s, dtype, 1, &count, data, ready, take_back, NULL);
}

TEST_IN_BOTH_MODES(borrowed_memory_comes_and_goes_with_events_and_the_host_never_waits) {
  pdv_scope *s = open_user();
  pdv_scope *other = scope_on(gpu(1));
  CUDA(cuMemsetD8Async, user.memory, 3, BYTES, user.stream);
  CUDA(cuEventRecord, user.event, user.stream);
  pdv_tensor *x = lend(s, PDV_UINT8, pdvi_pointer(user.memory), user.event);
  pdv_tensor *here = pdv_add(s, x, x);
  pdv_tensor *there = pdv_mul(other, x, x);
  pdv_scope_drop(s, x);
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  assert_int_equal(user.releases, 1);
  assert_int_equal(user.wait_result, CUDA_SUCCESS);
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), 0);

  CUDA(cuMemsetD8Async, user.memory, 100, BYTES, user.stream);
  CUDA(cuStreamSynchronize, user.stream);
  assert_true(value_of(here) == 6);
  assert_true(value_of(there) == 9);
}

TEST_IN_BOTH_MODES(a_users_stream_reads_a_tensor_whose_memory_is_then_reused) {
  pdv_scope *s = open_user();
  pdv_tensor *one = long_vector(s, 1);
  pdv_tensor *x = pdv_add(s, one, one);
  const void *data = NULL;
  EXPECT_OK(pdv_cuda_begin_read(s, x, user.stream, &data));
  CUDA(cuMemcpyDtoDAsync, user.memory, pdvi_address(data), sizeof(float), user.stream);
  EXPECT_OK(pdv_cuda_end_read(s, x, user.stream));
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  pdv_scope_drop(s, x);
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), 0);

  assert_true(value_of(pdv_neg(s, one)) == -1);
  float first = 0;
  CUDA(cuMemcpyDtoHAsync, &first, user.memory, sizeof first, user.stream);
  CUDA(cuStreamSynchronize, user.stream);
  assert_true(first == 2);
}

TEST(memory_that_a_kernel_could_not_use_is_refused_and_given_back) {
  static const float on_host[64];
  pdv_scope *s = open_user();
  pdv_scope *host = sync_scope_on(cpu(0));
  EXPECT_FAILS(s, lend(s, PDV_FLOAT32, on_host, NULL), PDV_INVALID_ARGUMENT,
               "not memory of CUDA device 0");
  EXPECT_FAILS(s, lend(s, PDV_FLOAT32, pdvi_pointer(user.memory + 1), NULL), PDV_INVALID_ARGUMENT,
               "not aligned to a float32");
  EXPECT_FAILS(s, lend(s, PDV_FLOAT32, NULL, NULL), PDV_INVALID_ARGUMENT, "data is NULL");
  EXPECT_FAILS(host, lend(host, PDV_FLOAT32, on_host, NULL), PDV_INVALID_ARGUMENT,
               "not on a CUDA GPU");
  assert_int_equal(user.releases, 4);
}

TEST(only_a_plain_tensor_of_the_scopes_gpu_can_be_read) {
  pdv_scope *s = open_user();
  pdv_tensor *elsewhere = floats(sync_scope_on(cpu(0)), "1");
  const void *data = &data;
  EXPECT_ERROR(pdv_cuda_begin_read(s, elsewhere, user.stream, &data), PDV_INVALID_ARGUMENT,
               "GPU:0");
  assert_null(data);
  EXPECT_ERROR(pdv_cuda_begin_read(s, pdv_variable(s, floats(s, "1")), user.stream, &data),
               PDV_INVALID_ARGUMENT, "not a variable");
  EXPECT_ERROR(pdv_cuda_begin_read(s, NULL, user.stream, &data), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_cuda_end_read(NULL, elsewhere, user.stream), PDV_INVALID_ARGUMENT, "not on a");
}

static pdv_error *fill_with_sevens(pdv_call *call) {
  CUstream stream = NULL;
  const pdv_array *out = pdv_call_output(call, 0);
  pdv_error *error = pdv_cuda_stream(call, &stream);
  if (!error && pdvi_driver.cuMemsetD8Async(pdvi_address(out->data), 7, (size_t)out->count, stream))
    error = pdv_error_new(PDV_INTERNAL, "the driver refused");
  return error;
}

static void define_own(const char *name, pdv_call_fn *run) {
  define_op(
      (pdv_op_def){.name = name, .min_inputs = 1, .output_count = 1, .shape_rule = same_shape},
      (pdv_kernel_def){.run = run});
}

TEST_IN_BOTH_MODES(a_users_kernel_gets_its_replicas_stream_and_context) {
  pdv_scope *s = open_parallel_gpus(3);
  define_own("sevens", fill_with_sevens);
  pdv_tensor *x = typed(s, PDV_UINT8, "[1, 2]");
  EXPECT_TENSOR(pdv_add(s, apply(s, "sevens", x), x), "{[8, 9]|[8, 9]|[8, 9]}");
  pdv_scope *host = scope_on(cpu(0));
  EXPECT_FAILS(host, apply(host, "sevens", typed(host, PDV_UINT8, "1")), PDV_INVALID_ARGUMENT,
               "not running on a CUDA GPU");
}

static pdv_cuda_alarm *alarm_wanted;

static pdv_error *set_alarm_and_fill(pdv_call *call) {
  pdv_error *error = pdv_cuda_alarm_set(call, PDV_OUT_OF_RANGE, "label ", " is bad", alarm_wanted);
  return error ? error : fill_with_sevens(call);
}

TEST(an_alarm_is_set_on_a_gpu_alone_and_is_no_error_until_it_is_raised) {
  static pdv_cuda_alarm alarm;
  pdv_scope *s = open_gpus(1);
  define_own("guarded", set_alarm_and_fill);
  pdv_tensor *x = typed(s, PDV_UINT8, "1");
  EXPECT_FAILS(s, apply(s, "guarded", x), PDV_INVALID_ARGUMENT, "out_alarm is NULL");
  alarm_wanted = &alarm;
  EXPECT_TENSOR(apply(s, "guarded", x), "7");
  assert_true(alarm.raised && alarm.report);
  pdv_scope *host = scope_on(cpu(0));
  EXPECT_FAILS(host, apply(host, "guarded", x), PDV_INVALID_ARGUMENT, "not running on a CUDA GPU");
}

static pdv_cuda_launch_def launch;

static pdv_error *launch_it(pdv_call *call) { return pdv_cuda_launch(call, &launch); }

TEST(a_bad_launch_is_refused_and_the_device_works_afterwards) {
  extern const char pdvi_alarm_image[];
  pdv_scope *s = open_gpus(1);
  define_own("launch", launch_it);
  pdv_tensor *x = floats(s, "1");
  const pdv_cuda_launch_def good = {sizeof good, pdvi_alarm_image, "no_such_kernel", .grid = {1}};
  launch = good;
  EXPECT_FAILS(s, apply(s, "launch", x), PDV_NOT_FOUND, "no_such_kernel");
  launch.block[0] = launch.block[1] = 33;
  EXPECT_FAILS(s, apply(s, "launch", x), PDV_INVALID_ARGUMENT, "1024 threads");
  launch = good;
  launch.grid[1] = 65536;
  EXPECT_FAILS(s, apply(s, "launch", x), PDV_INVALID_ARGUMENT, "2^16");
  launch = good;
  launch.shared_bytes = (48 << 10) + 1;
  EXPECT_FAILS(s, apply(s, "launch", x), PDV_INVALID_ARGUMENT, "48 KiB");
  launch.image = NULL;
  EXPECT_FAILS(s, apply(s, "launch", x), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_TENSOR(pdv_neg(s, x), "-1");
}

TEST(a_closed_context_has_given_its_memory_back) {
  open_user();
  pdv_scope *s = pdv_scope_open(gpu(0));
  pdv_tensor *x = pdv_full(s, PDV_FLOAT32, 2, (int64_t[]){64, 64}, 1);
  pdv_matmul(s, x, x);
  EXPECT_OK(pdv_scope_close(s));
  user.checks_frees = true;
}
