/* <pardev/dlpack.h> on GPU memory, with a stream and memory that stand for another library's. With
 * DEFAULT_STREAM set, that stream is CUDA's legacy default one. */
#include "base/error.h"
#include "cuda/driver.h"
#include "cuda/gpus.h"
#include "io/dlpack_kit.h"
#include "support/shortage.h"

#define CUDA(function, ...) assert_int_equal(pdvi_driver.function(__VA_ARGS__), CUDA_SUCCESS)

enum { COUNT = 256 };

static struct other {
  int ordinal;
  CUcontext context;
  CUstream stream;
  CUdeviceptr memory;
} other;

static void close_other(void *arg UNUSED) {
  CUDA(cuStreamSynchronize, other.stream);
  CUDA(cuMemFree, other.memory);
  if (other.stream) CUDA(cuStreamDestroy, other.stream);
  CUDA(cuCtxPopCurrent, &other.context);
  CUDA(cuDevicePrimaryCtxRelease, other.ordinal);
}

/* The other library works on the GPU of GPU:1, and so does the scope. */
static pdv_scope *open_other(void) {
  open_gpus(2);
  other = (struct other){.ordinal = pdv_cuda_ordinal(gpu(1))};
  CUDA(cuDevicePrimaryCtxRetain, &other.context, other.ordinal);
  CUDA(cuCtxPushCurrent, other.context);
  if (!getenv("DEFAULT_STREAM")) CUDA(cuStreamCreate, &other.stream, CU_STREAM_NON_BLOCKING);
  CUDA(cuMemAlloc, &other.memory, IMAGE_BYTES);
  after_teardown(close_other, NULL);
  return scope_on(gpu(1));
}

static void fill(unsigned char value) {
  CUDA(cuMemsetD8Async, other.memory, value, IMAGE_BYTES, other.stream);
}

/* The producer reuses its memory at once, on a stream that knows nothing of the library's. */
static void overwrite(struct DLManagedTensorVersioned *self UNUSED) {
  producer.deletions++;
  pdvi_driver.cuCtxPushCurrent(other.context);
  pdvi_driver.cuMemsetD8Async(other.memory, 100, IMAGE_BYTES, other.stream);
  pdvi_driver.cuStreamSynchronize(other.stream);
  pdvi_driver.cuCtxPopCurrent(&(CUcontext){NULL});
}

static pdv_dlpack offer_bytes(int64_t stride) {
  pdv_dlpack managed = offer(pdvi_pointer(other.memory), 1, DIMS(COUNT), &stride);
  producer.versioned.deleter = overwrite;
  producer.versioned.tensor.device = (pdvi_dl_device){PDVI_DL_CUDA, other.ordinal};
  producer.versioned.tensor.dtype = (pdvi_dl_dtype){PDVI_DL_UINT, 8, 1};
  return managed;
}

static pdv_tensor *import(pdv_scope *s, pdv_dlpack managed) {
  return pdv_from_dlpack(s, managed, OPTIONS(.stream = other.stream));
}

static void start_reading(pdv_dlpack managed) {
  CUDA(cuMemcpyDtoDAsync, other.memory, pdvi_address(contents(managed)->data), sizeof(float),
       other.stream);
}

static float finish_reading(void) {
  float first = 0;
  CUDA(cuMemcpyDtoHAsync, &first, other.memory, sizeof first, other.stream);
  CUDA(cuStreamSynchronize, other.stream);
  return first;
}

TEST_IN_BOTH_MODES(an_import_follows_the_producer_and_is_deleted_after_its_readers) {
  pdv_scope *s = open_other();
  fill(3);
  pdv_tensor *x = import(s, offer_bytes(1));
  pdv_tensor *here = pdv_add(s, x, x);
  pdv_tensor *there = pdv_mul(scope_on(gpu(0)), x, x);
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), 0);
  assert_int_equal(pdv_device_counter(gpu(1), PDV_COUNT_COPIES_IN), 0);
  assert_int_equal(producer.deletions, 0);
  pdv_scope_drop(s, x);
  assert_int_equal(producer.deletions, 1);
  assert_true(value_of(here) == 6);
  assert_true(value_of(there) == 9);
}

