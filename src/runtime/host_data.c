#include "runtime/host_data.h"

#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/fence.h"
#include "runtime/recorder.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"
#include "runtime/variable.h"

pdv_error *pdvi_new_plain(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                          pdv_tensor **out_tensor) {
  pdv_error *error = scope->device ? pdvi_device_check_present(scope->device) : NULL;
  if (error) return error;
  bool is_plain = scope->device && !pdvi_device_is_custom(scope->device);
  pdv_device *host = is_plain ? NULL : pdvi_context_retain_host(scope->context);
  if (!is_plain && !host) return pdvi_context_closed_error();
  *out_tensor = pdvi_tensor_new(scope->runner->records, is_plain ? scope->device : host, dtype, 0);
  pdv_device_release(host);
  if (!*out_tensor) return pdvi_out_of_memory();
  return pdvi_tensor_set_shape(*out_tensor, rank, dims);
}

static pdv_error *new_plain(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                            const void *data, pdv_tensor **out_tensor) {
  pdv_error *error = pdvi_new_plain(scope, dtype, rank, dims, out_tensor);
  if (!error && !data && (*out_tensor)->array.count)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "data is NULL");
  return error;
}

static pdv_error *place_constant(pdv_scope *scope, const pdvi_request *request) {
  if (!scope->device || request->inputs[0]->device == scope->device) {
    request->outputs[0] = pdv_tensor_retain(request->inputs[0]);
    return NULL;
  }
  pdvi_request mirroring = *request;
  mirroring.name = "replicate";
  mirroring.op = pdvi_registry_find(&scope->context->registry, mirroring.name);
  return pdvi_execute_job(scope, &mirroring);
}

pdv_error *pdvi_execute_constant(pdv_scope *scope, pdv_tensor *value, pdv_tensor **out_placed) {
  static const pdvi_op op = {.def = {.name = "constant",
                                     .min_inputs = 1,
                                     .max_inputs = 1,
                                     .output_count = 1,
                                     .dtypes = UINT32_MAX},
                             .role = PDVI_CONSTANT};
  pdvi_request request = {.op = &op,
                          .name = op.def.name,
                          .inputs = &value,
                          .input_count = 1,
                          .outputs = out_placed,
                          .output_count = 1};
  return pdvi_offer(scope->recorder, scope, &request, place_constant);
}

pdv_tensor *pdv_constant(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                         const void *data) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return pdv_scope_fail(scope, error);
  pdv_tensor *tensor = NULL;
  error = new_plain(scope, dtype, rank, dims, data, &tensor);
  if (!error) error = pdvi_tensor_allocate(scope->runner, tensor);
  if (!error) error = pdvi_upload(scope->runner, tensor, 0, data, pdvi_tensor_bytes(tensor));
  if (error) return pdvi_scope_result(scope, pdvi_error_locate(error, __func__, NULL, -1), tensor);
  pdvi_tensor_settle(tensor, NULL);
  pdv_tensor *placed = NULL;
  error = pdvi_execute_constant(scope, tensor, &placed);
  pdv_tensor_release(tensor);
  return pdvi_scope_result(scope, error, placed);
}

pdv_tensor *pdv_scalar(pdv_scope *scope, pdv_dtype dtype, double value) {
  union {
    uint64_t integer;
    double real;
  } element = {0};
  if (pdvi_element_from_double(dtype, value, &element))
    return pdv_constant(scope, dtype, 0, NULL, &element);
  pdv_error *error = pdvi_count_elements(dtype, 0, NULL, &(int64_t){0});
  if (!error)
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "value %.17g is not a %s", value,
                          pdv_dtype_name(dtype));
  return pdv_scope_fail(scope, pdvi_error_locate(error, __func__, NULL, -1));
}

/* `out_tensor` may be set after an error too. */
static pdv_error *borrow(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                         const void *data, pdvi_lender lender, pdv_tensor **out_tensor) {
  pdv_error *error = new_plain(scope, dtype, rank, dims, data, out_tensor);
  if (!error && pdvi_tensor_on_host(*out_tensor) && (uintptr_t)data % pdv_dtype_size(dtype))
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "data is not aligned to a %s; use pdv_constant",
                          pdv_dtype_name(dtype));
  if (!error) error = pdvi_tensor_adopt(scope->runner, *out_tensor, data, lender);
  if (!error) pdvi_tensor_settle(*out_tensor, NULL);
  return error;
}

