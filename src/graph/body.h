/* Ops whose work is to run other ops: a *body*, on each replica. In a sync scope on one replica it
 * runs at once. Otherwise it travels as a per-replica callback with inputs and outputs, and so is
 * forwarded, ordered and cancelled like any op. */
#ifndef PDVI_GRAPH_BODY_H
#define PDVI_GRAPH_BODY_H

#include "graph/library.h"

typedef struct pdvi_body pdvi_body;

/* `scope` is the body's own. It fills the request's outputs with new references. */
typedef pdv_error *pdvi_body_fn(pdv_scope *scope, const pdvi_body *body,
                                const pdvi_request *request);

struct pdvi_body {
  pdvi_block block;
  pdvi_body_fn *run;
  pdvi_function *functions[2]; /* references, or NULL */
  int64_t step;                /* its id, unless it is inside another */
  bool has_started;            /* on the caller's thread */
  bool is_lockstep;            /* every replica runs it */
};

/* Sets the request's `callback`, which owns a new body until a job takes it. Dtype rules find the
 * body with pdvi_body_of. */
pdv_error *pdvi_body_attach(pdv_scope *scope, pdvi_body_fn *run, pdvi_request *request,
                            pdvi_callback *callback);
void pdvi_body_detach(pdvi_callback *callback);
void pdvi_body_release_functions(const pdvi_body *body);

/* Whether one of its functions may meet other replicas. */
bool pdvi_body_may_meet(const pdvi_body *body);

static inline pdvi_body *pdvi_body_of(const pdv_call *call) { return call->job->callback.arg; }

/* For a request with a body. The second runs it here whatever the scope is, op by op. */
pdv_error *pdvi_body_perform(pdv_scope *scope, const pdvi_request *request);
pdv_error *pdvi_body_run_here(pdv_scope *scope, const pdvi_request *request);

#endif
