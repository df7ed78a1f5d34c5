#include "graph/body.h"

#include "custom_device/forward.h"
#include "graph/runner.h"
#include "runtime/executor.h"
#include "runtime/frame.h"
#include "runtime/recorder.h"

void pdvi_body_release_functions(const pdvi_body *body) {
  for (int i = 0; i < PDVI_COUNT_OF(body->functions); i++)
    pdvi_function_release(body->functions[i]);
}

bool pdvi_body_may_meet(const pdvi_body *body) {
  for (int i = 0; i < PDVI_COUNT_OF(body->functions); i++)
    if (body->functions[i] && body->functions[i]->may_meet) return true;
  return false;
}

static void release_body(void *body) {
  pdvi_body_release_functions(body);
  pdvi_record_free(body);
}

static pdv_error *too_deep(pdv_scope *scope, const pdvi_body *body, const pdvi_request *request) {
  pdv_error *error = pdv_error_new(
      PDV_RESOURCE_EXHAUSTED, "calls are nested more than %d deep, at \"%s\"", PDV_MAX_CALL_DEPTH,
      body->functions[0] ? body->functions[0]->name : request->name);
  pdvi_scope_fail_replica(scope, error);
  return error;
}

/* A function goes to the process of a remote device whole, if it can. */
static pdv_error *run_body(pdv_scope *scope, const pdvi_body *body, const pdvi_request *request) {
  const pdvi_proxy *proxy = scope->device ? scope->device->proxy : NULL;
  pdv_error *error = NULL;
  if (proxy && body->functions[0] && !scope->recorder &&
      proxy->run_body(scope, body, request, &error))
    return error;
  return body->run(scope, body, request);
}

/* Gives the body a scope of its own, which begins a step unless it is in one. */
static pdv_error *run_in_step(pdv_scope *parent, const pdvi_body *body,
                              const pdvi_request *request) {
  if (parent->call_depth >= PDV_MAX_CALL_DEPTH) return too_deep(parent, body, request);
  pdv_scope *scope = pdv_scope_nest(parent);
  if (pdv_scope_error(scope)) return pdv_scope_close(scope);
  scope->call_depth++;
  bool begins_step = body->functions[0] && !pdvi_frame_of(parent);
  if (begins_step) scope->frame = pdvi_frame_new(scope, body->step);
  pdv_error *error =
      begins_step && !scope->frame ? pdvi_out_of_memory() : run_body(scope, body, request);
  if (error && begins_step && !scope->frame) pdvi_scope_fail_replica(parent, error);
  pdv_error_release(pdv_scope_close(scope));
  return error;
}

static pdv_error *set_output(pdv_scope *scope, int index, pdv_tensor *result) {
  pdv_call *call = scope->within;
  pdv_error *error = pdvi_scope_resolve(scope, result, "a result", &result);
  if (!error) error = pdv_tensor_wait(result, scope);
  if (error) return error;
  if (result->device != call->device)
    result = pdvi_device_is_custom(result->device)
                 ? pdv_copy(scope, result, call->device)
                 : pdv_apply(scope, "replicate", &result, 1, NULL, 0);
  return pdvi_call_set_output(call, index, result);
}

/* It gets the inputs whole. Each op takes its replica's part, and so counts its writes against the
 * whole variable, which a failure may have to poison. */
static void run_on_replica(pdv_scope *scope, void *arg) {
  const pdvi_job *job = scope->within->job;
  pdvi_request request = {
      .op = job->op,
      .name = job->name,
      .inputs = job->inputs,
      .input_count = job->input_count,
      .attrs = job->attrs,
      .attr_count = job->attr_count,
      .outputs = pdvi_bytes_new(scope->runner->records, job->output_count * sizeof(pdv_tensor *)),
      .output_count = job->output_count};
  for (int i = 0; request.outputs && i < job->output_count; i++) request.outputs[i] = NULL;
  pdv_error *error = request.outputs ? run_in_step(scope, arg, &request) : pdvi_out_of_memory();
  for (int i = 0; !error && i < job->output_count; i++)
    error = set_output(scope, i, request.outputs[i]);
  if (request.outputs) pdvi_tensors_release(request.outputs, job->output_count);
  pdvi_bytes_free(request.outputs);
  pdv_scope_fail(scope, error);
}

pdv_error *pdvi_body_attach(pdv_scope *scope, pdvi_body_fn *run, pdvi_request *request,
                            pdvi_callback *callback) {
  pdvi_body *body = pdvi_record_new(scope->runner->records, sizeof *body);
  if (!body) return pdvi_out_of_memory();
  *body = (pdvi_body){.block = body->block, .run = run};
  *callback = (pdvi_callback){run_on_replica, body, release_body};
  request->callback = callback;
  return NULL;
}

void pdvi_body_detach(pdvi_callback *callback) {
  if (callback->release) callback->release(callback->arg);
}

pdv_error *pdvi_body_run_here(pdv_scope *scope, const pdvi_request *request) {
  pdvi_body *body = request->callback->arg;
  pdv_error *error = pdvi_request_outline(scope, request);
  if (error) return error;
  body->has_started = true;
  pdvi_tensors_release(request->outputs, request->output_count);
  return run_in_step(scope, body, request);
}

pdv_error *pdvi_body_perform(pdv_scope *scope, const pdvi_request *request) {
  /* A replica keeps the body even from a parallel device of one, to count its writes. */
  const pdv_device *device = scope->device;
  bool travels = device && device->has_team && !(scope->is_replica && device->replica_count == 1);
  if (!scope->executor && !travels) return pdvi_body_run_here(scope, request);
  ((pdvi_body *)request->callback->arg)->is_lockstep = !scope->within;
  return pdvi_execute_job(scope, request);
}
