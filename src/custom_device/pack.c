#include "custom_device/pack.h"

#include <inttypes.h>

#include <pardev/gradient.h>

#include "base/error.h"
#include "runtime/attrs.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/recorder.h"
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
  if (!held) {
    pdv_tensor_release(whole);
    return pdvi_out_of_memory();
  }
  *out_whole = whole;
  for (int i = 0; i < count; i++) held[i] = pdv_tensor_retain(parts[i]);
  whole->is_variable = parts[0]->is_variable;
  pdvi_tensor_set_parts(whole, held);
  pdvi_tensor_settle(whole, NULL);
  return NULL;
}

static pdv_error *run_pack(pdv_scope *scope, const pdvi_request *request) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  error = pack(scope, request->inputs, request->input_count, request->outputs);
  return error ? pdvi_error_locate(error, "pdv_pack", NULL, -1) : NULL;
}

static pdv_error *unpack(pdv_scope *scope, pdv_tensor *x, int64_t index, pdv_tensor **out_part) {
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
    return pdv_error_new(PDV_INVALID_ARGUMENT, "index is %" PRId64 ", but x has %d parts", index,
                         x->device->component_count);
  *out_part = pdv_tensor_retain(parts[index]);
  return NULL;
}

static int64_t index_in(const pdv_attr *attrs, int count) {
  return pdvi_attrs_find(attrs, count, "index")->i;
}

static pdv_error *run_unpack(pdv_scope *scope, const pdvi_request *request) {
  /* This alone works after the context has closed, since it is how a parallel tensor is read. */
  pdv_error *error = pdvi_scope_check_open(scope);
  if (error) return error;
  error = unpack(scope, request->inputs[0], index_in(request->attrs, request->attr_count),
                 request->outputs);
  return error ? pdvi_error_locate(error, "pdv_unpack", NULL, -1) : NULL;
}

static pdv_error *perform(pdv_scope *scope, const pdvi_request *request) {
  pdv_error *error = pdvi_request_check_form(request);
  if (error) return pdvi_error_locate(error, request->name, NULL, -1);
  return pdvi_offer(scope->recorder, scope, request,
                    request->op->role == PDVI_UNPACKS ? run_unpack : run_pack);
}

pdv_tensor *pdv_pack(pdv_scope *scope, pdv_tensor *const *parts, int count) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return pdv_scope_fail(scope, error);
  pdv_tensor *whole = NULL;
  pdvi_request request = {.op = pdvi_registry_find(&scope->context->registry, "pack"),
                          .name = __func__,
                          .inputs = parts,
                          .input_count = count,
                          .outputs = &whole,
                          .output_count = 1};
  error = pdvi_offer(scope->recorder, scope, &request, run_pack);
  return pdvi_scope_result(scope, error, whole);
}

pdv_tensor *pdv_unpack(pdv_scope *scope, pdv_tensor *x, int index) {
  return pdv_apply(scope, "unpack", &x, 1, &(pdv_attr){"index", PDV_ATTR_INT, .i = index}, 1);
}

static void pack_gradient(pdv_scope *scope, const pdv_backward *backward) {
  for (int i = 0; i < backward->input_count; i++)
    backward->gradients[i] = pdv_unpack(scope, backward->upstreams[0], i);
}

pdv_tensor *pdvi_zeros_like(pdv_scope *scope, pdv_tensor *x) {
  static const pdv_attr zero = {"value", PDV_ATTR_INT, .i = 0};
  if (!x->device || !pdvi_device_is_composite(x->device) || pdvi_scope_is_symbolic(scope))
    return pdv_apply(scope, "full", &x, 1, &zero, 1);
  return pdvi_pack_among_zeros(scope, x, -1, NULL);
}

pdv_tensor *pdvi_pack_among_zeros(pdv_scope *scope, pdv_tensor *like, int64_t index,
                                  pdv_tensor *part) {
  pdv_device *device = like->device;
  pdv_tensor **parts = pdvi_allocate((size_t)device->component_count * sizeof *parts);
  if (!parts) return pdv_scope_fail(scope, pdvi_out_of_memory());
  for (int i = 0; i < device->component_count; i++) {
    pdv_scope_set_device(scope, device->components[i]);
    parts[i] = i == index ? part : pdvi_zeros_like(scope, pdv_unpack(scope, like, i));
  }
  pdv_scope_set_device(scope, device);
  pdv_tensor *whole = pdv_pack(scope, parts, device->component_count);
  pdvi_free(parts);
  return whole;
}

static void unpack_gradient(pdv_scope *scope, const pdv_backward *backward) {
  int64_t index = index_in(backward->attrs, backward->attr_count);
  backward->gradients[0] =
      pdvi_pack_among_zeros(scope, backward->inputs[0], index, backward->upstreams[0]);
}

pdv_error *pdvi_packing_register(pdv_context *context) {
  static const pdv_attr_def index = {"index", PDV_ATTR_INT, true};
  pdv_op_def packing = {.name = "pack",
                        .summary = "One tensor of a part on each of the device's components",
                        .inputs = {"parts"},
                        .min_inputs = 1,
                        .max_inputs = PDV_MAX_REPLICAS,
                        .output_count = 1,
                        .flags = PDV_OP_IMPORTS,
                        .gradient = pack_gradient};
  pdv_op_def unpacking = {.name = "unpack",
                          .summary = "One part of a parallel or composite tensor",
                          .inputs = {"x"},
                          .min_inputs = 1,
                          .output_count = 1,
                          .attrs = &index,
                          .attr_count = 1,
                          .flags = PDV_OP_IMPORTS,
                          .gradient = unpack_gradient};
  pdv_error *error = pdvi_op_define_performed(context, packing, PDVI_CROSSES_DEVICES, perform);
  return error ? error : pdvi_op_define_performed(context, unpacking, PDVI_UNPACKS, perform);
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
