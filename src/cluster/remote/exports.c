#include "cluster/remote/exports.h"

#include "cluster/remote/function_wire.h"
#include "graph/control.h"

/* A link has one for each name at most. */
typedef struct pdvi_export {
  struct pdvi_export *next;
  pdvi_function *function; /* a reference */
  int users;               /* closures; this, `next` and `is_removed` are under the link's lock */
  bool is_removed;         /* from the context, so that it goes with its last user */
  atomic_bool was_sent;
  atomic_bool has_arrived;
  bool can_travel;
  bool meets;
  int caller_count;
  const pdvi_node *callers[]; /* its nodes that may name functions */
} pdvi_export;

static bool is_control(const pdvi_op *op) {
  return op->role == PDVI_RUNS_OPS && op->def.attr_count;
}

static pdvi_export *new_export(pdvi_function *function) {
  const pdvi_graph *graph = function->graph;
  size_t callers = 0;
  for (int i = 0; i < graph->node_count; i++)
    callers += graph->nodes[i]->op && graph->nodes[i]->op->role == PDVI_RUNS_OPS;
  pdvi_export *made = pdvi_allocate_zeroed(sizeof *made + callers * sizeof(pdvi_node *));
  if (!made) return NULL;
  pdvi_ref(&function->refs);
  made->function = function;
  made->can_travel = pdvi_function_can_travel(function);
  for (int i = 0; i < graph->node_count; i++) {
    const pdvi_op *op = graph->nodes[i]->op;
    if (op && op->role == PDVI_RUNS_OPS) made->callers[made->caller_count++] = graph->nodes[i];
    made->meets |= op && op->def.flags & PDV_OP_COLLECTIVE && !is_control(op);
  }
  return made;
}

/* Moves it from the link's list to `*removed`. The caller holds the link's lock, which keeps this
 * message ahead of any that adds another of the name. */
static void withdraw(pdvi_link *link, pdvi_export **at, pdvi_export **removed) {
  pdvi_export *old = *at;
  *at = old->next;
  old->next = *removed;
  *removed = old;
  if (!atomic_load(&old->was_sent)) return;
  pdvi_writer message;
  pdvi_message_open(&message);
  pdvi_put_text(&message, old->function->name);
  pdvi_link_send(link, (pdvi_envelope){.kind = PDVI_SAY_REMOVE_FUNCTION}, &message, NULL);
}

static void free_exports(pdvi_export *list) {
  for (pdvi_export *next; list; list = next) {
    next = list->next;
    pdvi_function_release(list->function);
    pdvi_free(list);
  }
}

static bool is_current(pdv_context *context, const pdvi_function *function) {
  pdvi_library *library = pdvi_library_of(context);
  pthread_mutex_lock(&library->lock);
  bool has_users = function->references;
  pthread_mutex_unlock(&library->lock);
  return has_users && !atomic_load(&context->closed);
}

/* NULL without memory, or while a call is using another function of its name. */
static pdvi_export *use(pdvi_link *link, pdvi_function *function) {
  pdvi_export *removed = NULL;
  pthread_mutex_lock(&link->lock);
  pdvi_export **at = &link->exports;
  while (*at && strcmp((*at)->function->name, function->name) != 0) at = &(*at)->next;
  pdvi_export *found = *at && (*at)->function == function ? *at : NULL;
  if (!found && !(*at && (*at)->users)) {
    if (*at) withdraw(link, at, &removed);
    if ((found = new_export(function))) {
      found->is_removed = !is_current(link->client->context, function);
      found->next = link->exports;
      link->exports = found;
    }
  }
  if (found) found->users++;
  pthread_mutex_unlock(&link->lock);
  free_exports(removed);
  return found;
}

static void include(pdvi_closure *closure, pdvi_function *function) {
  if (!function || !closure->can_travel) return;
  for (int i = 0; i < closure->count; i++)
    if (closure->members[i]->function == function) return;
  pdvi_export *member = closure->count < PDVI_MOST_CALLEES ? use(closure->link, function) : NULL;
  closure->can_travel = member && member->can_travel;
  if (!member) return;
  closure->members[closure->count++] = member;
  closure->meets |= member->meets;
}

void pdvi_closure_open(pdvi_link *link, pdvi_function *const functions[2],
                       pdvi_closure *out_closure) {
  out_closure->link = link;
  out_closure->can_travel = true;
  out_closure->meets = false;
  out_closure->count = 0;
  for (int i = 0; i < 2; i++) include(out_closure, functions[i]);
  for (int at = 0; at < out_closure->count; at++) {
    const pdvi_export *member = out_closure->members[at];
    for (int node = 0; out_closure->can_travel && node < member->caller_count; node++) {
      pdvi_function *callees[2];
      out_closure->can_travel =
          pdvi_control_find_callees(link->client->context, member->callers[node], callees);
      for (int i = 0; i < 2; i++) {
        include(out_closure, callees[i]);
        pdvi_function_release(callees[i]);
      }
    }
  }
}

void pdvi_closure_close(pdvi_closure *closure) {
  bool has_removed = false;
  pthread_mutex_lock(&closure->link->lock);
  for (int i = 0; i < closure->count; i++) {
    closure->members[i]->users--;
    has_removed |= closure->members[i]->is_removed;
  }
  pthread_mutex_unlock(&closure->link->lock);
  if (has_removed) pdvi_exports_sweep(closure->link, false);
}

static pdv_error *check_size(const pdvi_function *function, size_t bytes) {
  if (bytes <= PDVI_LARGEST_MESSAGE) return NULL;
  return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "\"%s\" is too large to send to a worker",
                       function->name);
}

/* Several threads may each send it, which only adds references on the worker. */
static pdv_error *send_export(pdvi_link *link, pdvi_export *member, pdvi_limit limit) {
  pdv_error *error = check_size(member->function, pdvi_function_constant_bytes(member->function));
  if (error) return error;
  pdvi_writer message;
  pdvi_message_open(&message);
  pdvi_put_function(&message, member->function);
  error = message.failed ? pdvi_out_of_memory() : check_size(member->function, message.size);
  if (!error) {
    pdvi_question question = {0};
    atomic_store(&member->was_sent, true);
    pdvi_link_send(link, (pdvi_envelope){.kind = PDVI_SAY_ADD_FUNCTION}, &message, &question);
    error = pdvi_link_await(link, &question, limit, false);
  }
  if (!error) atomic_store(&member->has_arrived, true);
  pdvi_writer_close(&message);
  return error;
}

pdv_error *pdvi_closure_send(const pdvi_closure *closure, pdvi_limit limit) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < closure->count; i++)
    if (!atomic_load(&closure->members[i]->has_arrived))
      error = send_export(closure->link, closure->members[i], limit);
  return error;
}

void pdvi_exports_sweep(pdvi_link *link, bool all) {
  pdvi_export *removed = NULL;
  pthread_mutex_lock(&link->lock);
  for (pdvi_export **at = &link->exports; *at;) {
    (*at)->is_removed = !is_current(link->client->context, (*at)->function);
    if (!(*at)->users && (all || (*at)->is_removed))
      withdraw(link, at, &removed);
    else
      at = &(*at)->next;
  }
  pthread_mutex_unlock(&link->lock);
  free_exports(removed);
}
