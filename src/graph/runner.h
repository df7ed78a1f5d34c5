/* The one plan runner. Each step is an ordinary op in a scope, so a plan runs on whatever device
 * the scope has, and gives what its ops would. */
#ifndef PDVI_GRAPH_RUNNER_H
#define PDVI_GRAPH_RUNNER_H

#include "graph/plan.h"

/* Told of each step that has run, on that partition's thread. `tensors`, which are lent, are its
 * inputs and then its outputs. */
typedef void pdvi_step_observer(void *arg, const pdvi_step *step, int64_t started,
                                pdv_tensor *const *tensors);

typedef struct pdvi_run {
  /* The caller's to set. */
  const pdvi_plan *plan;
  pdv_tensor *const *feeds;
  pdvi_step_observer *observer; /* with one, no step is folded away or chained */
  void *observer_arg;
  bool lists_live_tensors; /* in a RESOURCE_EXHAUSTED error */

  /* Partitions use slots of their own, but for those that are never released. */
  pdv_tensor **slots;
  _Atomic(pdv_tensor *) *edges;
  bool has_folded; /* constants, and so skips their steps */
} pdvi_run;

/* Runs the plan in `scope`, which must be the caller's own: it is left on any device, and failed
 * after an error. Unless it records, it must be sync. The fetches are new references, and never
 * variables. */
pdv_error *pdvi_run_plan(pdv_scope *scope, pdvi_run *run, pdv_tensor **out_fetches);

/* Runs one partition's steps. */
pdv_error *pdvi_run_partition(pdv_scope *scope, pdvi_run *run, const pdvi_partition *partition);

/* For a failed scope: the plan's collectives still take their numbers. */
void pdvi_skip_plan(pdv_scope *scope, const pdvi_plan *plan);

/* Which of PDVI_PLAN_VERBATIM and PDVI_PLAN_PARTITIONED a plan for the scope should have. */
unsigned pdvi_plan_flags_for(const pdv_scope *scope);

/* A variable's value, and any other tensor itself; a new reference. */
pdv_error *pdvi_value_now(pdv_scope *scope, pdv_tensor *tensor, pdv_tensor **out_value);

#endif
