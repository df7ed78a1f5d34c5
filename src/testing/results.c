#include "testing/results.h"

#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/transfer.h"
#include "runtime/variable.h"

int pdvi_result_count(const pdv_call *call) {
  return call->job->output_count + __builtin_popcount(call->job->op->def.updated_inputs);
}

pdv_tensor *pdvi_result_at(const pdv_call *call, int index) {
  if (index < call->job->output_count) return pdvi_call_outputs(call)[index];
  uint32_t updated = call->job->op->def.updated_inputs;
  for (int i = call->job->output_count; i < index; i++) updated &= updated - 1;
  return pdvi_call_given_input(call, __builtin_ctz(updated));
}

pdv_error *pdvi_results_await(pdv_call *call) {
  pdvi_waiter waiter = pdvi_waiter_at(&call->holds, true);
  pdv_error *error = NULL;
  while (!error && atomic_load(&call->holds) > 1) error = pdvi_call_pause(call, &waiter);
  return error ? error : pdv_error_retain(call->error);
}

pdv_error *pdvi_result_read(pdv_call *call, int index, pdvi_values *out_values) {
  *out_values = (pdvi_values){0};
  pdv_tensor *result = pdvi_result_at(call, index);
  if (result->storage == PDVI_HOLDS_NOTHING)
    return pdv_error_new(PDV_INTERNAL, "output %d was given no memory", index);
  if (result->storage == PDVI_HOLDS_VALUE) result = *pdvi_variable_slot(result);
  /* An output is pending until the call ends, so it is read through a twin that is ready. */
  pdv_tensor *twin = pdvi_tensor_new(call->executor->records, call->device, result->array.dtype, 0);
  if (!twin) return pdvi_out_of_memory();
  pdvi_tensor_copy_shape(twin, result);
  pdvi_tensor_share(twin, result);
  pdvi_tensor_settle(twin, NULL);
  pdv_error *error = pdvi_values_read(NULL, twin, out_values);
  pdv_tensor_release(twin);
  return error;
}

/* `out_tensor` is set after an error too. */
static pdv_error *place_on_device(pdv_call *call, const pdv_array *value, pdv_tensor **out_tensor) {
  if (pdvi_device_is_custom(call->device)) {
    pdv_scope *scope = pdv_call_open_scope(call);
    pdv_scope_set_placement(scope, ""); /* which leaves a constant on the host */
    pdv_tensor *host = pdv_constant(scope, value->dtype, value->rank, value->dims, value->data);
    *out_tensor = pdv_tensor_retain(pdv_copy(scope, host, call->device));
    return pdv_scope_close(scope);
  }
  pdv_tensor *tensor = pdvi_tensor_new(call->executor->records, call->device, value->dtype, 0);
  if (!(*out_tensor = tensor)) return pdvi_out_of_memory();
  pdv_error *error = pdvi_tensor_set_shape(tensor, value->rank, value->dims);
  if (!error) error = pdvi_tensor_allocate(call->executor, tensor);
  if (!error) error = pdvi_upload(call->executor, tensor, 0, value->data, pdvi_bytes_of(value));
  pdvi_tensor_settle(tensor, NULL);
  return error;
}

static void replace_value(pdv_call *call, pdv_tensor **slot, pdv_tensor *value) {
  /* The call borrows the value of a variable that it updates in place. */
  for (uint32_t bits = call->job->op->def.updated_inputs; bits; bits &= bits - 1)
    if (call->tensors[__builtin_ctz(bits)] == *slot) call->tensors[__builtin_ctz(bits)] = value;
  pdv_tensor_release(*slot);
  *slot = pdv_tensor_retain(value);
}

pdv_error *pdvi_result_replace(pdv_call *call, int index, const pdv_array *value) {
  pdv_tensor *result = pdvi_result_at(call, index);
  if (result->is_variable && result->storage != PDVI_HOLDS_VALUE)
    return pdv_error_new(PDV_UNIMPLEMENTED, "only %s can change the variables that it keeps",
                         call->device->short_name.text);
  pdv_tensor *fresh = NULL;
  pdv_error *error = place_on_device(call, value, &fresh);
  if (!error && result->is_variable) {
    replace_value(call, pdvi_variable_slot(result), fresh);
  } else if (!error) {
    pdvi_tensor_share_instead(result, fresh);
  }
  pdv_tensor_release(fresh);
  return error;
}
