/* Explicit copies, which custom devices take through their own two slots. */
#include <pardev/gradient.h>

#include "base/error.h"
#include "runtime/host_data.h"
#include "runtime/recorder.h"
#include "runtime/scope.h"

static pdv_tensor *copy_to_component(void *state, pdv_scope *scope, pdv_tensor *x) {
  (void)state;
  pdv_tensor *part = pdv_copy(scope, x, scope->device->components[0]);
  return pdv_pack(scope, &part, 1);
}

static pdv_error *copy_on(pdv_scope *scope, pdv_tensor *x, pdv_device *device,
                          pdv_tensor **out_copy) {
  if (!device->table.copy_on && device->component_count != 1)
    return pdv_error_new(PDV_UNIMPLEMENTED, "%s cannot copy tensors on; use pdv_pack",
                         device->short_name.text);
  pdv_error *error = pdvi_device_check_present(device);
  if (error) return error;
  pdv_scope *inner = pdvi_scope_nest_on(scope, device);
  error = pdv_error_retain(pdv_scope_error(inner)); /* a slot is promised a scope with a device */
  if (!error) error = pdv_tensor_wait(x, inner);
  pdv_tensor *copy = error ? NULL
                           : (device->table.copy_on ? device->table.copy_on
                                                    : copy_to_component)(device->state, inner, x);
  if (copy && copy->device && copy->device != device && !pdv_scope_error(inner))
    error = pdv_error_new(PDV_INTERNAL, "the device's copy is on another device");
  return pdvi_close_with_result(inner, error, copy, x, out_copy);
}

static pdv_error *cross(pdv_scope *scope, const pdvi_request *request) {
  pdv_tensor *x = NULL;
  pdv_error *error = pdvi_scope_resolve(scope, request->inputs[0], "x", &x);
  if (error) return error;
  return pdvi_device_is_custom(scope->device)
             ? copy_on(scope, x, scope->device, request->outputs)
             : pdvi_copy_off(scope, x, scope->device, request->outputs);
}

/* Gradients are taken back to their tensor's device anyway. */
static void cross_back(pdv_scope *scope, const pdv_backward *backward) {
  (void)scope;
  backward->gradients[0] = backward->upstreams[0];
}

static const pdvi_op crossing_op = {.def = {.name = "pdv_copy", .gradient = cross_back},
                                    .role = PDVI_CROSSES_DEVICES};

/* An identity takes its turn in an async scope, whereas a slot runs at once. */
static pdv_error *move(pdv_scope *scope, pdv_tensor *x, pdv_device *device, bool by_slot,
                       pdv_tensor **out_copy) {
  pdv_device *requested = scope->device;
  scope->device = device;
  pdvi_request request = {.op = &crossing_op,
                          .name = crossing_op.def.name,
                          .inputs = &x,
                          .input_count = 1,
                          .outputs = out_copy,
                          .output_count = 1};
  pdv_error *error = by_slot ? pdvi_offer(scope->recorder, scope, &request, cross)
                             : pdv_execute(scope, "identity", &x, 1, NULL, 0, out_copy, 1);
  scope->device = requested;
  return error;
}

static pdv_error *copy(pdv_scope *scope, pdv_tensor *x, pdv_device *device, pdv_tensor **out_copy) {
  if (!device || device->context != scope->context)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "device is NULL or of another context");
  pdv_tensor *own = NULL;
  pdv_error *error = pdvi_scope_resolve(scope, x, "x", &own);
  if (error) return error;
  bool by_slot = own->device != device &&
                 (pdvi_device_is_custom(own->device) || pdvi_device_is_custom(device));
  if (!by_slot || !own->is_variable) return move(scope, x, device, by_slot, out_copy);
  /* The variable is first read in its turn. */
  pdv_tensor *value = NULL;
  error = move(scope, x, own->device, false, &value);
  if (!error) error = move(scope, value, device, true, out_copy);
  pdv_tensor_release(value);
  return error;
}

pdv_tensor *pdv_copy(pdv_scope *scope, pdv_tensor *x, pdv_device *device) {
  pdv_error *error = pdvi_scope_check(scope);
  pdv_tensor *result = NULL;
  if (!error && (error = copy(scope, x, device, &result)))
    error = pdvi_error_locate(error, __func__, NULL, -1);
  return pdvi_scope_result(scope, error, result);
}
