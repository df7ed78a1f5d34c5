/* A `call`, `cond` or `while` as one order. The variables that it takes are reserved here, and the
 * worker changes their blocks in place. */
#include <pardev/direct.h>

#include "cluster/remote/crews.h"
#include "cluster/remote/exports.h"
#include "graph/body.h"
#include "graph/control.h"
#include "runtime/executor.h"
#include "runtime/scope.h"
#include "runtime/split_writes.h"
#include "runtime/transfer.h"
#include "runtime/variable.h"

/* Its lists are by input, but for `borrowed`. */
typedef struct visit {
  pdv_scope *scope;
  const pdvi_body *body;
  const pdvi_request *request;
  pdv_tensor **values;
  pdv_tensor **borrowed;
  int borrowed_count;
  uint64_t *writes;
  bool *is_variable;
} visit;

static bool open_visit(visit *v) {
  size_t count = (size_t)v->request->input_count;
  size_t bytes = count * (2 * sizeof(pdv_tensor *) + sizeof(uint64_t) + sizeof(bool));
  v->values = pdvi_bytes_new(v->scope->runner->records, bytes);
  if (!v->values) return false;
  memset(v->values, 0, bytes);
  v->borrowed = v->values + count;
  v->writes = (uint64_t *)(v->borrowed + count);
  v->is_variable = (bool *)(v->writes + count);
  return true;
}

/* False for any input that takes more than a silent copy, or has failed: the ops say what then. */
static bool resolve_input(visit *v, int index) {
  pdv_scope *scope = v->scope;
  pdv_tensor **input = &v->values[index];
  pdv_error *error = pdvi_scope_resolve(scope, v->request->inputs[index], "an input", input);
  if (!error) error = pdv_tensor_wait(*input, scope);
  if (!error)
    error = pdvi_outlet_check_sees(pdvi_outlet_of_device(scope->device), (*input)->device);
  pdv_error_release(error);
  if (error || pdvi_device_is_custom((*input)->device)) return false;
  bool is_here = (*input)->device == scope->device;
  v->is_variable[index] = pdvi_control_wants_variable(v->request->name, v->body, index);
  if (v->is_variable[index]) return is_here && pdvi_variable_is_sound(*input);
  return is_here || scope->copy_policy == PDV_COPY_SILENT;
}

static pdv_error *gather_values(visit *v) {
  pdv_scope *scope = v->scope;
  int count = v->request->input_count;
  int variables = 0;
  for (int i = 0; i < count; i++) {
    if (v->is_variable[i])
      v->borrowed[variables++] = v->values[i];
    else if (v->values[i]->is_variable || v->values[i]->device != scope->device)
      v->values[i] = pdv_apply(scope, "identity", &v->values[i], 1, NULL, 0);
  }
  if (pdv_scope_error(scope)) return pdv_error_retain(pdv_scope_error(scope));
  v->borrowed_count = variables;
  pdv_error *error = pdvi_variables_borrow(scope, v->borrowed, &v->borrowed_count);
  for (int i = 0; !error && i < count; i++)
    if (v->is_variable[i]) v->values[i] = *pdvi_variable_slot(v->values[i]);
  return error;
}

static pdv_error *make_outputs(const visit *v) {
  const pdvi_body *body = v->body;
  const pdvi_function *last = body->functions[body->functions[1] != NULL];
  for (int i = 0; i < v->request->output_count; i++) {
    v->request->outputs[i] = pdvi_tensor_new(v->scope->runner->records, v->scope->device,
                                             pdvi_function_result(last, i), 0);
    if (!v->request->outputs[i]) return pdvi_out_of_memory();
  }
  return NULL;
}

static pdv_error *run(visit *v, const pdvi_closure *closure, bool is_joint) {
  pdv_scope *scope = v->scope;
  const pdvi_request *request = v->request;
  pdvi_errand errand = {.outlet = pdvi_outlet_of_device(scope->device),
                        .executor = scope->runner,
                        .limit.scope = scope,
                        .order = {.op = request->name,
                                  .attrs = request->attrs,
                                  .attr_count = request->attr_count,
                                  .input_count = request->input_count,
                                  .output_count = request->output_count},
                        .inputs = v->values,
                        .is_variable = v->is_variable,
                        .outputs = request->outputs,
                        .out_writes = v->writes};
  pdvi_errand_place(&errand, scope->within);
  pdv_error *error = pdvi_limit_check(errand.limit, false);
  if (!error) error = pdvi_outlet_check_earlier(errand.outlet, scope->within);
  if (!error) error = pdvi_closure_send(closure, errand.limit);
  if (!error) error = make_outputs(v);
  if (!error) error = gather_values(v);
  if (!error) error = is_joint ? pdvi_crew_run(scope->within, &errand) : pdvi_errand_run(&errand);
  pdvi_variables_return(v->borrowed, v->borrowed_count);

  for (int i = 0; scope->is_replica && i < request->input_count; i++)
    if (v->writes[i]) pdvi_tally_writes(scope->within, request->inputs[i], v->writes[i]);
  if (error) pdvi_tensors_release(request->outputs, request->output_count);
  for (int i = 0; !error && i < request->output_count; i++)
    pdvi_tensor_settle(request->outputs[i], NULL);
  return error;
}

bool pdvi_remote_run_body(pdv_scope *scope, const pdvi_body *body, const pdvi_request *request,
                          pdv_error **out_error) {
  pdvi_closure closure;
  pdvi_closure_open(pdvi_outlet_of_device(scope->device)->link, body->functions, &closure);
  bool is_joint = closure.meets && pdv_call_is_nested(scope->within);
  bool is_crew = body->is_lockstep && pdvi_body_may_meet(body) && pdvi_crew_suits(scope->within);
  visit v = {.scope = scope, .body = body, .request = request};
  uint8_t goes = closure.can_travel && (!is_joint || is_crew) && open_visit(&v);
  for (int i = 0; goes && i < request->input_count; i++) goes = resolve_input(&v, i);
  /* A replica that went op by op would look for the others here, and they for it on the workers. */
  if (is_crew) *out_error = pdv_allreduce_buffer(scope, &goes, &goes, 1, PDV_UINT8, PDV_MIN);
  if (goes && !*out_error) *out_error = run(&v, &closure, is_joint);
  pdvi_bytes_free(v.values);
  pdvi_closure_close(&closure);
  return goes || *out_error;
}
