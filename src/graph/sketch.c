#include "graph/sketch.h"

#include "base/dtype.h"
#include "base/error.h"
#include "runtime/context.h"
#include "runtime/executor.h"

/* A handle with no device would be taken for a failed op's. */
static pdv_error *make_symbol(const pdvi_sketch *sketch, pdv_context *context, pdv_tensor *tensor) {
  tensor->device = pdvi_context_retain_host(context);
  atomic_init(&tensor->holds_device, tensor->device != NULL);
  pdvi_tensor_settle(tensor, sketch->no_value);
  return tensor->device ? NULL : pdvi_context_closed_error();
}

/* The plain device that the scope asks for, retained; NULL if it asks for none. */
static pdv_error *find_device(const pdv_scope *scope, pdv_device **out_device) {
  pdv_context *context = scope->context;
  *out_device = pdv_device_retain(scope->device);
  if (scope->device && pdvi_device_is_custom(scope->device))
    return pdv_error_new(PDV_UNIMPLEMENTED,
                         "a node cannot be placed on the custom device %s; call the whole function "
                         "there",
                         scope->device->short_name.text);
  if (scope->device || pdvi_name_matches(&scope->pattern, &pdvi_any_name)) return NULL;
  pthread_mutex_lock(&context->lock);
  for (int i = 0; !*out_device && i < context->device_count; i++) {
    pdv_device *device = context->devices[i];
    if (!pdvi_device_is_custom(device) && pdvi_name_matches(&scope->pattern, &device->name))
      *out_device = pdv_device_retain(device);
  }
  pthread_mutex_unlock(&context->lock);
  if (*out_device || context->options.soft_placement) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "no device matches %s",
                       pdvi_name_format_short(&scope->pattern).text);
}

static pdv_error *check_recordable(const pdvi_request *request) {
  if (!request->op) return pdv_error_new(PDV_NOT_FOUND, "no op of that name is registered");
  if (request->op->role == PDVI_CROSSES_DEVICES)
    return pdv_error_new(PDV_UNIMPLEMENTED, "it cannot be recorded; do it outside the function");
  return NULL;
}

static pdv_error *add_node(pdvi_sketch *sketch, pdv_scope *scope, const pdvi_request *request) {
  if (request->op->role == PDVI_UNPACKS)
    request->outputs[0]->is_variable = request->inputs[0]->is_variable;
  pdv_device *device = NULL;
  pdv_error *error = find_device(scope, &device);
  for (int i = 0; !error && i < request->output_count; i++)
    error = make_symbol(sketch, scope->context, request->outputs[i]);
  if (!error && request->op->role == PDVI_CONSTANT) {
    pdvi_node constant = {.op = request->op, .device = device, .tensor = request->inputs[0]};
    error = pdvi_recording_add_leaf(&sketch->recording, constant, request->outputs[0]);
  } else if (!error) {
    error = pdvi_recording_add_op(&sketch->recording, request, device);
  }
  pdv_device_release(device);
  return error;
}

static pdv_error *record(pdvi_recorder *self, pdv_scope *scope, const pdvi_request *request,
                         pdvi_perform_fn *perform) {
  (void)perform;
  pdvi_sketch *sketch = (pdvi_sketch *)self;
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  error = sketch->recording.graph
              ? check_recordable(request)
              : pdv_error_new(PDV_FAILED_PRECONDITION, "the function has been ended");
  if (!error) error = pdvi_request_outline(scope, request);
  if (!error && (error = add_node(sketch, scope, request)))
    pdvi_tensors_release(request->outputs, request->output_count);
  return error ? pdvi_error_locate(error, request->name, NULL, -1) : NULL;
}

static void destroy(pdvi_recorder *self) {
  pdvi_sketch *sketch = (pdvi_sketch *)self;
  pdvi_recording_clear(&sketch->recording);
  pdvi_table_free(&sketch->by_name);
  pdv_error_release(sketch->no_value);
  pdvi_free(sketch->name);
  pdvi_free(sketch);
}

static pdvi_recorder *new_sketch(const char *name) {
  pdvi_sketch *sketch = pdvi_allocate_zeroed(sizeof *sketch);
  if (!sketch) return NULL;
  sketch->name = pdvi_copy_string(name);
  sketch->no_value = pdv_error_new(
      PDV_FAILED_PRECONDITION,
      "the tensor is a symbol from the recording of \"%s\", and has no value or shape", name);
  pdvi_recorder base = {.is_symbolic = true, .record = record, .destroy = destroy};
  if (pdvi_recording_init(&sketch->recording, base, NULL) && sketch->name)
    return &sketch->recording.base;
  destroy(&sketch->recording.base);
  return NULL;
}

pdv_scope *pdvi_sketch_open(pdv_context *context, pdvi_sketch *sketch, const char *name) {
  pdv_device *host = context ? pdvi_context_retain_host(context) : NULL;
  pdv_scope *scope = pdv_scope_open(host);
  pdv_device_release(host);
  if (pdv_scope_error(scope)) return scope;
  pdvi_scope_place(scope, NULL, &pdvi_any_name);
  scope->recorder = sketch ? pdvi_recorder_retain(&sketch->recording.base) : new_sketch(name);
  if (!scope->recorder) pdv_scope_fail(scope, pdvi_out_of_memory());
  return scope;
}

pdvi_sketch *pdvi_sketch_of(const pdv_scope *scope) {
  pdvi_recorder *recorder = scope ? scope->recorder : NULL;
  while (recorder && recorder->record != record) recorder = recorder->below;
  return recorder && ((pdvi_recording *)recorder)->graph ? (pdvi_sketch *)recorder : NULL;
}

pdv_error *pdvi_sketch_make_symbol(pdv_scope *scope, pdv_dtype dtype, bool is_variable,
                                   pdv_tensor **out_symbol) {
  const pdvi_sketch *sketch = pdvi_sketch_of(scope);
  if (!sketch) return pdv_error_new(PDV_FAILED_PRECONDITION, "the scope records no function");
  pdv_error *error = pdvi_count_elements(dtype, 0, NULL, &(int64_t){0});
  if (error) return error;
  *out_symbol = pdvi_tensor_new(scope->runner->records, NULL, dtype, 0);
  if (!*out_symbol) return pdvi_out_of_memory();
  (*out_symbol)->is_variable = is_variable;
  error = make_symbol(sketch, scope->context, *out_symbol);
  if (error) pdvi_tensors_release(out_symbol, 1);
  return error;
}

pdv_error *pdvi_sketch_add_source(pdv_scope *scope, pdv_dtype dtype, bool is_variable,
                                  pdv_tensor *tensor, pdv_tensor **out_symbol) {
  pdv_tensor *symbol = NULL;
  pdv_error *error = pdvi_sketch_make_symbol(scope, dtype, is_variable, &symbol);
  if (!error)
    error = pdvi_recording_add_leaf(&pdvi_sketch_of(scope)->recording,
                                    (pdvi_node){.tensor = tensor}, symbol);
  *out_symbol = error ? NULL : symbol;
  pdv_tensor_release(symbol);
  return error;
}