TEST_IN_BOTH_MODES(so_does_one_that_is_copied_or_goes_to_another_device) {
  pdv_scope *s = open_other();
  pdv_scope *scopes[] = {s, scope_on(gpu(0)), scope_on(cpu(1)), scope_on(parallel_over("gpu:*"))};
  for (int i = 0; i < 3 * COUNT_OF(scopes); i++) {
    fill((unsigned char)i);
    pdv_dlpack_copy copy = i % 3 == 2 ? PDV_DLPACK_COPY_ALWAYS : PDV_DLPACK_COPY_IF_NEEDED;
    pdv_scope *on = scopes[i / 3];
    pdv_tensor *x = pdv_from_dlpack(on, offer_bytes(i % 3 == 1 ? 5 : 1),
                                    OPTIONS(.copy = copy, .stream = other.stream));
    assert_ptr_equal(pdv_tensor_device(x), pdv_scope_device(on));
    assert_true(value_of(x) == i);
    EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
    pdv_scope_drop(on, x);
    assert_int_equal(producer.deletions, 1);
  }
}

TEST_IN_BOTH_MODES(a_producer_orders_its_work_against_the_stream_that_it_is_lent) {
  pdv_scope *s = open_other();
  CUstream lent = NULL;
  CUevent written = NULL;
  EXPECT_OK(pdv_dlpack_stream(s, other.ordinal, &lent));
  fill(4);
  CUDA(cuEventCreate, &written, CU_EVENT_DISABLE_TIMING);
  CUDA(cuEventRecord, written, other.stream);
  CUDA(cuStreamWaitEvent, lent, written, 0);
  CUDA(cuEventDestroy, written);
  pdv_tensor *x = pdv_from_dlpack(s, offer_bytes(1), OPTIONS(.stream = lent));
  assert_true(value_of(pdv_add(s, x, x)) == 8);
}

TEST(random_layouts_match_an_element_by_element_reading) {
  pdv_scope *s = open_other();
  const unsigned char *image = random_image();
  CUDA(cuMemcpyHtoDAsync, other.memory, image, IMAGE_BYTES, other.stream);
  check_random_layouts(s, image, pdvi_pointer(other.memory),
                       (pdvi_dl_device){PDVI_DL_CUDA, other.ordinal},
                       OPTIONS(.stream = other.stream), trials_to_run(300));
}

/* The simulator has no managed memory, so this shows only which device is chosen. */
TEST(managed_memory_is_used_by_the_scopes_gpu_and_an_empty_tensor_needs_no_memory) {
  pdv_scope *s = open_other();
  const pdv_dlpack_options *options = OPTIONS(.copy = PDV_DLPACK_COPY_NEVER, .no_stream = true);
  pdv_dlpack managed = offer_bytes(1);
  producer.versioned.tensor.device = (pdvi_dl_device){PDVI_DL_CUDA_MANAGED, 0};
  managed = export_of(s, pdv_from_dlpack(s, managed, options), options);
  assert_ptr_equal(contents(managed)->data, pdvi_pointer(other.memory));
  pdv_dlpack_delete(managed);

  managed = export_of(s, floats(s, "[[], []]"), OPTIONS(.stream = other.stream, .legacy = true));
  assert_null(contents(managed)->data);
  EXPECT_TENSOR(import(s, managed), "[[], []]");
}

TEST(memory_that_is_not_where_it_claims_is_refused) {
  pdv_scope *s = open_other();
  pdv_dlpack managed = offer_bytes(1);
  producer.versioned.tensor.data = (void *)random_image();
  EXPECT_FAILS(s, import(s, managed), PDV_INVALID_ARGUMENT, "not memory of CUDA device");
  assert_int_equal(producer.deletions, 1);
  EXPECT_FAILS(s, import(s, offer_bytes(INT64_C(1) << 36)), PDV_INVALID_ARGUMENT, "not memory of");
  assert_int_equal(producer.deletions, 1);
  managed = offer_bytes(1);
  producer.versioned.tensor.device.id = 99;
  EXPECT_FAILS(s, import(s, managed), PDV_NOT_FOUND, "CUDA device 99");
  assert_int_equal(producer.deletions, 1);
}