pdv_tensor *pdv_borrow(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                       const void *data, pdv_release_fn *release, void *arg) {
  pdv_tensor *tensor = NULL;
  pdv_error *error = pdvi_scope_check(scope);
  if (!error) {
    error = borrow(scope, dtype, rank, dims, data, (pdvi_lender){release, NULL, arg}, &tensor);
    if (error) error = pdvi_error_locate(error, __func__, NULL, -1);
  }
  if (error && release) release(arg);
  return pdvi_scope_result(scope, error, tensor);
}

static pdv_error *queue_of_scope(pdv_scope *scope, pdv_queue_fn *user, pdvi_queue **out_queue) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  if (!user || !scope->device || pdvi_device_is_custom(scope->device))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "it needs a function, and a scope on a back end");
  return pdvi_queue_for(scope->runner, scope->device, out_queue);
}

pdv_tensor *pdv_borrow_queued(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                              const void *data, pdv_queue_fn *prepare, pdv_hand_back_fn *hand_back,
                              void *arg) {
  pdv_tensor *tensor = NULL;
  pdvi_queue *queue = NULL;
  pdv_error *error = queue_of_scope(scope, prepare, &queue);
  if (!error)
    error = borrow(scope, dtype, rank, dims, data, (pdvi_lender){NULL, hand_back, arg}, &tensor);
  if (error) {
    if (hand_back) hand_back(arg, &(pdv_fences){0});
  } else {
    error = prepare(arg, queue->handle, &tensor->array);
    if (!error) error = pdvi_fence_mark(queue, tensor, NULL);
  }
  return pdvi_scope_result(scope, error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL,
                           tensor);
}

pdv_error *pdv_read_queued(pdv_scope *scope, pdv_tensor *x, pdv_queue_fn *read, void *arg) {
  pdvi_queue *queue = NULL;
  pdv_error *error = queue_of_scope(scope, read, &queue);
  if (!error) error = pdvi_scope_resolve(scope, x, "x", &x);
  if (!error) error = pdv_tensor_wait(x, scope);
  if (!error && (x->device != scope->device || x->is_variable))
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "x must be on %s, and not a variable",
                          scope->device->short_name.text);
  if (!error) error = pdvi_fence_before(queue, x, PDVI_READ);
  if (!error) {
    error = read(arg, queue->handle, &x->array);
    error = pdvi_error_first(error, pdvi_fence_mark(queue, NULL, x));
  }
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}

/* A part on another custom device is left for the next level. */
static pdv_tensor *copy_only_part(void *state, pdv_scope *scope, pdv_tensor *x) {
  (void)state;
  pdv_tensor **parts = pdvi_tensor_parts(x);
  if (!parts || x->device->component_count != 1)
    return pdv_scope_fail(scope, pdv_error_new(PDV_UNIMPLEMENTED,
                                               "%s cannot copy its tensors off; unpack them",
                                               x->device->short_name.text));
  if (pdvi_device_is_custom(parts[0]->device)) return parts[0];
  return pdv_apply(scope, "identity", parts, 1, NULL, 0);
}

static pdv_error *copy_off_one_level(pdv_scope *scope, pdv_tensor *x, pdv_device *destination,
                                     pdv_tensor **out_copy) {
  const pdv_device *device = x->device;
  pdv_scope *inner = pdvi_scope_nest_on(scope, destination);
  pdv_error *error = pdv_error_retain(pdv_scope_error(inner));
  if (!error) error = pdv_tensor_wait(x, inner);
  pdv_tensor *copy = error ? NULL
                           : (device->table.copy_off ? device->table.copy_off
                                                     : copy_only_part)(device->state, inner, x);
  return pdvi_close_with_result(inner, error, copy, x, out_copy);
}

