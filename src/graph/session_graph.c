/* Growing a session's graph, and asking about it. */
#include <inttypes.h>
#include <string.h>

#include "graph/nodes.h"
#include "graph/session.h"

/* The caller holds the lock. */
static pdv_error *extend(pdvi_session *session, int64_t version, const pdv_node *nodes, int count) {
  if (session->is_finalized)
    return pdv_error_new(PDV_FAILED_PRECONDITION, "session %s has been finalized", session->name);
  if (version != PDV_ANY_VERSION && version != session->version)
    return pdv_error_new(PDV_ABORTED, "the graph is at version %" PRId64 ", not %" PRId64,
                         session->version, version);
  pdv_scope *scope = pdvi_sketch_open(session->context, session->sketch, NULL);
  pdv_error *error = pdvi_nodes_add(scope, nodes, count);
  error = pdvi_error_first(error, pdv_scope_close(scope));
  if (error) return error;
  session->version++;
  session->node_count += count;
  return NULL;
}

pdv_error *pdv_session_extend(pdv_context *context, pdv_session session, int64_t version,
                              const pdv_node *nodes, int count) {
  /* Not under the lock, where it would hold up every run. */
  pdvi_nodes_await(nodes, count);
  pdvi_visit visit = {0};
  pdv_error *error = pdvi_session_enter(context, session, &visit);
  if (!error) {
    pthread_mutex_lock(&visit.session->lock);
    error = extend(visit.session, version, nodes, count);
    pthread_mutex_unlock(&visit.session->lock);
  }
  return pdvi_session_leave(&visit, __func__, error);
}

pdv_error *pdv_session_finalize(pdv_context *context, pdv_session session) {
  pdvi_visit visit = {0};
  pdv_error *error = pdvi_session_enter(context, session, &visit);
  if (!error) {
    pthread_mutex_lock(&visit.session->lock);
    visit.session->is_finalized = true;
    pthread_mutex_unlock(&visit.session->lock);
  }
  return pdvi_session_leave(&visit, __func__, error);
}

static void describe(pdvi_session *session, pdv_session_info *out_info) {
  pthread_mutex_lock(&session->lock);
  pdv_session_info info = {.size = out_info->size,
                           .version = session->version,
                           .plans_made = session->plans_made,
                           .node_count = session->node_count,
                           .cached_signatures = session->subgraph_count,
                           .callables = session->callables.count,
                           .partial_runs = session->partial_runs.count};
  pthread_mutex_unlock(&session->lock);
  memcpy(out_info, &info, info.size < sizeof info ? info.size : sizeof info);
}

pdv_error *pdv_session_describe(pdv_context *context, pdv_session session,
                                pdv_session_info *out_info) {
  pdvi_visit visit = {0};
  pdv_error *error =
      pdvi_read_sized("out_info", out_info, &(pdv_session_info){0}, sizeof *out_info);
  if (!error) error = pdvi_session_enter(context, session, &visit);
  if (!error && out_info) describe(visit.session, out_info);
  return pdvi_session_leave(&visit, __func__, error);
}

static int list_devices(pdv_context *context, pdv_device **out_devices, int capacity) {
  pdv_context_device_count(context); /* which looks for the GPUs */
  int count = 0;
  pthread_mutex_lock(&context->lock);
  for (int i = 0; i < context->device_count; i++) {
    if (pdvi_device_is_custom(context->devices[i])) continue;
    if (out_devices && count < capacity) out_devices[count] = context->devices[i];
    count++;
  }
  pthread_mutex_unlock(&context->lock);
  return count;
}

pdv_error *pdv_session_list_devices(pdv_context *context, pdv_session session,
                                    pdv_device **out_devices, int capacity, int *out_count) {
  if (!out_count) return pdvi_null_argument(__func__, "out_count");
  pdvi_visit visit = {0};
  pdv_error *error = pdvi_session_enter(context, session, &visit);
  *out_count = error ? 0 : list_devices(context, out_devices, capacity);
  return pdvi_session_leave(&visit, __func__, error);
}
