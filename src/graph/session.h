/* A context's sessions. Every call on one is a *visit*, which keeps it alive and uncollected, and
 * gives a close something to cancel and to wait for. */
#ifndef PDVI_GRAPH_SESSION_H
#define PDVI_GRAPH_SESSION_H

#include <pardev/session.h>

#include "graph/session_roster.h"
#include "graph/sketch.h"
#include "runtime/context.h"

#define PDVI_REFUSE(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

typedef struct pdvi_session {
  atomic_int holds; /* the list's, and one for each visit */
  pdv_context *context;
  pdv_session id;
  char name[24];               /* the id, as text */
  pdv_session_options options; /* with the defaults filled in */
  atomic_bool is_closed;

  /* Under the lock of the context's list. */
  struct pdvi_visit *visits;
  int64_t last_used;
  struct pdvi_session *next_closed;

  /* Guards what follows. No step runs under it. */
  pthread_mutex_t lock;
  pdvi_sketch *sketch; /* a reference */
  int64_t version;
  int node_count; /* the user's */
  bool is_finalized;
  struct pdvi_subgraph **subgraphs; /* references, the most recently used first */
  int subgraph_count, subgraph_capacity;
  int64_t plans_made;
  pdvi_roster callables;    /* references to bindings */
  pdvi_roster partial_runs; /* one that is running belongs to its piece, if it is taken out */
} pdvi_session;

typedef struct pdvi_visit {
  struct pdvi_visit *next;
  pdvi_session *session; /* NULL until it has entered */
  pdv_scope *scope;      /* its own, if it runs nodes */
  pthread_t thread;
  bool has_session_deadline; /* and not its caller's */
} pdvi_visit;

pdv_error *pdvi_sessions_create(pdv_context *context);

/* `visit` is zeroed, but for any scope. */
pdv_error *pdvi_session_enter(pdv_context *context, pdv_session id, pdvi_visit *visit);

/* Whether or not it entered. Closes its scope. Takes `error`, and returns it as `function`'s. */
pdv_error *pdvi_session_leave(pdvi_visit *visit, const char *function, pdv_error *error);

/* session_partial.c */

void pdvi_partial_run_destroy(void *run);

#endif
