/* <pardev/dlpack.h> on host memory. */
#include <pthread.h>

#include "base/error.h"
#include "io/dlpack_kit.h"
#include "support/box_device.h"
#include "support/mock_device.h"
#include "support/shortage.h"

static const float counting[LONG_VECTOR] = {0, 1, 2, 3, 4, 5, 6, 7};

static pdv_tensor *import(pdv_scope *s, pdv_dlpack managed) {
  return pdv_from_dlpack(s, managed, NULL);
}

static const void *address_of(pdv_scope *s, pdv_tensor *x) {
  pdv_dlpack managed = export_of(s, x, NULL);
  const void *data = contents(managed)->data;
  pdv_dlpack_delete(managed);
  return data;
}

static float first_float(pdv_dlpack managed) { return *(const float *)contents(managed)->data; }

/* The numbers are those that DLPack 1.3's own header gives on a 64-bit machine. */
TEST(the_structs_are_laid_out_as_dlpacks) {
  const size_t ours[] = {
      offsetof(pdvi_dl_tensor, device.type), offsetof(pdvi_dl_tensor, device.id),
      offsetof(pdvi_dl_tensor, ndim),        offsetof(pdvi_dl_tensor, dtype.code),
      offsetof(pdvi_dl_tensor, dtype.bits),  offsetof(pdvi_dl_tensor, dtype.lanes),
      offsetof(pdvi_dl_tensor, shape),       offsetof(pdvi_dl_tensor, strides),
      offsetof(pdvi_dl_tensor, byte_offset), offsetof(pdvi_dl_legacy, context),
      offsetof(pdvi_dl_legacy, deleter),     sizeof(pdvi_dl_legacy),
      offsetof(pdvi_dl_versioned, minor),    offsetof(pdvi_dl_versioned, context),
      offsetof(pdvi_dl_versioned, deleter),  offsetof(pdvi_dl_versioned, flags),
      offsetof(pdvi_dl_versioned, tensor),   sizeof(pdvi_dl_versioned)};
  const size_t theirs[] = {8, 12, 16, 20, 21, 22, 24, 32, 40, 48, 56, 64, 4, 8, 16, 24, 32, 80};
  assert_memory_equal(ours, theirs, sizeof ours);
}

TEST(every_dtype_goes_out_under_dlpacks_code_and_comes_back) {
  static const uint8_t codes[] = {
      [PDV_BOOL] = 6,     [PDV_INT8] = 0,    [PDV_INT16] = 0,  [PDV_INT32] = 0,  [PDV_INT64] = 0,
      [PDV_UINT8] = 1,    [PDV_UINT16] = 1,  [PDV_UINT32] = 1, [PDV_UINT64] = 1, [PDV_FLOAT16] = 2,
      [PDV_BFLOAT16] = 4, [PDV_FLOAT32] = 2, [PDV_FLOAT64] = 2};
  pdv_scope *s = open_cpus(1);
  for (int dtype = PDV_BOOL; dtype < COUNT_OF(codes); dtype++) {
    pdv_tensor *x = typed(s, dtype, "[1, 0, 1]");
    pdv_dlpack managed = export_of(s, x, OPTIONS(.legacy = dtype % 2));
    pdvi_dl_dtype wanted = {codes[dtype], (uint8_t)(8 * pdv_dtype_size(dtype)), 1};
    assert_memory_equal(&contents(managed)->dtype, &wanted, sizeof wanted);
    pdv_tensor *back = import(s, managed);
    assert_int_equal(pdv_tensor_dtype(back), dtype);
    assert_string_equal(text_of(back).text, text_of(x).text);
  }
}

TEST_IN_BOTH_MODES(a_transposed_import_sums_right_on_two_replicas) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = import(s, offer(counting, 2, DIMS(2, 2), DIMS(1, 2)));
  assert_int_equal(producer.deletions, 1);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{[[0, 4], [2, 6]]|[[0, 4], [2, 6]]}");
}

TEST(strides_offsets_scalars_and_empty_tensors_give_the_right_values) {
  pdv_scope *s = open_cpus(1);
  EXPECT_TENSOR(import(s, offer(counting + 5, 2, DIMS(2, 2), DIMS(-1, -2))), "[[5, 3], [4, 2]]");
  EXPECT_TENSOR(import(s, offer(counting, 2, DIMS(2, 2), DIMS(0, 1))), "[[0, 1], [0, 1]]");
  EXPECT_TENSOR(import(s, offer(counting, 2, DIMS(2, 2), NULL)), "[[0, 1], [2, 3]]");
  EXPECT_TENSOR(import(s, offer(NULL, 2, DIMS(2, 0), DIMS(-7, INT64_MAX))), "[[], []]");
  offer(counting, 0, NULL, NULL);
  producer.versioned.tensor.byte_offset = 3 * sizeof(float);
  EXPECT_TENSOR(import(s, as_legacy()), "3");
}

