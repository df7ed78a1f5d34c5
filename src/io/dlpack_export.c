/* An export holds a reference to a plain tensor, which is all that it takes to keep the runtime
 * from reusing that memory or updating it in place. */
#include <pardev/variable.h>

#include "base/error.h"
#include "cuda/foreign.h"
#include "io/dlpack.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/fence.h"
#include "runtime/host_data.h"
#include "runtime/recorder.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"

/* CUDA's other name for the stream that NULL stands for. */
enum { LEGACY_STREAM = 1 };

typedef struct exported {
  union {
    pdvi_dl_versioned versioned;
    pdvi_dl_legacy legacy;
  };
  pdv_tensor *tensor;
  bool may_still_read; /* `stream`, when the deleter is called */
  struct CUstream_st *stream;
  int64_t shape[PDV_MAX_RANK];
  int64_t strides[PDV_MAX_RANK];
} exported;

static bool is_on_gpu(const pdv_tensor *tensor) { return pdv_cuda_ordinal(tensor->device) >= 0; }

static pdvi_dl_device place_of(const pdv_device *plain) {
  int ordinal = pdv_cuda_ordinal(plain);
  return ordinal < 0 ? (pdvi_dl_device){PDVI_DL_CPU, 0} : (pdvi_dl_device){PDVI_DL_CUDA, ordinal};
}

/* Notes the stream's work so far as a read, which the memory's next user will wait for. */
static void note_reads(pdv_tensor *tensor, struct CUstream_st *stream) {
  pdv_executor *executor = pdvi_executor_borrow(tensor->device->context);
  pdvi_queue *queue = NULL;
  pdv_error *error =
      executor ? pdvi_queue_for(executor, tensor->device, &queue) : pdvi_out_of_memory();
  if (!error) error = pdvi_cuda_follow(queue->handle, stream);
  if (!error) error = pdvi_fence_mark(queue, NULL, tensor);
  if (executor) pdvi_executor_return(executor);
  if (error) pdvi_cuda_await(tensor->device, stream);
  pdv_error_release(error);
}

static void end_export(exported *record) {
  if (record->may_still_read) note_reads(record->tensor, record->stream);
  pdv_tensor_release(record->tensor);
  pdvi_free(record);
}

static void delete_versioned(struct DLManagedTensorVersioned *self) {
  if (self) end_export((void *)self);
}

static void delete_legacy(struct DLManagedTensor *self) {
  if (self) end_export((void *)self);
}

static pdvi_dl_tensor describe(exported *record) {
  const pdv_array *array = &record->tensor->array;
  int64_t stride = 1;
  for (int axis = array->rank - 1; axis >= 0; axis--) {
    record->shape[axis] = array->dims[axis];
    record->strides[axis] = stride;
    if (array->dims[axis]) stride *= array->dims[axis];
  }
  return (pdvi_dl_tensor){.data = array->count ? array->data : NULL,
                          .device = place_of(record->tensor->device),
                          .ndim = array->rank,
                          .dtype = pdvi_dl_dtype_of(array->dtype),
                          .shape = record->shape,
                          .strides = record->strides};
}

static pdv_error *wrap(pdv_tensor *tensor, uint64_t flags, const pdv_dlpack_options *options,
                       pdv_dlpack *out_managed) {
  exported *record = pdvi_allocate_zeroed(sizeof *record);
  if (!record) return pdvi_out_of_memory();
  bool stream_lasts = options->stream_lasts || (uintptr_t)options->stream <= LEGACY_STREAM;
  record->tensor = pdv_tensor_retain(tensor);
  record->stream = options->stream;
  record->may_still_read =
      is_on_gpu(tensor) && tensor->array.count && !options->no_stream && stream_lasts;
  if (options->legacy) {
    record->legacy = (pdvi_dl_legacy){describe(record), record, delete_legacy};
    out_managed->legacy = (void *)record;
  } else {
    record->versioned = (pdvi_dl_versioned){PDVI_DL_MAJOR,    PDVI_DL_MINOR, record,
                                            delete_versioned, flags,         describe(record)};
    out_managed->versioned = (void *)record;
  }
  return NULL;
}

