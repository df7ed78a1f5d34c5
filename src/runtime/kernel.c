/* The stock `execute`: brings the inputs to the device, makes the outputs, and runs the kernel. */
#include "base/error.h"
#include "base/float_mode.h"
#include "runtime/executor.h"
#include "runtime/fence.h"
#include "runtime/job.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"
#include "runtime/variable.h"

/* A copy whose bytes follow it in its own record. */
static pdv_error *copy_to_host(pdv_call *call, const pdv_tensor *input, pdv_tensor **out_copy) {
  size_t bytes = pdvi_tensor_bytes(input);
  pdv_tensor *copy =
      pdvi_tensor_new(call->executor->records, call->device, input->array.dtype, bytes);
  if (!copy) return pdvi_out_of_memory();
  pdvi_tensor_copy_shape(copy, input);
  copy->storage = PDVI_HOLDS_INLINE;
  copy->array.data = copy + 1;
  pdvi_tensor_settle(copy, NULL);
  *out_copy = copy;
  return pdvi_download(call->executor, copy->array.data, input, 0, bytes);
}

static void swap_input(pdv_call *call, int index, pdv_tensor *temporary) {
  if (!temporary) return;
  pdvi_call_keep(call, temporary);
  call->tensors[index] = temporary;
}

static pdv_error *bring_input(pdv_call *call, int index) {
  const pdv_op_def *op = &call->job->op->def;
  if (pdvi_has_bit(op->updated_inputs, index)) return NULL;
  pdv_tensor *brought = NULL;
  pdv_error *error = NULL;
  if (call->tensors[index]->is_variable) {
    error = pdvi_variable_snapshot(call, call->tensors[index], &brought);
    swap_input(call, index, brought);
    if (error) return error;
  }
  const pdv_tensor *input = call->tensors[index];
  brought = NULL;
  if (pdvi_has_bit(call->kernel->def.host_inputs, index)) {
    if (pdvi_tensor_on_host(input)) return NULL;
    /* On a device with host memory the kernel may share the copy, so it must be a real tensor. */
    error = pdvi_device_has_host_memory(call->device)
                ? pdvi_clone(call->executor, input, call->device, &brought)
                : copy_to_host(call, input, &brought);
  } else if (input->device != call->device && !(op->flags & PDV_OP_IMPORTS)) {
    error = pdvi_clone(call->executor, input, call->device, &brought);
  }
  swap_input(call, index, brought);
  return error;
}

/* Whether nothing but this job holds the input, at any level of wrapping. The whole comes first: as
 * long as another holds that, it can still unpack the part. */
static bool holds_input_alone(const pdv_call *call, int index) {
  const pdv_tensor *input = call->tensors[index];
  bool above = call->parent
                   ? call->parent->tensors[index] != input && holds_input_alone(call->parent, index)
                   : call->job->reporter || pdvi_has_bit(call->job->donated, index);
  return above && pdvi_is_unique(&input->refs);
}

static bool reuse_input(pdv_call *call, pdv_tensor *output) {
  for (int i = 0; i < call->job->input_count; i++) {
    pdv_tensor *input = call->tensors[i];
    if (!pdvi_tensor_owns_buffer(input) || input->device != call->device ||
        input->array.dtype != output->array.dtype || input->array.count != output->array.count ||
        pdvi_has_bit(call->job->op->def.updated_inputs, i) || !holds_input_alone(call, i))
      continue;
    output->buffer = input->buffer;
    output->array.data = input->array.data;
    output->storage = PDVI_HOLDS_BUFFER;
    input->storage = PDVI_HOLDS_NOTHING;
    return true;
  }
  return false;
}

