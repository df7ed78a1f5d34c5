/* The call record, as rules, kernels and devices see it. */
#include "base/error.h"
#include "runtime/attrs.h"
#include "runtime/buffer.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/queue.h"

const char *pdv_call_op(const pdv_call *call) { return call ? call->job->name : ""; }

const pdv_op_def *pdv_call_op_def(const pdv_call *call) {
  return call && call->job->op->role != PDVI_UNKNOWN_OP ? &call->job->op->def : NULL;
}

pdv_device *pdv_call_device(const pdv_call *call) { return call ? call->device : NULL; }

int pdv_call_input_count(const pdv_call *call) { return call ? call->job->input_count : 0; }

int pdv_call_output_count(const pdv_call *call) { return call ? call->job->output_count : 0; }

pdv_tensor *pdv_call_input_tensor(const pdv_call *call, int index) {
  return call && (unsigned)index < (unsigned)call->job->input_count ? call->tensors[index] : NULL;
}

static pdv_tensor *output_tensor(const pdv_call *call, int index) {
  return call && (unsigned)index < (unsigned)call->job->output_count
             ? pdvi_call_outputs(call)[index]
             : NULL;
}

const pdv_array *pdv_call_input(const pdv_call *call, int index) {
  const pdv_tensor *input = pdv_call_input_tensor(call, index);
  return input ? &input->array : NULL;
}

const pdv_array *pdv_call_output(const pdv_call *call, int index) {
  const pdv_tensor *output = output_tensor(call, index);
  return output ? &output->array : NULL;
}

pdv_tensor *pdvi_call_given_input(const pdv_call *call, int index) {
  if (!call->parent) return call->job->inputs[index];
  pdv_tensor *input = call->parent->tensors[index];
  return input->device == call->parent->device ? pdvi_tensor_parts(input)[call->index] : input;
}

const char *pdv_call_input_name(const pdv_call *call, int index) {
  if (!call || index < 0) return "";
  const pdv_op_def *def = &call->job->op->def;
  if (index >= PDVI_COUNT_OF(def->inputs)) index = PDVI_COUNT_OF(def->inputs) - 1;
  while (index >= 0 && !def->inputs[index]) index--;
  return index < 0 ? "an input" : def->inputs[index];
}

const pdv_attr *pdv_call_attrs(const pdv_call *call, int *out_count) {
  if (out_count) *out_count = call ? call->job->attr_count : 0;
  return call ? call->job->attrs : NULL;
}

const pdv_attr *pdv_call_attr(const pdv_call *call, const char *name) {
  if (!call || !name || !call->job->attr_count) return NULL;
  return pdvi_attrs_find(call->job->attrs, call->job->attr_count, name);
}

int64_t pdv_call_int(const pdv_call *call, const char *name, int64_t fallback) {
  const pdv_attr *attr = pdv_call_attr(call, name);
  if (!attr) return fallback;
  if (attr->type == PDV_ATTR_BOOL) return attr->i != 0;
  return attr->type == PDV_ATTR_INT || attr->type == PDV_ATTR_DTYPE ? attr->i : fallback;
}

double pdv_call_float(const pdv_call *call, const char *name, double fallback) {
  const pdv_attr *attr = pdv_call_attr(call, name);
  if (attr && attr->type == PDV_ATTR_INT) return (double)attr->i;
  return attr && attr->type == PDV_ATTR_FLOAT ? attr->f : fallback;
}

const char *pdv_call_request(const pdv_call *call) {
  if (!call) return "";
  if (!call->parent && call->job->request) return call->job->request->name.text;
  return pdv_device_name(call->device);
}

bool pdv_call_is_nested(const pdv_call *call) { return call && call->in_team; }

int pdv_call_replica(const pdv_call *call) { return call ? call->replica : 0; }

int pdv_call_replica_count(const pdv_call *call) {
  return call && call->in_team ? call->job->replica_count : 1;
}

int pdv_call_local_replica(const pdv_call *call) {
  return call && call->job->fleet ? call->job->fleet->local_index[call->replica]
                                  : pdv_call_replica(call);
}

