#include "custom_device/handler.h"

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/host_data.h"
#include "runtime/scope.h"

static const pdv_tensor *first_variable(const pdvi_job *job) {
  for (int i = 0; i < job->input_count; i++)
    if (job->inputs[i]->is_variable) return job->inputs[i];
  return NULL;
}

static bool has_request(const pdv_scope *scope) {
  return scope->device || !pdvi_name_matches(&scope->pattern, &pdvi_any_name);
}

/* The one custom device that holds inputs, or NULL. Devices beneath `named` do not count: whoever
 * asks for the outer device means it. */
static pdv_error *find_holder(const pdvi_job *job, const pdv_device *named,
                              pdv_device **out_holder) {
  for (int i = 0; i < job->input_count; i++) {
    pdv_device *device = job->inputs[i]->device;
    if (device == *out_holder || !pdvi_device_is_custom(device) ||
        (named && device != named && pdvi_device_wraps(named, device)))
      continue;
    if (*out_holder)
      return pdv_error_new(PDV_INVALID_ARGUMENT,
                           "its inputs are on two custom devices, %s and %s; copy or unpack one",
                           (*out_holder)->short_name.text, device->short_name.text);
    *out_holder = device;
  }
  return NULL;
}

/* The custom device that gets an op with inputs on `holder`, or NULL for ordinary placement. */
static pdv_device *choose(pdvi_job *job, pdv_device *holder, pdv_device *named) {
  pdv_pin pin =
      holder->table.pin ? holder->table.pin(holder->state, pdvi_job_call(job)) : PDV_PIN_NO_OPINION;
  if (pin == PDV_PIN_YES) return holder;
  if (pin == PDV_PIN_NO) return named;
  const pdv_tensor *variable = first_variable(job);
  if (variable) return variable->device == holder ? holder : named;
  return has_request(job->scope) ? named : holder;
}

static pdv_error *note_request(pdvi_job *job) {
  const pdv_scope *scope = job->scope;
  job->request = pdvi_record_new(scope->runner->records, sizeof *job->request);
  if (!job->request) return pdvi_out_of_memory();
  job->request->name = scope->device ? scope->device->full_name : pdvi_name_format(&scope->pattern);
  return NULL;
}

/* The plain device that the scope asks for, or else the host; retained. */
static pdv_device *copy_destination(const pdv_scope *scope) {
  if (scope->device) return pdv_device_retain(scope->device);
  pdv_context *context = scope->context;
  pthread_mutex_lock(&context->lock);
  pdv_device *device = pdvi_device_match(context, &scope->pattern);
  if (!device || pdvi_device_is_custom(device)) device = context->host;
  pdv_device_retain(device);
  pthread_mutex_unlock(&context->lock);
  return device;
}

static pdv_error *copy_inputs_off(pdvi_job *job) {
  pdv_device *destination = copy_destination(job->scope);
  pdv_error *error = destination ? NULL : pdvi_context_closed_error();
  for (int i = 0; !error && i < job->input_count; i++) {
    if (!pdvi_device_is_custom(job->inputs[i]->device)) continue;
    pdv_tensor *copy = NULL;
    if (pdvi_has_bit(job->op->def.updated_inputs, i))
      error = pdv_error_new(PDV_INVALID_ARGUMENT, "%s is a variable on %s, and cannot move",
                            pdv_call_input_name(pdvi_job_call(job), i),
                            job->inputs[i]->device->short_name.text);
    else
      error = pdvi_copy_off(job->scope, job->inputs[i], destination, &copy);
    if (!error) pdvi_job_replace_input(job, i, copy);
  }
  pdv_device_release(destination);
  return error;
}

__attribute__((noinline)) static pdv_error *apply_rules(pdvi_job *job) {
  pdv_device *requested = job->scope->device;
  pdv_device *named = requested && pdvi_device_is_custom(requested) ? requested : NULL;
  pdv_device *holder = NULL;
  pdv_error *error = find_holder(job, named, &holder);
  if (error) return error;
  pdv_device *chosen = holder ? choose(job, holder, named) : named;
  if (chosen) {
    pdvi_job_call(job)->device = chosen;
    return chosen == named ? NULL : note_request(job);
  }
  error = holder ? copy_inputs_off(job) : NULL;
  return error ? error : pdvi_place(job);
}

/* Each op of the body is placed in its turn, so the inputs stay where they are. */
__attribute__((noinline)) static pdv_error *place_body(pdvi_job *job) {
  pdvi_job_call(job)->device = copy_destination(job->scope);
  job->holds_device = true;
  return pdvi_job_call(job)->device ? NULL : pdvi_context_closed_error();
}

pdv_error *pdvi_handle_op(pdvi_job *job) {
  /* With every input on the device that was asked for, each rule leads there. */
  pdv_device *requested = job->scope->device;
  if (job->op->role == PDVI_RUNS_OPS) return place_body(job);
  if (!requested) return apply_rules(job);
  bool is_at_home = true;
  for (int i = 0; i < job->input_count; i++) is_at_home &= job->inputs[i]->device == requested;
  if (!is_at_home) return apply_rules(job);
  if (!pdvi_device_is_custom(requested)) return pdvi_place(job);
  pdvi_job_call(job)->device = requested;
  return NULL;
}
