/* Where the trace layer meets contexts and calls. */
#include "runtime/tracing.h"

#include "runtime/attrs.h"
#include "runtime/context.h"
#include "trace/trace.h"

static pdv_error *check(const char *function, const pdv_context *context, const void *out,
                        const char *out_name) {
  if (!context || !out) return pdvi_null_argument(function, context ? out_name : "context");
  return pdvi_context_check_process(context);
}

pdv_error *pdv_programs_list(pdv_context *context, pdv_program_list **out_list) {
  if (out_list) *out_list = NULL;
  pdv_error *error = check(__func__, context, out_list, "out_list");
  return error ? error : pdvi_programs_list(context->tracer, out_list);
}

pdv_error *pdv_trace_start(pdv_context *context, const pdv_trace_options *options,
                           pdv_trace **out_trace) {
  if (out_trace) *out_trace = NULL;
  pdv_trace_options chosen;
  pdv_error *error = check(__func__, context, out_trace, "out_trace");
  if (!error) error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  return error ? error : pdvi_trace_start(context->tracer, &chosen, out_trace);
}

/* `call` may be NULL. */
static void place(pdvi_trace_slice *slice, const pdv_device *device, const pdv_call *call) {
  slice->device = device ? device->short_name.text : NULL;
  slice->is_replica = call && call->in_team;
  slice->replica = call ? call->replica : 0;
}

void pdvi_trace_in_scope(const pdv_scope *scope, pdvi_trace_slice slice, int64_t began) {
  place(&slice, scope->device, scope->within);
  pdvi_track_add(&scope->runner->track, &slice, began);
}

/* One op may stand for several kinds of collective, and then says which in an attribute. */
static pdvi_trace_slice describe_collective(const pdv_call *call) {
  const pdvi_job *job = call->job;
  const pdv_attr *kind = pdvi_attrs_find(job->attrs, job->attr_count, "collective");
  pdvi_trace_slice slice = {.kind = PDVI_SLICE_COLLECTIVE,
                            .name = kind && kind->type == PDV_ATTR_TEXT ? kind->text : job->name};
  for (int i = 0; i < job->input_count; i++)
    if (!call->tensors[i]->is_variable) slice.value += (int64_t)pdvi_tensor_bytes(call->tensors[i]);
  return slice;
}

pdv_error *pdvi_trace_kernel(pdv_call *call) {
  int64_t began = pdvi_now();
  pdv_error *error = pdvi_kernel_run(call);
  pdvi_trace_slice slice = {.kind = PDVI_SLICE_OP, .name = call->job->name};
  if (call->job->op->def.flags & PDV_OP_COLLECTIVE) slice = describe_collective(call);
  place(&slice, call->device, call);
  pdvi_track *track = &call->executor->track;
  pdvi_track_add(track, &slice, began);
  slice.kind = PDVI_SLICE_MEMORY;
  slice.name = "";
  slice.value =
      atomic_load_explicit(&call->device->counters[PDV_COUNT_BYTES_HELD], memory_order_relaxed);
  pdvi_track_add(track, &slice, began);
  return error;
}

void pdvi_trace_copy(pdv_executor *executor, const char *name, const pdv_device *device,
                     size_t bytes, int64_t began) {
  if (!executor) return;
  pdvi_trace_slice slice = {.kind = PDVI_SLICE_COPY, .name = name, .value = (int64_t)bytes};
  place(&slice, device, NULL);
  pdvi_track_add(&executor->track, &slice, began);
}