TEST(random_layouts_match_an_element_by_element_reading) {
  const unsigned char *image = random_image();
  check_random_layouts(open_cpus(1), image, (void *)image, (pdvi_dl_device){PDVI_DL_CPU, 0}, NULL,
                       trials_to_run(1500));
}

TEST(row_major_memory_is_used_in_place_until_its_last_view_goes) {
  open_cpus(2);
  pdv_scope *s = scope_on(cpu(1));
  pdv_dlpack managed = offer(counting, 3, DIMS(2, 1, 3), DIMS(3, -99, 1));
  producer.versioned.minor = 99;
  producer.versioned.flags = PDVI_DL_READ_ONLY;
  producer.versioned.tensor.device.type = PDVI_DL_CUDA_HOST;
  pdv_tensor *x = pdv_from_dlpack(s, managed, OPTIONS(.copy = PDV_DLPACK_COPY_NEVER));
  assert_ptr_equal(pdv_tensor_device(x), cpu(1));
  pdv_tensor *view = pdv_reshape(s, x, 1, DIMS(6));
  pdv_scope_drop(s, x);
  assert_ptr_equal(address_of(s, view), counting);
  assert_int_equal(producer.deletions, 0);
  pdv_scope_drop(s, view);
  assert_int_equal(producer.deletions, 1);
}

TEST_IN_BOTH_MODES(an_import_that_must_copy_does_so_before_it_returns) {
  pdv_scope *s = open_parallel(2);
  const pdv_dlpack_options *always = OPTIONS(.copy = PDV_DLPACK_COPY_ALWAYS);
  float data[] = {1, 2};
  pdv_tensor *x = pdv_from_dlpack(s, offer(data, 1, DIMS(2), NULL), always);
  assert_int_equal(producer.deletions, 1);
  data[0] = 9;
  EXPECT_TENSOR(x, "{[1, 2]|[1, 2]}");

  pdv_scope *host = scope_on(cpu(0));
  pdv_dlpack already_a_copy = offer(counting, 1, DIMS(2), NULL);
  producer.versioned.flags = PDVI_DL_IS_COPIED;
  assert_ptr_equal(address_of(host, pdv_from_dlpack(host, already_a_copy, always)), counting);
}

/* With the executor held up, each op is its input's last holder by the time that it runs. */
TEST(an_elementwise_op_takes_over_neither_imported_nor_exported_memory) {
  open_cpus(1);
  pdv_scope *s = async_scope_on(cpu(0));
  float data[LONG_VECTOR] = {1};
  pdv_tensor *inputs[] = {import(s, offer(data, 1, DIMS(LONG_VECTOR), NULL)), long_vector(s, 1),
                          long_vector(s, 1)};
  pdv_dlpack managed = export_of(s, inputs[1], NULL);
  const void *unshared = address_of(s, inputs[2]);
  stick_on(s, floats(s, "0"), EVERY_REPLICA);
  pdv_tensor *result = NULL;
  for (int i = 0; i < COUNT_OF(inputs); i++) {
    result = pdv_neg(s, inputs[i]);
    pdv_scope_drop(s, inputs[i]);
  }
  assert_int_equal(producer.deletions, 0);
  latch_signal(&probes.gate);
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  assert_ptr_equal(address_of(s, result), unshared);
  assert_true(data[0] == 1 && first_float(managed) == 1);
  assert_int_equal(producer.deletions, 1);
  pdv_dlpack_delete(managed);
}

TEST(an_export_gives_up_on_a_pending_tensor_at_the_scopes_deadline) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *pending = stick_on(async_scope_on(cpu(0)), floats(s, "1"), EVERY_REPLICA);
  pdv_scope_set_deadline(s, 0.005);
  EXPECT_ERROR(pdv_to_dlpack(s, pending, NULL, &(pdv_dlpack){0}), PDV_DEADLINE_EXCEEDED);
  latch_signal(&probes.gate);
}