static pdv_error *make_outputs(pdv_call *call) {
  const pdvi_job *job = call->job;
  pdv_error *error = job->op->def.shape_rule ? job->op->def.shape_rule(call) : NULL;
  if (call->kernel->def.flags & PDV_KERNEL_OWN_OUTPUTS) return error;
  /* Reuse depends on timing, and what an interceptor counts must not. */
  bool may_reuse = (job->reporter || job->donated) && job->op->def.flags & PDV_OP_ELEMENTWISE &&
                   !call->executor->interceptor;
  for (int i = 0; !error && i < job->output_count; i++) {
    pdv_tensor *output = pdvi_call_outputs(call)[i];
    if (output->array.rank != PDVI_NO_SHAPE && !(i == 0 && may_reuse && reuse_input(call, output)))
      error = pdvi_tensor_allocate(call->executor, output);
  }
  return error;
}

static pdvi_access access_to(const pdv_call *call, int index) {
  if (index < call->job->input_count)
    return pdvi_has_bit(call->job->op->def.updated_inputs, index) ? PDVI_WRITE : PDVI_READ;
  return call->tensors[index]->storage == PDVI_HOLDS_BUFFER ? PDVI_WRITE : PDVI_READ;
}

pdv_error *pdvi_kernel_invoke(pdv_call *call, pdv_call_fn *function) {
  const pdv_device *device = call->device;
  if (!device->table.run_kernel) return function(call);
  return device->table.run_kernel(device->state, call->queue->handle, function, call);
}

static pdv_error *run_between_fences(pdv_call *call) {
  int count = call->job->input_count + call->job->output_count;
  pdv_error *error = pdvi_call_open_queue(call);
  for (int i = 0; !error && i < count; i++)
    error = pdvi_fence_before(call->queue, call->tensors[i], access_to(call, i));
  if (error) return error;
  error = pdvi_kernel_invoke(call, call->kernel->def.run);
  /* A kernel that failed may have queued work before it did. */
  pdvi_fence *fence = NULL;
  error = pdvi_error_first(error, pdvi_fence_record(call->queue, &fence));
  for (int i = 0; i < count; i++)
    pdvi_fence_after(call->queue, fence, call->tensors[i], access_to(call, i));
  for (pdv_tensor *kept = call->temporaries; kept; kept = (pdv_tensor *)kept->block.next)
    if (pdvi_tensor_state(kept) == PDVI_PENDING) /* scratch */
      pdvi_fence_after(call->queue, fence, kept, PDVI_WRITE);
  pdvi_fence_report_to(pdvi_job_outermost(call->job)->reporter, call->queue, fence);
  pdvi_fence_release(fence);
  return error;
}

static pdv_error *prepare_and_run(pdv_call *call) {
  const pdv_kernel_def *kernel = &call->kernel->def;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < call->job->input_count; i++) {
    const pdv_tensor *input = call->tensors[i];
    if (input->is_variable || input->device != call->device || kernel->host_inputs)
      error = bring_input(call, i);
  }
  if (!error && call->job->op->def.updated_inputs) error = pdvi_variables_claim(call);
  if (!error) error = make_outputs(call);
  if (!error && kernel->create_state) error = pdvi_kernel_cache_attach(call);
  if (error) return error;
  pdvi_float_mode mode = pdvi_float_mode_enter();
  error = pdvi_device_has_fences(call->device) ? run_between_fences(call) : kernel->run(call);
  pdvi_float_mode_leave(mode);
  return error;
}

pdv_error *pdvi_kernel_run(pdv_call *call) {
  pdv_executor *executor = call->executor;
  executor->op = call->job->name;
  pdv_error *error = prepare_and_run(call);
  executor->op = NULL;
  return error;
}

void pdvi_kernel_finish(pdv_call *call) {
  if (call->claimed) pdvi_variables_release(call);
  for (int i = 0; !call->error && i < call->job->output_count; i++)
    if (pdvi_call_outputs(call)[i]->storage == PDVI_HOLDS_NOTHING)
      pdvi_call_fail(call, pdv_error_new(PDV_INTERNAL, "the kernel gave output %d no memory", i));
}