int pdv_call_local_replica_count(const pdv_call *call) {
  return call && call->in_team && call->job->fleet ? call->job->fleet->local_count
                                                   : pdv_call_replica_count(call);
}

void pdv_call_set_dtype(pdv_call *call, int output, pdv_dtype dtype) {
  pdv_tensor *tensor = output_tensor(call, output);
  if (tensor && !tensor->device) tensor->array.dtype = dtype;
}

static pdv_error *misuse(const pdv_call *call, const char *function, int output,
                         const char *problem) {
  if (!call) return pdvi_null_argument(function, "call");
  return pdv_error_new(PDV_INTERNAL, "%s: output %d %s", function, output, problem);
}

/* Only a kernel's own outputs, and only until they have memory. */
static pdv_tensor *open_output(const pdv_call *call, int index) {
  pdv_tensor *output = output_tensor(call, index);
  return output && call->kernel && output->storage == PDVI_HOLDS_NOTHING ? output : NULL;
}

pdv_error *pdv_call_set_shape(pdv_call *call, int output, int rank, const int64_t *dims) {
  pdv_tensor *tensor = open_output(call, output);
  if (!tensor) return misuse(call, __func__, output, "does not exist, or has memory already");
  return pdvi_tensor_set_shape(tensor, rank, dims);
}

pdv_error *pdv_call_allocate(pdv_call *call, int output) {
  pdv_tensor *tensor = open_output(call, output);
  if (!tensor || tensor->array.rank == PDVI_NO_SHAPE)
    return misuse(call, __func__, output, "does not exist, has no shape, or has memory already");
  return pdvi_tensor_allocate(call->executor, tensor);
}

pdv_error *pdv_call_share(pdv_call *call, int output, int input) {
  pdv_tensor *tensor = open_output(call, output);
  pdv_tensor *source = pdv_call_input_tensor(call, input);
  if (!tensor || tensor->array.rank == PDVI_NO_SHAPE)
    return misuse(call, __func__, output, "does not exist, has no shape, or has memory already");
  if (!source || source->device != call->device || source->storage == PDVI_HOLDS_NOTHING ||
      pdvi_tensor_bytes(source) != pdvi_tensor_bytes(tensor) ||
      (pdvi_has_bit(call->kernel->def.host_inputs, input) &&
       !pdvi_device_has_host_memory(call->device)))
    return misuse(call, __func__, output, "needs an input of its size in the device's memory");
  pdvi_tensor_share(tensor, source);
  return NULL;
}

pdv_error *pdv_call_scratch(pdv_call *call, size_t bytes, void **out_data) {
  if (!call || !call->kernel || !out_data)
    return pdvi_null_argument(__func__, "a kernel's call, or out_data,");
  *out_data = NULL;
  if (bytes > INT64_MAX)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "%zu bytes of scratch are too many", bytes);
  pdv_tensor *scratch = pdvi_tensor_new(call->executor->records, call->device, PDV_UINT8, 0);
  if (!scratch) return pdvi_out_of_memory();
  pdvi_call_keep(call, scratch);
  scratch->array.count = (int64_t)bytes;
  pdv_error *error = pdvi_tensor_allocate_buffer(call->executor, scratch);
  if (!error) *out_data = scratch->array.data;
  return error;
}

const void *pdv_call_data(const pdv_call *call) {
  return call && call->kernel ? call->kernel->def.data : NULL;
}

void *pdv_call_state(const pdv_call *call) {
  return call && call->kernel && call->kernel_state ? call->kernel_state->state : NULL;
}

pdv_error *pdvi_call_open_queue(pdv_call *call) {
  if (call->queue) return NULL;
  pdv_error *error = pdvi_queue_for(call->executor, call->device, &call->queue);
  if (!error) pdvi_ref(&call->queue->refs);
  return error;
}

pdv_error *pdv_call_queue(pdv_call *call, void **out_queue) {
  if (!call || !call->device || !out_queue)
    return pdvi_null_argument(__func__, "a running call, or out_queue,");
  pdv_error *error = pdvi_call_open_queue(call);
  *out_queue = error ? NULL : call->queue->handle;
  return error;
}
