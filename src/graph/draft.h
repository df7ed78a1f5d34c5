/* A plan while it is made. Each pass takes time in proportion to the steps, and none recurses. No
 * pass drops or reorders stateful steps, or moves a step that reads a variable past a write. */
#ifndef PDVI_GRAPH_DRAFT_H
#define PDVI_GRAPH_DRAFT_H

#include "graph/plan.h"

/* The first are the feeds. */
typedef struct pdvi_draft_value {
  pdv_dtype dtype;
  bool is_variable;
  bool is_constant;
  bool is_given;  /* fed or bound: no step makes it */
  bool is_folded; /* a constant that is still needed once the constant steps are skipped */
  bool is_pinned; /* kept to the end of the run: fetched, or shared by partitions */
  const pdvi_node *bound;
} pdvi_draft_value;

typedef struct pdvi_draft {
  pdv_context *context;
  pdvi_plan *plan;
  pdvi_arena scratch;
  pdvi_draft_value *values;
  int value_count, value_capacity;
} pdvi_draft;

/* A list of steps that a pass fills anew, and then commits. */
typedef struct pdvi_step_list {
  pdvi_step **steps;
  int count, capacity;
} pdvi_step_list;

/* All that return a bool, a pointer or an index give false, NULL or PDVI_NONE without memory. */

int pdvi_draft_add_value(pdvi_draft *draft, pdvi_draft_value value);

/* With room for its inputs and outputs. */
pdvi_step *pdvi_draft_new_step(pdvi_draft *draft, pdvi_step step);

/* `count` of PDVI_NONE, until the plan is made. */
int *pdvi_draft_indexes(pdvi_draft *draft, int count);

/* `step` may be NULL, for a failure. */
bool pdvi_step_list_add(pdvi_step_list *list, pdvi_step *step);

/* Makes the list the plan's steps if `is_whole`, which it returns; else frees it. */
bool pdvi_draft_commit(pdvi_draft *draft, pdvi_step_list *list, bool is_whole);

/* The passes, in their order. */
pdv_error *pdvi_draft_prune(pdvi_draft *draft, const pdvi_plan_request *request);
bool pdvi_draft_bucket(pdvi_draft *draft);
bool pdvi_draft_fuse(pdvi_draft *draft);
bool pdvi_draft_partition(pdvi_draft *draft);
bool pdvi_draft_assign_slots(pdvi_draft *draft);
bool pdvi_draft_register(pdvi_draft *draft, const pdvi_plan_request *request);

#endif
