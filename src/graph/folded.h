/* The constants that a plan's first run on a replica has computed, for its later runs there. */
#ifndef PDVI_GRAPH_FOLDED_H
#define PDVI_GRAPH_FOLDED_H

#include "graph/plan.h"

/* False without memory. */
bool pdvi_folded_create(pdvi_plan *plan);
void pdvi_folded_destroy(pdvi_plan *plan);

/* One tensor for each folded slot, lent for as long as the plan lives; or NULL. */
pdv_tensor *const *pdvi_folded_find(const pdvi_plan *plan, const pdv_scope *scope);

/* Keeps them, unless they are too large. An error is one that a device such as a GPU has only now
 * found in the work that made them. */
pdv_error *pdvi_folded_keep(const pdvi_plan *plan, const pdv_scope *scope,
                            pdv_tensor *const *tensors);

#endif
