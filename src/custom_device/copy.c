/* Explicit copies, which custom devices take through their own two slots. */
#include "base/error.h"
#include "runtime/host_data.h"
#include "runtime/scope.h"

static pdv_error *copy_on(pdv_scope *scope, pdv_tensor *x, pdv_device *device,
                          pdv_tensor **out_copy) {
  if (!device->table.copy_on)
    return pdv_error_new(PDV_UNIMPLEMENTED, "%s cannot copy tensors on; use pdv_pack",
                         device->short_name.text);
  pdv_error *error = pdvi_device_check_present(device);
  if (error) return error;
  pdv_scope *inner = pdvi_scope_nest_on(scope, device);
  error = pdv_tensor_wait(x, inner);
  pdv_tensor *copy = error ? NULL : device->table.copy_on(device->state, inner, x);
  if (copy && copy->device && copy->device != device && !pdv_scope_error(inner))
    error = pdv_error_new(PDV_INTERNAL, "the device's copy is on another device");
  return pdvi_close_with_result(inner, error, copy, x, out_copy);
}

/* As an op, so that it takes its turn in an async scope. */
static pdv_error *identity_on(pdv_scope *scope, pdv_tensor *x, pdv_device *device,
                              pdv_tensor **out_copy) {
  pdv_device *requested = scope->device;
  scope->device = device;
  pdv_error *error = pdv_execute(scope, "identity", &x, 1, NULL, 0, out_copy, 1);
  scope->device = requested;
  return error;
}

static pdv_error *copy(pdv_scope *scope, pdv_tensor *x, pdv_device *device, pdv_tensor **out_copy) {
  if (!device || device->context != scope->context)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "device is NULL or of another context");
  pdv_error *error = pdvi_scope_resolve(scope, x, "x", &x);
  if (error) return error;
  /* A slot runs at once, so the variable is first read in its turn. */
  if (x->is_variable && (pdvi_device_is_custom(x->device) || pdvi_device_is_custom(device))) {
    pdv_tensor *value = NULL;
    error = identity_on(scope, x, x->device, &value);
    if (!error) error = copy(scope, value, device, out_copy);
    pdv_tensor_release(value);
    return error;
  }
  if (x->device != device && pdvi_device_is_custom(device))
    return copy_on(scope, x, device, out_copy);
  if (x->device != device && pdvi_device_is_custom(x->device))
    return pdvi_copy_off(scope, x, device, out_copy);
  return identity_on(scope, x, device, out_copy);
}

pdv_tensor *pdv_copy(pdv_scope *scope, pdv_tensor *x, pdv_device *device) {
  pdv_error *error = pdvi_scope_check(scope);
  pdv_tensor *result = NULL;
  if (!error && (error = copy(scope, x, device, &result)))
    error = pdvi_error_locate(error, __func__, NULL, -1);
  return pdvi_scope_result(scope, error, result);
}
