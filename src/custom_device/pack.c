/* Making a custom device's tensors, and taking them apart. */
#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/scope.h"
#include "runtime/tensor.h"

static pdv_error *check_part(pdv_scope *scope, pdv_tensor *const *parts, int index) {
  pdv_tensor *part = parts[index];
  if (!part) return pdv_error_new(PDV_INVALID_ARGUMENT, "parts[%d] is NULL", index);
  pdv_error *error = pdv_tensor_wait(part, scope);
  if (error) return error;
  const pdv_device *component = scope->device->components[index];
  if (part->device->context != scope->context)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "parts[%d] belongs to another context", index);
  if (part->device != component)
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "parts[%d] is on %s, but component %d is %s; use pdv_copy", index,
                         part->device->short_name.text, index, component->short_name.text);
  if (part->array.dtype != parts[0]->array.dtype)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "parts[0] is %s, but parts[%d] is %s",
                         pdv_dtype_name(parts[0]->array.dtype), index,
                         pdv_dtype_name(part->array.dtype));
  if (part->is_variable != parts[0]->is_variable)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "only one of parts[0] and parts[%d] is a variable",
                         index);
  return NULL;
}

static pdv_error *pack(pdv_scope *scope, pdv_tensor *const *parts, int count,
                       pdv_tensor **out_whole) {
  pdv_device *device = scope->device;
  if (!device || !device->component_count)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "the scope's device has no components");
  if (!parts) return pdv_error_new(PDV_INVALID_ARGUMENT, "parts is NULL");
  if (count != device->component_count)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "count is %d, but %s has %d components", count,
                         device->short_name.text, device->component_count);
  for (int i = 0; i < count; i++) {
    pdv_error *error = check_part(scope, parts, i);
    if (error) return error;
  }
  pdv_tensor *whole = pdvi_tensor_new(scope->runner->records, device, parts[0]->array.dtype, 0);
  pdv_tensor **held = whole ? pdvi_tensor_make_parts(whole, scope->runner->records) : NULL;
  *out_whole = whole;
  if (!held) return pdvi_out_of_memory();
  for (int i = 0; i < count; i++) held[i] = pdv_tensor_retain(parts[i]);
  whole->is_variable = parts[0]->is_variable;
  pdvi_tensor_set_parts(whole, held);
  pdvi_tensor_settle(whole, NULL);
  return NULL;
}

pdv_tensor *pdv_pack(pdv_scope *scope, pdv_tensor *const *parts, int count) {
  pdv_error *error = pdvi_scope_check(scope);
  pdv_tensor *whole = NULL;
  if (!error && (error = pack(scope, parts, count, &whole)))
    error = pdvi_error_locate(error, __func__, NULL, -1);
  return pdvi_scope_result(scope, error, whole);
}

static pdv_error *unpack(pdv_scope *scope, pdv_tensor *x, int index, pdv_tensor **out_part) {
  if (!x) return pdv_error_new(PDV_INVALID_ARGUMENT, "x is NULL");
  pdv_error *error = pdv_tensor_wait(x, scope);
  if (error) return error;
  if (x->device->context != scope->context)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "x belongs to another context");
  pdv_tensor **parts = pdvi_tensor_parts(x);
  if (!parts)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "x is on %s, and has no parts",
                         x->device->short_name.text);
  if (index < 0 || index >= x->device->component_count)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "index is %d, but x has %d parts", index,
                         x->device->component_count);
  *out_part = pdv_tensor_retain(parts[index]);
  return NULL;
}

pdv_tensor *pdv_unpack(pdv_scope *scope, pdv_tensor *x, int index) {
  /* This alone works after the context has closed, since it is how a parallel tensor is read. */
  pdv_error *error = pdvi_scope_check_open(scope);
  pdv_tensor *part = NULL;
  if (!error && (error = unpack(scope, x, index, &part)))
    error = pdvi_error_locate(error, __func__, NULL, -1);
  return pdvi_scope_result(scope, error, part);
}

pdv_tensor *pdv_wrap_payload(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                             void *payload) {
  pdv_device *device = pdv_scope_device(scope);
  if (!device || !pdvi_device_is_custom(device))
    return pdv_scope_fail(scope,
                          pdvi_error_located(PDV_INVALID_ARGUMENT, -1,
                                             "%s: the scope is not on a custom device", __func__));
  pdv_error *error = pdvi_scope_check(scope);
  pdv_tensor *tensor = error ? NULL : pdvi_tensor_new(scope->runner->records, device, dtype, 0);
  if (!tensor) {
    if (device->table.free_payload) device->table.free_payload(device->state, payload);
    return pdv_scope_fail(scope, error ? error : pdvi_out_of_memory());
  }
  tensor->array.data = payload;
  tensor->storage = PDVI_HOLDS_PAYLOAD;
  error = pdvi_tensor_set_shape(tensor, rank, dims);
  pdvi_tensor_settle(tensor, NULL);
  return pdvi_scope_result(scope, error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL,
                           tensor);
}

void *pdv_tensor_payload(const pdv_tensor *tensor, const pdv_device *device) {
  if (!tensor || !device || tensor->device != device || !pdvi_device_is_custom(device)) return NULL;
  return pdvi_tensor_state(tensor) == PDVI_READY ? tensor->array.data : NULL;
}