pdv_error *pdvi_copy_off(pdv_scope *scope, pdv_tensor *x, pdv_device *destination,
                         pdv_tensor **out_copy) {
  pdv_tensor *at = pdv_tensor_retain(x);
  pdv_error *error = NULL;
  for (int level = 0; !error && pdvi_device_is_custom(at->device); level++) {
    pdv_tensor *next = NULL;
    error = level <= PDV_MAX_NESTING
                ? copy_off_one_level(scope, at, destination, &next)
                : pdv_error_new(PDV_INTERNAL, "copying off never reaches a plain device");
    pdv_tensor_release(at);
    at = next;
  }
  *out_copy = at;
  return error;
}

pdv_error *pdvi_close_with_result(pdv_scope *inner, pdv_error *error, pdv_tensor *result,
                                  const pdv_tensor *source, pdv_tensor **out_result) {
  if (!error && !pdv_scope_error(inner)) {
    if (!result || result == source ||
        (result->device && result->array.dtype != source->array.dtype))
      error =
          pdv_error_new(PDV_INTERNAL, "the device's copy is NULL, its input, or of another dtype");
    else
      error = pdv_tensor_wait(result, inner);
  }
  pdv_tensor_retain(result);
  error = pdvi_error_first(error, pdv_scope_close(inner));
  if (error)
    pdv_tensor_release(result);
  else
    *out_result = result;
  return error;
}

static pdv_error *copy_off_to_host(pdv_tensor *tensor, pdv_tensor **out_copy) {
  pdv_device *host = pdvi_context_retain_host(tensor->device->context);
  if (!host) return pdvi_context_closed_error();
  pdv_scope *scope = pdv_scope_open(host);
  pdv_error *error = pdvi_copy_off(scope, tensor, host, out_copy);
  pdv_device_release(host);
  return pdvi_error_first(error, pdv_scope_close(scope));
}

pdv_error *pdvi_tensor_plain(pdv_tensor *tensor, pdv_tensor **out_plain) {
  pdv_tensor *at = pdv_tensor_retain(tensor);
  pdv_error *error = pdv_tensor_wait(at, NULL);
  while (!error && (at->is_variable || pdvi_device_is_custom(at->device))) {
    pdv_tensor **parts = pdvi_tensor_parts(at);
    pdv_tensor *next = NULL;
    if (parts && at->device->component_count > 1)
      error = pdv_error_new(PDV_UNIMPLEMENTED, "a tensor on %s has %d values; use pdv_unpack",
                            at->device->short_name.text, at->device->component_count);
    else if (parts)
      next = pdv_tensor_retain(parts[0]);
    else if (at->storage == PDVI_HOLDS_VALUE)
      error = pdvi_variable_value(at, &next);
    else
      error = copy_off_to_host(at, &next);
    pdv_tensor_release(at);
    at = next;
  }
  if (error)
    pdv_tensor_release(at);
  else
    *out_plain = at;
  return error;
}

pdv_error *pdvi_tensor_read_range(const pdv_tensor *plain, size_t offset, void *out_data,
                                  size_t bytes) {
  if (pdvi_tensor_on_host(plain)) return pdvi_download(NULL, out_data, plain, offset, bytes);
  pdv_executor *executor = pdvi_executor_borrow(plain->device->context);
  if (!executor) return pdvi_out_of_memory();
  pdv_error *error = pdvi_download(executor, out_data, plain, offset, bytes);
  pdvi_executor_return(executor);
  return error;
}

pdv_error *pdv_tensor_read(pdv_tensor *tensor, void *out_data, size_t bytes) {
  if (!tensor || (bytes && !out_data)) return pdvi_null_argument(__func__, "tensor or out_data");
  pdv_error *error = pdv_tensor_wait(tensor, NULL);
  if (error) return error;
  pdv_tensor *plain = NULL;
  error = pdvi_tensor_plain(tensor, &plain);
  if (!error && bytes != pdvi_tensor_bytes(plain))
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "bytes is %zu, but a %s%s has %zu", bytes,
                          pdv_dtype_name(plain->array.dtype),
                          pdvi_format_shape(plain->array.rank, plain->array.dims).text,
                          pdvi_tensor_bytes(plain));
  if (!error) error = pdvi_tensor_read_range(plain, 0, out_data, bytes);
  pdv_tensor_release(plain);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}
