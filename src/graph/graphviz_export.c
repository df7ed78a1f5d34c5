/* Finds the graph or plan that a user asks to see. */
#include <pardev/graphviz.h>

#include "graph/graphviz.h"
#include "graph/library.h"
#include "graph/session_signature.h"

static pdv_error *draw_plan(pdv_context *context, pdvi_function *function, char **out_text) {
  const pdvi_plan *plan = NULL;
  pdv_error *error =
      pdvi_function_plan(context, function, PDVI_PLAN_LOCKSTEP | PDVI_PLAN_PARTITIONED, &plan);
  pdvi_port *feeds = error ? NULL : pdvi_allocate((size_t)plan->feed_count * sizeof *feeds);
  if (!feeds) return error;
  for (int i = 0; i < plan->feed_count; i++)
    feeds[i] = pdvi_port_of(function->graph, function->feeds[i]);
  *out_text = pdvi_plan_graphviz(plan, feeds);
  pdvi_free(feeds);
  return NULL;
}

pdv_error *pdv_function_graphviz(pdv_context *context, const char *name, bool planned,
                                 char **out_text) {
  if (out_text) *out_text = NULL;
  if (!context || !name || !out_text)
    return pdvi_null_argument(__func__, "context, name or out_text");
  pdv_error *error = pdvi_context_check_process(context);
  if (error) return error;
  pdvi_function *function = pdvi_library_find(context, name);
  if (!function) return pdvi_no_such_function(name);
  if (planned)
    error = draw_plan(context, function, out_text);
  else
    *out_text = pdvi_graph_graphviz(&(pdvi_plan_request){.graph = function->graph,
                                                         .kind = "function",
                                                         .name = function->name,
                                                         .fetches = function->results,
                                                         .fetch_count = function->result_count});
  pdvi_function_release(function);
  return error || *out_text ? error : pdvi_out_of_memory();
}

static pdv_error *draw_session(pdvi_session *session, const pdv_signature *signature,
                               char **out_text) {
  if (!signature) {
    pthread_mutex_lock(&session->lock);
    *out_text = pdvi_graph_graphviz(&(pdvi_plan_request){
        .graph = session->sketch->recording.graph, .kind = "session", .name = session->name});
    pthread_mutex_unlock(&session->lock);
    return NULL;
  }
  pdv_signature wanted;
  pdvi_binding *binding = NULL;
  pdv_error *error = pdvi_signature_read(signature, &wanted);
  if (!error) error = pdvi_session_bind(session, &wanted, PDVI_FOR_THREADS, &binding);
  if (error) return error;
  *out_text =
      pdvi_plan_graphviz(binding->subgraph->plans[PDVI_FOR_THREADS], binding->subgraph->ports);
  pdvi_binding_release(binding);
  return NULL;
}

pdv_error *pdv_session_graphviz(pdv_context *context, pdv_session session,
                                const pdv_signature *signature, char **out_text) {
  if (!out_text) return pdvi_null_argument(__func__, "out_text");
  *out_text = NULL;
  pdvi_visit visit = {0};
  pdv_error *error = pdvi_session_enter(context, session, &visit);
  if (!error) error = draw_session(visit.session, signature, out_text);
  if (!error && !*out_text) error = pdvi_out_of_memory();
  return pdvi_session_leave(&visit, __func__, error);
}