/* Waits for `x`, or for a variable's turn to be read, and unwraps the value. */
static pdv_error *value_of(pdv_scope *scope, pdv_tensor *x, pdv_tensor **out_value) {
  if (pdvi_scope_is_symbolic(scope))
    return pdv_error_new(PDV_FAILED_PRECONDITION, "nothing has a value while it is being recorded");
  pdv_error *error = pdvi_scope_resolve(scope, x, "x", &x);
  if (error) return error;
  pdv_scope *inner = pdvi_scope_nest_on(scope, x->device);
  pdv_scope_set_executor(inner, scope->executor);
  if (x->is_variable) x = pdv_read(inner, x);
  error = pdv_tensor_wait(x, scope);
  if (!error) error = pdvi_tensor_plain(x, out_value);
  return pdvi_error_first(error, pdv_scope_close(inner));
}

static bool can_be_described(const pdv_tensor *value) {
  return is_on_gpu(value) || pdvi_tensor_on_host(value);
}

/* Why the value cannot be shared; or NULL. */
static const char *obstacle(const pdv_tensor *value, const pdv_dlpack_options *options) {
  if (!can_be_described(value)) return "DLPack has no name for the device's memory";
  return options->legacy ? "the legacy struct cannot say that a tensor is read-only" : NULL;
}

static pdv_error *replace_by_copy(pdv_scope *scope, pdv_tensor **value) {
  pdv_tensor *original = *value;
  pdv_device *device = can_be_described(original) ? pdv_device_retain(original->device)
                                                  : pdvi_context_retain_host(scope->context);
  if (!device) return pdvi_context_closed_error();
  pdv_error *error = pdvi_clone(scope->runner, original, device, value);
  if (!error) pdv_tensor_release(original);
  pdv_device_release(device);
  return error;
}

static pdv_error *order_before(pdv_scope *scope, pdv_tensor *value, struct CUstream_st *stream) {
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(scope->runner, value->device, &queue);
  if (!error) error = pdvi_fence_before(queue, value, PDVI_READ);
  return error ? error : pdvi_cuda_lead(queue->handle, stream);
}

static pdv_error *export_value(pdv_scope *scope, pdv_tensor **value,
                               const pdv_dlpack_options *options, pdv_dlpack *out_managed) {
  const char *reason = obstacle(*value, options);
  bool copies = reason || options->copy == PDV_DLPACK_COPY_ALWAYS;
  pdv_error *error = pdvi_dlpack_check_copy(options, reason);
  if (!error && copies) error = replace_by_copy(scope, value);
  if (!error && is_on_gpu(*value) && !options->no_stream)
    error = order_before(scope, *value, options->stream);
  if (error) return error;
  return wrap(*value, copies ? PDVI_DL_IS_COPIED : PDVI_DL_READ_ONLY, options, out_managed);
}

pdv_error *pdv_to_dlpack(pdv_scope *scope, pdv_tensor *x, const pdv_dlpack_options *options,
                         pdv_dlpack *out_managed) {
  if (!out_managed) return pdvi_null_argument(__func__, "out_managed");
  *out_managed = (pdv_dlpack){0};
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  pdv_dlpack_options whole;
  pdv_tensor *value = NULL;
  error = pdvi_dlpack_read_options(options, &whole);
  if (!error) error = value_of(scope, x, &value);
  if (!error) error = export_value(scope, &value, &whole, out_managed);
  pdv_tensor_release(value);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}

pdv_error *pdv_dlpack_device(const pdv_device *device, int32_t *out_type, int32_t *out_id) {
  if (!device || !out_type || !out_id)
    return pdvi_null_argument(__func__, "device, out_type or out_id");
  while (device->component_count == 1) device = device->components[0];
  if (device->component_count)
    return pdvi_error_located(PDV_UNIMPLEMENTED, -1,
                              "%s: a tensor on %s has %d values; use pdv_unpack", __func__,
                              device->short_name.text, device->component_count);
  pdvi_dl_device place = place_of(device);
  *out_type = place.type;
  *out_id = place.id;
  return NULL;
}
