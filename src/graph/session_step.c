#include "graph/session_step.h"

#include <pardev/variable.h>

#include "runtime/async.h"

/* A step may write variables, so an async failure stops it as it would a stateful op. */
static pdv_error *await_earlier_ops(pdv_scope *scope) {
  pdv_error *error = pdvi_async_check_may_wait(scope->context, "a session's run");
  if (!error) error = pdvi_async_drain(scope->executor, scope);
  pthread_mutex_lock(&scope->context->failure_lock);
  for (const pdv_scope *at = scope; !error && at; at = at->parent)
    error = pdv_error_retain(at->stop_error);
  pthread_mutex_unlock(&scope->context->failure_lock);
  return error;
}

pdv_error *pdvi_step_enter(pdv_scope *scope, pdv_session id, pdvi_visit *visit) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  if (scope->call_depth >= PDV_MAX_CALL_DEPTH)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "calls and runs are nested more than %d deep",
                         PDV_MAX_CALL_DEPTH);
  pdv_scope *own = visit->scope = pdv_scope_nest(scope);
  error = pdv_error_retain(pdv_scope_error(own));
  if (!error) error = pdvi_session_enter(scope->context, id, visit);
  if (error) return error;
  own->call_depth++;
  int64_t deadline = pdvi_after(pdvi_now(), visit->session->options.timeout_seconds);
  visit->has_session_deadline = deadline < own->deadline;
  own->deadline = pdvi_sooner(own->deadline, deadline);
  if (own->executor) error = await_earlier_ops(own);
  pdv_scope_set_executor(own, NULL);
  return error ? error : pdv_scope_poll(own);
}

pdv_error *pdvi_step_take_feed(pdv_scope *scope, pdvi_port port, pdv_tensor *given,
                               pdv_tensor **out_feed) {
  if (!given)
    return PDVI_REFUSE("the input for \"%.200s:%d\" is NULL", port.node->name, port.output);
  pdv_error *error = pdvi_scope_resolve(scope, given, "an input", &(pdv_tensor *){NULL});
  if (error) return error;
  if (given->array.dtype != port.dtype || (port.is_variable && !given->is_variable))
    return PDVI_REFUSE("the input for \"%.200s:%d\" must be a %s %s, not a %s %s", port.node->name,
                       port.output, pdv_dtype_name(port.dtype),
                       port.is_variable ? "variable" : "tensor", pdv_dtype_name(given->array.dtype),
                       given->is_variable ? "variable" : "tensor");
  *out_feed = given->is_variable && !port.is_variable ? pdv_read(scope, given) : given;
  return pdv_error_retain(pdv_scope_error(scope));
}

pdv_error *pdvi_step_check_arrays(pdv_tensor *const *inputs, int input_count, pdv_tensor **outputs,
                                  int output_count) {
  if (input_count && !inputs) return PDVI_REFUSE("there are feeds, but inputs is NULL");
  return output_count && !outputs ? PDVI_REFUSE("there are fetches, but out_tensors is NULL")
                                  : NULL;
}

/* The op that noticed knows only of its scope. Takes `error`. */
static pdv_error *add_cause(const pdvi_visit *visit, const char *function, pdv_error *error) {
  const pdvi_session *session = visit->session;
  pdv_code code = pdv_error_code(error);
  pdv_error *explained = NULL;
  if (code == PDV_CANCELLED && atomic_load(&session->is_closed))
    explained = pdvi_error_located(code, pdv_error_replica(error), "%s: session %s was closed: %s",
                                   function, session->name, pdv_error_message(error));
  if (code == PDV_DEADLINE_EXCEEDED && visit->has_session_deadline &&
      pdvi_is_past(visit->scope->deadline))
    explained = pdvi_error_located(code, pdv_error_replica(error),
                                   "%s: session %s allows a run %g s: %s", function, session->name,
                                   session->options.timeout_seconds, pdv_error_message(error));
  return pdvi_error_first(explained, error);
}

pdv_error *pdvi_step_leave(pdv_scope *scope, pdvi_visit *visit, const char *function,
                           pdv_error *error, pdv_tensor **outputs, int output_count) {
  if (error && visit->session) error = add_cause(visit, function, error);
  error = pdvi_session_leave(visit, function, error);
  if (!error) {
    pdvi_scope_results(scope, NULL, outputs, output_count);
    error = pdv_error_retain(pdv_scope_error(scope));
  }
  for (int i = 0; error && outputs && i < output_count; i++) outputs[i] = NULL;
  return error;
}