TEST_IN_BOTH_MODES(a_variable_never_updates_imported_memory) {
  pdv_scope *s = open_cpus(1);
  float data[LONG_VECTOR] = {1};
  pdv_tensor *x = import(s, offer(data, 1, DIMS(LONG_VECTOR), NULL));
  pdv_tensor *variable = pdv_variable(s, x);
  pdv_scope_drop(s, x);
  pdv_assign_add(s, variable, long_vector(s, 1));
  EXPECT_TENSOR(pdv_sum_all(s, variable), "101");
  assert_true(data[0] == 1 && data[1] == 0);
}

static void expect_refusal(pdv_scope *s, pdv_dlpack managed, const pdv_dlpack_options *options,
                           pdv_code code, const char *text) {
  EXPECT_FAILS(s, pdv_from_dlpack(s, managed, options), code, "pdv_from_dlpack", text);
  assert_int_equal(producer.deletions, 1);
}

/* Changes one field of a good offer. */
#define EXPECT_REFUSED_WITH(change, code, text)             \
  do {                                                      \
    pdv_dlpack changed = offer(counting, 1, DIMS(2), NULL); \
    producer.versioned.change;                              \
    expect_refusal(s, changed, NULL, code, text);           \
  } while (0)

TEST(a_bad_tensor_is_refused_and_deleted_once) {
  pdv_scope *s = open_cpus(1);
  EXPECT_REFUSED_WITH(major = 2, PDV_UNIMPLEMENTED, "DLPack 2.0");
  EXPECT_REFUSED_WITH(tensor.device.type = 10, PDV_UNIMPLEMENTED, "device type 10");
  EXPECT_REFUSED_WITH(tensor.device.type = PDVI_DL_CUDA, PDV_NOT_FOUND, "CUDA device 0");
  EXPECT_REFUSED_WITH(tensor.dtype.lanes = 4, PDV_UNIMPLEMENTED, "lanes 4");
  EXPECT_REFUSED_WITH(tensor.dtype.bits = 8, PDV_UNIMPLEMENTED, "bits 8");
  EXPECT_REFUSED_WITH(tensor.dtype.code = 5, PDV_UNIMPLEMENTED, "code 5");
  EXPECT_REFUSED_WITH(tensor.ndim = 9, PDV_INVALID_ARGUMENT, "rank 9");
  EXPECT_REFUSED_WITH(tensor.ndim = -1, PDV_INVALID_ARGUMENT, "rank -1");
  EXPECT_REFUSED_WITH(tensor.shape = NULL, PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_REFUSED_WITH(tensor.shape[0] = -2, PDV_INVALID_ARGUMENT, "negative");
  EXPECT_REFUSED_WITH(tensor.shape[0] = INT64_MAX, PDV_INVALID_ARGUMENT, "overflows");
  EXPECT_REFUSED_WITH(tensor.data = NULL, PDV_INVALID_ARGUMENT, "data is NULL");
  EXPECT_REFUSED_WITH(tensor.byte_offset = UINT64_MAX, PDV_INVALID_ARGUMENT, "overflow");
  const int64_t wild[] = {INT64_MAX, INT64_MIN, INT64_MAX / 2, INT64_MAX / 4, -(INT64_MAX / 8)};
  for (int i = 0; i < COUNT_OF(wild); i++)
    expect_refusal(s, offer(counting, 1, DIMS(2), &wild[i]), NULL, PDV_INVALID_ARGUMENT,
                   "overflow an address");
  /* A few bytes can stand for more than any machine holds. */
  EXPECT_FAILS(s, import(s, offer(counting, 1, DIMS(INT64_MAX / 8), DIMS(0))),
               PDV_RESOURCE_EXHAUSTED);
  assert_int_equal(producer.deletions, 1);
}

TEST(bad_arguments_to_an_import_still_hand_the_tensor_over) {
  pdv_scope *s = open_cpus(1);
  expect_refusal(s, offer(counting, 0, NULL, NULL), OPTIONS(.copy = 3), PDV_INVALID_ARGUMENT,
                 "copy is 3");
  expect_refusal(s, offer(counting, 0, NULL, NULL), &(pdv_dlpack_options){0}, PDV_INVALID_ARGUMENT,
                 "sizeof");
  EXPECT_FAILS(s, import(s, (pdv_dlpack){0}), PDV_INVALID_ARGUMENT, "exactly one");
  EXPECT_ERROR(pdv_tensor_wait(import(NULL, offer(counting, 0, NULL, NULL)), NULL),
               PDV_INVALID_ARGUMENT);
  assert_int_equal(producer.deletions, 1);
  pdv_dlpack undeletable = offer(counting + 1, 0, NULL, NULL);
  producer.versioned.deleter = NULL;
  EXPECT_TENSOR(import(s, undeletable), "1");
  pdv_dlpack_delete((pdv_dlpack){0});
  struct CUstream_st *stream = NULL;
  EXPECT_ERROR(pdv_dlpack_stream(s, -1, &stream), PDV_NOT_FOUND, "CUDA device -1");
  EXPECT_ERROR(pdv_dlpack_stream(s, 0, NULL), PDV_INVALID_ARGUMENT, "out_stream");
  EXPECT_ERROR(pdv_dlpack_stream(NULL, 0, &stream), PDV_INVALID_ARGUMENT);
}

TEST(a_forbidden_copy_is_refused_with_its_reason) {
  pdv_scope *s = open_parallel(2);
  const pdv_dlpack_options *never = OPTIONS(.copy = PDV_DLPACK_COPY_NEVER);
  expect_refusal(s, offer(counting, 1, DIMS(2), DIMS(2)), never, PDV_FAILED_PRECONDITION,
                 "not row-major");
  expect_refusal(s, offer((const char *)counting + 1, 0, NULL, NULL), never,
                 PDV_FAILED_PRECONDITION, "not aligned");
  expect_refusal(s, offer(counting, 0, NULL, NULL), never, PDV_FAILED_PRECONDITION,
                 "not on the scope's device");
  pdv_dlpack managed;
  EXPECT_ERROR(pdv_to_dlpack(s, floats(scope_on(cpu(0)), "1"),
                             OPTIONS(.copy = PDV_DLPACK_COPY_NEVER, .legacy = true), &managed),
               PDV_FAILED_PRECONDITION, "read-only");
}

TEST_IN_BOTH_MODES(an_export_is_read_only_and_spells_out_its_strides) {
  pdv_scope *s = open_cpus(1);
  pdv_dlpack managed = export_of(s, pdv_full(s, PDV_FLOAT32, 3, DIMS(2, 3, 4), 5), NULL);
  const pdvi_dl_tensor *tensor = contents(managed);
  assert_null(managed.legacy);
  assert_int_equal(((pdvi_dl_versioned *)managed.versioned)->major, 1);
  assert_int_equal(flags_of(managed), 1);
  assert_true(tensor->device.type == 1 && tensor->device.id == 0 && tensor->byte_offset == 0);
  assert_int_equal(tensor->ndim, 3);
  assert_memory_equal(tensor->shape, DIMS(2, 3, 4), 3 * sizeof(int64_t));
  assert_memory_equal(tensor->strides, DIMS(12, 4, 1), 3 * sizeof(int64_t));
  assert_true(first_float(managed) == 5);
  pdv_dlpack_delete(managed);

  managed = export_of(s, floats(s, "[[], []]"), NULL);
  assert_null(contents(managed)->data);
  EXPECT_TENSOR(import(s, managed), "[[], []]");
}

TEST(copies_and_legacy_exports_are_the_consumers_to_change) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = long_vector(s, 1);
  pdv_dlpack copy = export_of(s, x, OPTIONS(.copy = PDV_DLPACK_COPY_ALWAYS));
  pdv_dlpack legacy = export_of(s, x, OPTIONS(.legacy = true));
  assert_int_equal(flags_of(copy), 2);
  assert_null(legacy.versioned);
  assert_true(first_float(copy) == 1 && first_float(legacy) == 1);
  *(float *)contents(copy)->data = *(float *)contents(legacy)->data = 9;
  assert_true(value_of(x) == 1);
  pdv_dlpack_delete(copy);
  pdv_dlpack_delete(legacy);
}

