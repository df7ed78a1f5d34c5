#include "custom_device/forward.h"

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/scope.h"

static pdv_error *check_can_spawn(const pdv_call *call) {
  if (call->children) return pdv_error_new(PDV_INTERNAL, "the call has been forwarded already");
  for (int i = 0; i < call->job->input_count; i++)
    if (call->tensors[i]->device == call->device && !pdvi_tensor_parts(call->tensors[i]))
      return pdv_error_new(PDV_INVALID_ARGUMENT, "%s holds a payload, and has no parts to forward",
                           pdv_call_input_name(call, i));
  for (int i = 0; i < call->job->output_count; i++) {
    const pdv_tensor *output = pdvi_call_outputs(call)[i];
    if (pdvi_tensor_parts(output) || output->storage != PDVI_HOLDS_NOTHING)
      return pdv_error_new(PDV_INTERNAL, "output %d is set already", i);
  }
  return NULL;
}

static bool make_pending_parts(pdv_tensor *output, pdvi_recycler *records) {
  const pdv_device *device = output->device;
  pdv_tensor **parts = pdvi_tensor_make_parts(output, records);
  if (!parts) return false;
  for (int i = 0; i < device->component_count; i++) {
    parts[i] = pdvi_tensor_new(records, NULL, output->array.dtype, 0);
    if (!parts[i]) {
      pdvi_tensor_release_parts(output, parts);
      return false;
    }
    parts[i]->device = device->components[i];
    parts[i]->is_variable = output->is_variable;
  }
  pdvi_tensor_set_parts(output, parts);
  return true;
}

/* `kernel` is the one before's, which is nearly always this one's too. */
static const pdvi_kernel *init_child(pdv_call *call, int index, int replica, bool in_team,
                                     const pdvi_kernel *kernel) {
  pdvi_job *job = call->job;
  pdv_device *parent_device = call->device;
  pdv_device *device = parent_device->components[index];
  pdv_call *child = pdvi_call_child(call, index);
  pdvi_call_init(child, job, call, replica, in_team);
  child->device = device;
  child->index = (int16_t)index;
  bool all_parts = true;
  for (int i = 0, count = job->input_count + job->output_count; i < count; i++) {
    pdv_tensor *whole = call->tensors[i];
    bool is_split = whole->device == parent_device;
    child->tensors[i] = is_split ? pdvi_tensor_parts(whole)[index] : whole;
    all_parts &= is_split;
  }
  if (kernel && kernel->type_id == device->type_id && !pdvi_device_is_custom(device) &&
      !device->proxy)
    child->kernel = kernel;
  /* Parts are where they belong, so with a kernel in hand there is nothing to check. */
  if (!child->kernel || !all_parts ||
      pdvi_events_wanted(&device->context->events, PDV_EVENT_PLACEMENT))
    pdvi_call_fail(child, pdvi_call_prepare(child));
  return child->kernel;
}

pdv_error *pdvi_call_spawn(pdv_call *call, bool as_replicas) {
  const pdvi_job *job = call->job;
  pdvi_recycler *records = call->executor->records;
  pdv_error *error = check_can_spawn(call);
  if (error) return error;
  for (int i = 0; i < job->output_count; i++)
    if (!make_pending_parts(pdvi_call_outputs(call)[i], records)) return pdvi_out_of_memory();

  int count = call->device->component_count;
  size_t stride = pdvi_call_bytes(job->input_count + job->output_count);
  call->children = pdvi_record_new(records, sizeof *call->children + (size_t)count * stride);
  if (!call->children) return pdvi_out_of_memory();
  call->children->count = count;
  call->children->stride = stride;
  if (atomic_load_explicit(&call->holds, memory_order_acquire) == 1)
    atomic_store_explicit(&call->holds, 1 + count, memory_order_relaxed);
  else
    atomic_fetch_add(&call->holds, count);
  int replica = call->replica;
  const pdvi_kernel *kernel = NULL;
  for (int i = 0; i < count; i++) {
    kernel = init_child(call, i, replica, as_replicas || call->in_team, kernel);
    replica = pdvi_fleet_advance(job->fleet, replica, call->device->components[i]->replica_count);
  }
  return NULL;
}

static bool is_executing(const pdv_call *call) {
  return call && call->device && pdvi_device_is_custom(call->device);
}

pdv_error *pdv_call_forward(pdv_call *call) {
  if (!is_executing(call) || call->device->component_count != 1)
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "pdv_call_forward needs a call on a device with one component");
  pdv_error *error = pdvi_call_spawn(call, false);
  if (error) return error;
  pdv_call *child = pdvi_call_child(call, 0);
  child->executor = call->executor;
  pdvi_call_run(child);
  return NULL;
}

pdv_scope *pdv_call_open_scope(pdv_call *call) {
  if (!call || !call->device) return pdv_scope_open(NULL);
  pdv_scope *scope = pdvi_scope_open_within(call);
  if (!is_executing(call))
    pdv_scope_fail(scope, pdv_error_new(PDV_INVALID_ARGUMENT,
                                        "%s is for a custom device's `execute`, not for a kernel",
                                        __func__));
  return scope;
}

pdv_error *pdv_call_set_output(pdv_call *call, int output, pdv_tensor *tensor) {
  if (!is_executing(call) || !tensor)
    return pdvi_null_argument(__func__, "a device's call, or tensor,");
  return pdvi_call_set_output(call, output, tensor);
}

pdv_error *pdvi_call_set_output(pdv_call *call, int output, pdv_tensor *tensor) {
  if (pdvi_tensor_poison(tensor)) return pdv_error_retain(tensor->poison);
  pdv_tensor *slot =
      output >= 0 && output < call->job->output_count ? pdvi_call_outputs(call)[output] : NULL;
  if (!slot || pdvi_tensor_parts(slot) || slot->storage != PDVI_HOLDS_NOTHING)
    return pdv_error_new(PDV_INTERNAL, "output %d does not exist, or is set already", output);
  if (tensor->device != call->device || pdvi_tensor_is_pending(tensor))
    return pdv_error_new(PDV_INTERNAL, "output %d must be ready, and on this device", output);
  pdv_tensor **given = pdvi_tensor_parts(tensor);
  if (call->job->op->role == PDVI_UNKNOWN_OP) {
    slot->array.dtype = tensor->array.dtype;
    slot->is_variable = tensor->is_variable;
  } else if (tensor->array.dtype != slot->array.dtype) {
    return pdv_error_new(PDV_INTERNAL, "output %d must be %s, not %s", output,
                         pdv_dtype_name(slot->array.dtype), pdv_dtype_name(tensor->array.dtype));
  } else if (given && tensor->is_variable != slot->is_variable) {
    return pdv_error_new(PDV_INTERNAL, "output %d must %sbe a variable", output,
                         slot->is_variable ? "" : "not ");
  }
  if (!given) {
    pdvi_tensor_copy_shape(slot, tensor);
    pdvi_tensor_share(slot, tensor);
    return NULL;
  }
  pdv_tensor **parts = pdvi_tensor_make_parts(slot, call->executor->records);
  if (!parts) return pdvi_out_of_memory();
  for (int i = 0; i < call->device->component_count; i++) parts[i] = pdv_tensor_retain(given[i]);
  pdvi_tensor_set_parts(slot, parts);
  return NULL;
}
