/* Whole runs, of a signature or of a callable. */
#include <inttypes.h>

#include "graph/runner.h"
#include "graph/session_report.h"
#include "graph/session_signature.h"
#include "graph/session_step.h"
#include "runtime/executor.h"
#include "runtime/frame.h"

typedef struct whole_run {
  pdv_scope *caller;
  pdv_tensor *const *inputs;
  pdv_tensor **outputs;
  int output_count;
  pdv_run_report **out_report;
  pdvi_visit visit;
  pdvi_binding *binding; /* a reference */
  pdvi_plan_use use;
  bool has_started;
} whole_run;

static pdv_error *enter(whole_run *whole, pdv_session id, int input_count) {
  pdv_error *error = pdvi_step_enter(whole->caller, id, &whole->visit);
  if (error) return error;
  unsigned flags = pdvi_plan_flags_for(whole->visit.scope);
  whole->use = flags & PDVI_PLAN_VERBATIM      ? PDVI_FOR_RECORDING
               : flags & PDVI_PLAN_PARTITIONED ? PDVI_FOR_THREADS
                                               : PDVI_FOR_ONE_THREAD;
  return pdvi_step_check_arrays(whole->inputs, input_count, whole->outputs, whole->output_count);
}

static pdv_error *run_plan(whole_run *whole, pdv_tensor *const *feeds, pdv_tensor **out_fetches) {
  pdv_scope *scope = whole->visit.scope;
  const pdvi_subgraph *subgraph = whole->binding->subgraph;
  pdvi_run run = {.plan = subgraph->plans[whole->use], .feeds = feeds, .lists_live_tensors = true};
  pdvi_reporter *reporter = whole->out_report ? pdvi_reporter_watch(scope, &run) : NULL;
  if (whole->out_report && !reporter) return pdvi_out_of_memory();
  whole->has_started = true;
  pdv_error *error = pdvi_run_plan(scope, &run, out_fetches);
  if (!error && reporter) error = pdvi_reporter_write(reporter, subgraph, whole->out_report);
  if (error) pdvi_tensors_release(out_fetches, run.plan->fetch_count);
  pdvi_reporter_free(reporter);
  return error;
}

/* Puts the inputs in the subgraph's order, and its fetches in the caller's. */
static pdv_error *run_binding(whole_run *whole) {
  pdv_scope *scope = whole->visit.scope;
  const pdvi_subgraph *subgraph = whole->binding->subgraph;
  const int *places = whole->binding->places;
  int feed_count = subgraph->feeds.count;
  pdv_tensor **feeds = pdvi_bytes_new(
      scope->runner->records, (size_t)(feed_count + subgraph->fetches.count) * sizeof *feeds);
  scope->frame = pdvi_frame_new(scope, pdvi_new_step_id(scope->context));
  pdv_error *error = feeds && scope->frame ? NULL : pdvi_out_of_memory();
  for (int i = 0; !error && i < feed_count; i++)
    error =
        pdvi_step_take_feed(scope, subgraph->ports[places[i]], whole->inputs[i], &feeds[places[i]]);
  if (error && !scope->within) {
    pdv_scope_fail(scope, pdv_error_retain(error));
    pdvi_skip_plan(scope, subgraph->plans[whole->use]);
  }
  if (!error) error = run_plan(whole, feeds, feeds + feed_count);
  for (int i = 0; !error && i < whole->output_count; i++)
    whole->outputs[i] = pdv_tensor_retain(feeds[feed_count + places[feed_count + i]]);
  if (!error) pdvi_tensors_release(feeds + feed_count, subgraph->fetches.count);
  pdvi_bytes_free(feeds);
  return error;
}

/* Runs it, unless there is an error already. */
static pdv_error *finish(whole_run *whole, const char *function, pdv_error *error) {
  pdv_scope *caller = whole->caller;
  if (whole->out_report) *whole->out_report = NULL;
  if (!error) error = run_binding(whole);
  pdvi_binding_release(whole->binding);
  error =
      pdvi_step_leave(caller, &whole->visit, function, error, whole->outputs, whole->output_count);
  if (!error) return NULL;
  /* The other replicas may be in collectives that this one has not counted. */
  if (!whole->has_started && caller && caller->is_replica) pdvi_scope_fail_replica(caller, error);
  if (whole->out_report) {
    pdv_run_report_free(*whole->out_report);
    *whole->out_report = NULL;
  }
  return error;
}