TEST_IN_BOTH_MODES(a_variable_is_exported_in_its_turn_and_later_updates_leave_that_alone) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *one = long_vector(s, 1);
  pdv_tensor *variable = pdv_variable(s, one);
  for (int i = 0; i < 50; i++) pdv_assign_add(s, variable, one);
  pdv_dlpack managed = export_of(s, variable, NULL);
  pdv_assign_add(s, variable, one);
  assert_true(value_of(pdv_read(s, variable)) == 52);
  assert_true(first_float(managed) == 51);
  pdv_dlpack_delete(managed);
}

static void *delete_elsewhere(void *managed) {
  pdv_dlpack_delete(*(pdv_dlpack *)managed);
  return NULL;
}

TEST(an_export_outlives_its_context_and_any_thread_deletes_it) {
  open_cpus(1);
  pdv_scope *s = pdv_scope_open(cpu(0));
  pdv_dlpack own = export_of(s, long_vector(s, 4), NULL);
  pdv_dlpack passed_on = export_of(s, import(s, offer(counting, 1, DIMS(3), NULL)), NULL);
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_OK(close_context());
  assert_true(first_float(own) == 4);
  assert_int_equal(producer.deletions, 0);
  pdv_dlpack *both[] = {&own, &passed_on};
  for (int i = 0; i < COUNT_OF(both); i++) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, delete_elsewhere, both[i]), 0);
    pthread_join(thread, NULL);
  }
  assert_int_equal(producer.deletions, 1);
}

