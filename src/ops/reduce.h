/* Which axes a reduction removes. */
#ifndef PDVI_OPS_REDUCE_H
#define PDVI_OPS_REDUCE_H

#include "ops/shapes.h"

/* Bit i is set if the call reduces axis i of its first input. For sum, mean, max, min, sum_to and
 * argmax. */
pdv_error *pdvi_resolve_reduced_axes(const pdv_call *call, uint32_t *out_axes);

/* A reduction as passes, each over the middle axis of what the one before it left. Neighbouring
 * axes share a pass, and the innermost go first. This fixes the order by the shape alone. */
typedef struct pdvi_reduction_plan {
  int pass_count; /* 0 if every reduced axis has length 1 */
  pdvi_split passes[PDV_MAX_RANK / 2];
} pdvi_reduction_plan;

/* `x` must not be empty. */
pdvi_reduction_plan pdvi_plan_reduction(const pdv_array *x, uint32_t axes);

#endif