TEST(an_export_names_the_cuda_ordinal_and_not_the_devices_number) {
  open_gpus(7);
  pdv_scope *s = scope_on(gpu(6));
  pdvi_dl_device said = {0};
  EXPECT_OK(pdv_dlpack_device(logger_over(gpu(6)), &said.type, &said.id));
  assert_true(said.type == 2 && said.id == pdv_cuda_ordinal(gpu(6)));
  pdv_dlpack managed = export_of(s, floats(s, "1"), OPTIONS(.no_stream = true));
  assert_memory_equal(&contents(managed)->device, &said, sizeof said);
  pdv_dlpack_delete(managed);
}

TEST_IN_BOTH_MODES(an_export_precedes_the_consumer_whose_reads_precede_any_reuse) {
  pdv_scope *s = open_other();
  pdv_tensor *one = long_vector(s, 1);
  for (int is_legacy = 0; is_legacy < 2; is_legacy++) {
    int64_t waits = count_on_gpus(PDV_COUNT_HOST_WAITS);
    pdv_tensor *x = pdv_add(s, one, one);
    /* The default stream needs no promise. */
    pdv_dlpack managed = export_of(
        s, x, OPTIONS(.legacy = is_legacy, .stream = other.stream, .stream_lasts = other.stream));
    EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
    pdv_scope_drop(s, x);
    start_reading(managed);
    pdv_dlpack_delete(managed);
    assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), waits);
    assert_true(value_of(pdv_neg(s, one)) == -1);
    assert_true(finish_reading() == 2);
  }
}

TEST(a_stream_that_is_not_promised_to_last_is_not_used_again) {
  pdv_scope *s = open_other();
  CUstream brief = NULL;
  CUDA(cuStreamCreate, &brief, CU_STREAM_NON_BLOCKING);
  pdv_dlpack managed = export_of(s, long_vector(s, 5), OPTIONS(.stream = brief));
  float first = 0;
  CUDA(cuMemcpyDtoHAsync, &first, pdvi_address(contents(managed)->data), sizeof first, brief);
  CUDA(cuStreamSynchronize, brief);
  CUDA(cuStreamDestroy, brief);
  pdv_dlpack_delete(managed);
  assert_true(first == 5);
}

static pdv_error *delete_it(void *managed) {
  pdv_dlpack_delete(*(pdv_dlpack *)managed);
  return NULL;
}

TEST(an_export_is_deleted_on_another_thread_after_the_close_with_its_read_still_queued) {
  open_other();
  pdv_scope *s = pdv_scope_open(gpu(1));
  pdv_dlpack managed =
      export_of(s, long_vector(s, 6), OPTIONS(.stream = other.stream, .stream_lasts = true));
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_OK(close_context());
  start_reading(managed);
  EXPECT_OK(join_thread(start_thread(delete_it, &managed)));
  assert_true(finish_reading() == 6);
}

/* In a context of its own, so that no cache spares it an allocation. */
static pdv_error *round_trip(void) {
  pdv_context *context = NULL;
  pdv_device *device = NULL;
  pdv_error *error = pdv_context_create(
      &(pdv_context_options){sizeof(pdv_context_options), .cpu_count = 1, .gpu_count = 2},
      &context);
  if (!error) error = pdv_context_find_device(context, "GPU:1", &device);
  pdv_scope *s = pdv_scope_open(device);
  fill(7);
  pdv_dlpack managed = {0};
  pdv_scope_fail(s, pdv_to_dlpack(s, pdv_cast(s, import(s, offer_bytes(2)), PDV_FLOAT32),
                                  OPTIONS(.stream = other.stream, .stream_lasts = true), &managed));
  error = pdvi_error_first(error, pdv_scope_close(s));
  if (context) error = pdvi_error_first(error, pdv_context_close(context));
  if (managed.versioned) start_reading(managed);
  pdv_dlpack_delete(managed);
  float first = finish_reading();
  if (producer.deletions == 1 && (error || first == 7)) return error;
  return pdv_error_new(PDV_INTERNAL, "%d deletions, and %g", producer.deletions, first);
}

TEST(without_host_memory_the_order_holds_and_each_side_is_deleted_once) {
  open_other();
  sweep(round_trip, NULL);
}