TEST(a_removed_devices_tensor_can_be_exported_but_the_device_takes_no_import) {
  pdv_scope *host = open_cpus(2);
  pdv_scope *s = scope_on(cpu(1));
  pdv_tensor *x = floats(s, "3");
  EXPECT_OK(pdv_device_remove(cpu(1)));
  EXPECT_TENSOR(import(host, export_of(host, x, NULL)), "3");
  expect_refusal(s, offer(counting, 0, NULL, NULL), NULL, PDV_FAILED_PRECONDITION, "removed");
}

TEST(wrapped_tensors_and_other_back_ends_are_exported_on_the_host) {
  open_cpus(1);
  pdv_device *devices[] = {logger_over(cpu(0)), add_box()->device, add_mock("MOCK")->device};
  for (int i = 0; i < COUNT_OF(devices); i++) {
    pdv_scope *s = scope_on(devices[i]);
    pdv_tensor *x = import(s, offer(counting + 2, 1, DIMS(2), NULL));
    assert_ptr_equal(pdv_tensor_device(x), devices[i]);
    int32_t type = 0;
    int32_t id = -1;
    EXPECT_OK(pdv_dlpack_device(devices[i], &type, &id));
    assert_true(type == 1 && id == 0);
    pdv_dlpack managed = export_of(s, x, NULL);
    assert_true(contents(managed)->device.type == 1 && first_float(managed) == 2);
    pdv_dlpack_delete(managed);
  }
  pdv_scope *s = scope_on(devices[2]);
  EXPECT_ERROR(
      pdv_to_dlpack(s, floats(s, "1"), OPTIONS(.copy = PDV_DLPACK_COPY_NEVER), &(pdv_dlpack){0}),
      PDV_FAILED_PRECONDITION, "no name for the device's memory");
}

TEST(what_has_no_one_value_is_not_exported_and_the_scope_goes_on) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{1|2}");
  pdv_dlpack managed = offer(counting, 0, NULL, NULL);
  int32_t number = 0;
  EXPECT_ERROR(pdv_to_dlpack(s, x, NULL, &managed), PDV_UNIMPLEMENTED, "pdv_unpack");
  assert_null(managed.versioned);
  EXPECT_ERROR(pdv_dlpack_device(rig.parallel, &number, &number), PDV_UNIMPLEMENTED, "pdv_unpack");
  EXPECT_ERROR(pdv_dlpack_device(NULL, &number, &number), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_to_dlpack(s, NULL, NULL, &managed), PDV_INVALID_ARGUMENT, "x is NULL");
  EXPECT_ERROR(pdv_to_dlpack(s, x, NULL, NULL), PDV_INVALID_ARGUMENT, "out_managed");
  EXPECT_ERROR(pdv_to_dlpack(NULL, x, NULL, &managed), PDV_INVALID_ARGUMENT);
  EXPECT_ERROR(pdv_to_dlpack(s, pdv_neg(NULL, x), NULL, &managed), PDV_INVALID_ARGUMENT, "scope");
  EXPECT_TENSOR(import(scope_on(cpu(1)), export_of(s, pdv_unpack(s, x, 1), NULL)), "2");
}