pdv_error *pdv_session_run(pdv_scope *scope, pdv_session session, const pdv_signature *signature,
                           pdv_tensor *const *inputs, pdv_tensor **out_tensors,
                           pdv_run_report **out_report) {
  pdv_signature wanted;
  pdv_error *error = pdvi_signature_read(signature, &wanted);
  whole_run whole = {scope, inputs, out_tensors, error ? 0 : wanted.fetch_count,
                     .out_report = out_report};
  if (!error) error = enter(&whole, session, wanted.feed_count);
  if (!error) error = pdvi_session_bind(whole.visit.session, &wanted, whole.use, &whole.binding);
  return finish(&whole, __func__, error);
}

static pdv_error *add_callable(pdvi_session *session, const pdv_signature *signature,
                               int64_t *out_callable) {
  pdvi_binding *binding = NULL;
  pdv_error *error = pdvi_session_bind(session, signature, PDVI_FOR_THREADS, &binding);
  if (error) return error;
  pthread_mutex_lock(&session->lock);
  bool is_added = pdvi_roster_add(&session->callables, binding, out_callable);
  pthread_mutex_unlock(&session->lock);
  if (is_added) return NULL;
  pdvi_binding_release(binding);
  return pdvi_out_of_memory();
}

pdv_error *pdv_callable_create(pdv_context *context, pdv_session session,
                               const pdv_signature *signature, int64_t *out_callable) {
  if (!out_callable) return pdvi_null_argument(__func__, "out_callable");
  *out_callable = PDVI_NONE;
  pdvi_visit visit = {0};
  pdv_signature wanted;
  pdv_error *error = pdvi_signature_read(signature, &wanted);
  if (!error) error = pdvi_session_enter(context, session, &visit);
  if (!error) error = add_callable(visit.session, &wanted, out_callable);
  return pdvi_session_leave(&visit, __func__, error);
}

/* The caller holds the lock. */
static pdv_error *take_callable(whole_run *whole, int64_t id, int input_count) {
  pdvi_session *session = whole->visit.session;
  pdvi_binding *binding = pdvi_roster_find(&session->callables, id);
  if (!binding)
    return PDVI_REFUSE("callable %" PRId64 " %s", id,
                       pdvi_roster_has_issued(&session->callables, id) ? "has been released"
                                                                       : "was never made");
  if (input_count != binding->subgraph->feeds.count || whole->output_count != binding->fetch_count)
    return PDVI_REFUSE("callable %" PRId64 " has %d feeds and %d fetches, not %d and %d", id,
                       binding->subgraph->feeds.count, binding->fetch_count, input_count,
                       whole->output_count);
  pdvi_ref(&binding->refs);
  whole->binding = binding;
  return pdvi_subgraph_plan(session, binding->subgraph, whole->use);
}

pdv_error *pdv_callable_run(pdv_scope *scope, pdv_session session, int64_t callable,
                            pdv_tensor *const *inputs, int input_count, pdv_tensor **out_tensors,
                            int output_count, pdv_run_report **out_report) {
  whole_run whole = {scope, inputs, out_tensors, output_count, .out_report = out_report};
  pdv_error *error = enter(&whole, session, input_count);
  if (!error) {
    pthread_mutex_lock(&whole.visit.session->lock);
    error = take_callable(&whole, callable, input_count);
    pthread_mutex_unlock(&whole.visit.session->lock);
  }
  return finish(&whole, __func__, error);
}

pdv_error *pdv_callable_release(pdv_context *context, pdv_session session, int64_t callable) {
  pdvi_visit visit = {0};
  pdv_error *error = pdvi_session_enter(context, session, &visit);
  if (!error) {
    pthread_mutex_lock(&visit.session->lock);
    pdvi_binding *binding = pdvi_roster_remove(&visit.session->callables, callable);
    pthread_mutex_unlock(&visit.session->lock);
    pdvi_binding_release(binding);
  }
  return pdvi_session_leave(&visit, __func__, error);
}
