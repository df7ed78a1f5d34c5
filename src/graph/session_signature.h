/* From a signature's names to a cached plan. */
#ifndef PDVI_GRAPH_SESSION_SIGNATURE_H
#define PDVI_GRAPH_SESSION_SIGNATURE_H

#include "graph/plan.h"
#include "graph/session.h"

/* In order, with no repeats. */
typedef struct pdvi_set {
  int *members;
  int count;
} pdvi_set;

void pdvi_sort_indexes(int *indexes, int count);

/* Its place, or PDVI_NONE. */
int pdvi_set_find(pdvi_set set, int member);

/* What a plan is for: a run with a thread for each device, one on a single thread, one in a scope
 * that records, or a partial run. */
typedef enum pdvi_plan_use {
  PDVI_FOR_THREADS,
  PDVI_FOR_ONE_THREAD,
  PDVI_FOR_RECORDING,
  PDVI_FOR_PIECES,
  PDVI_PLAN_USES
} pdvi_plan_use;

/* A signature in its normal form, which is the cache's key, and its plans. */
typedef struct pdvi_subgraph {
  pdvi_refs refs;
  pdvi_set feeds, fetches; /* values */
  pdvi_set targets;        /* nodes */
  pdvi_rewire *rewires;    /* in order */
  int rewire_count;
  pdvi_port *ports;                 /* by feed */
  pdvi_plan *plans[PDVI_PLAN_USES]; /* under the session's lock */
} pdvi_subgraph;

/* A subgraph, and where a caller's feeds and then its fetches are among the subgraph's. */
typedef struct pdvi_binding {
  pdvi_refs refs;
  pdvi_subgraph *subgraph; /* a reference */
  int fetch_count;         /* the caller's, who may repeat one */
  int places[];
} pdvi_binding;

void pdvi_subgraph_release(pdvi_subgraph *subgraph);
void pdvi_binding_release(pdvi_binding *binding);

/* Copies it, and checks its lists but not the names in them. */
pdv_error *pdvi_signature_read(const pdv_signature *given, pdv_signature *out_signature);

/* Takes the session's lock. The binding's subgraph has the plan for `use`, which lasts as long. */
pdv_error *pdvi_session_bind(pdvi_session *session, const pdv_signature *signature,
                             pdvi_plan_use use, pdvi_binding **out_binding);

/* Makes the plan for `use`, unless the subgraph has it. The caller holds the lock. */
pdv_error *pdvi_subgraph_plan(pdvi_session *session, pdvi_subgraph *subgraph, pdvi_plan_use use);

#endif