TEST(a_function_keeps_an_import_as_a_constant_and_has_nothing_to_export) {
  pdv_scope *s = open_cpus(1);
  pdv_scope *body = pdv_function_begin(rig.context, "scaled");
  pdv_tensor *x = pdv_parameter(body, PDV_FLOAT32);
  pdv_tensor *y = pdv_mul(body, x, import(body, offer(counting, 1, DIMS(3), DIMS(2))));
  EXPECT_ERROR(pdv_to_dlpack(body, y, NULL, &(pdv_dlpack){0}), PDV_FAILED_PRECONDITION, "recorded");
  EXPECT_ERROR(pdv_to_dlpack(s, y, NULL, &(pdv_dlpack){0}), PDV_FAILED_PRECONDITION);
  EXPECT_OK(pdv_function_end(body, &y, 1));
  pdv_invoke(s, "scaled", (pdv_tensor *[]){floats(s, "10")}, 1, &y, 1);
  EXPECT_TENSOR(y, "[0, 20, 40]");
}

typedef struct exchange {
  pdv_tensor *gradients;
  pdv_dlpack own[2];
} exchange;

static void sum_own_copy(pdv_scope *s, void *arg) {
  exchange *shared = arg;
  pdv_dlpack *own = &shared->own[pdv_scope_replica(s)];
  pdv_buffer buffer;
  pdv_error *error = pdv_to_dlpack(s, shared->gradients, OPTIONS(.legacy = true), own);
  if (!error) error = pdv_dlpack_buffer(*own, &buffer);
  pdv_scope_fail(s, error ? error : pdv_collect_buffers(s, NULL, &buffer, 1));
}

TEST(replicas_export_their_own_parts_and_sum_foreign_memory_in_place) {
  pdv_scope *s = open_parallel(2);
  exchange shared = {.gradients = floats(s, "{[1, 2]|[10, 20]}")};
  EXPECT_OK(pdv_parallel_run(rig.parallel, sum_own_copy, &shared, NULL));
  for (int i = 0; i < 2; i++) EXPECT_TENSOR(import(scope_on(cpu(0)), shared.own[i]), "[11, 22]");
}

TEST(a_buffer_is_lent_only_where_writing_reaches_the_producer) {
  pdv_buffer buffer;
  pdv_dlpack managed = offer(counting, 2, DIMS(2, 3), NULL);
  producer.versioned.tensor.byte_offset = 1;
  EXPECT_OK(pdv_dlpack_buffer(managed, &buffer));
  assert_true(buffer.dtype == PDV_FLOAT32 && buffer.count == 6 && buffer.in == buffer.out);
  assert_ptr_equal(buffer.out, (const char *)counting + 1);
  producer.versioned.flags = PDVI_DL_READ_ONLY;
  EXPECT_ERROR(pdv_dlpack_buffer(managed, &buffer), PDV_INVALID_ARGUMENT, "read-only");
  assert_null(buffer.out);
  producer.versioned.flags = PDVI_DL_IS_COPIED;
  EXPECT_ERROR(pdv_dlpack_buffer(managed, &buffer), PDV_INVALID_ARGUMENT, "a copy");
  producer.versioned.tensor.device.type = PDVI_DL_CUDA;
  EXPECT_ERROR(pdv_dlpack_buffer(managed, &buffer), PDV_INVALID_ARGUMENT, "host memory");
  EXPECT_ERROR(pdv_dlpack_buffer(managed, NULL), PDV_INVALID_ARGUMENT, "out_buffer");
  assert_int_equal(producer.deletions, 0);
  EXPECT_ERROR(pdv_dlpack_buffer(offer(counting, 1, DIMS(2), DIMS(2)), &buffer),
               PDV_INVALID_ARGUMENT, "row-major");
}

static pdv_error *round_trip(void) {
  pdv_context *context = NULL;
  pdv_dlpack managed = offer(counting, 2, DIMS(4, 4), DIMS(1, 4));
  pdv_error *error = pdv_context_create(
      &(pdv_context_options){sizeof(pdv_context_options), .cpu_count = 1, .gpu_count = PDV_NO_GPUS},
      &context);
  pdv_scope *s = pdv_scope_open(pdv_context_device(context, 0));
  pdv_scope_fail(s, pdv_to_dlpack(s, import(s, managed), OPTIONS(.legacy = true), &managed));
  float values[16] = {0};
  pdv_scope_fail(s, pdv_tensor_read(import(s, managed), values, sizeof values));
  pdv_error *outcome = pdv_scope_close(s);
  if (context) error = pdv_context_close(context);
  error = pdvi_error_first(error, outcome);
  if (producer.deletions == 1 && (error || values[1] == 4)) return error;
  return pdv_error_new(PDV_INTERNAL, "%d deletions, and %g", producer.deletions, values[1]);
}

TEST(without_memory_each_side_is_still_deleted_once) { sweep(round_trip, NULL); }
