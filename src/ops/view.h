/* broadcast_to, transpose and slice each copy a strided view of their input. */
#ifndef PDVI_OPS_VIEW_H
#define PDVI_OPS_VIEW_H

#include "ops/walk.h"

/* The walk has the result's shape. Its operand 0 is the input, from element `first` on. */
typedef struct pdvi_view {
  pdvi_walk walk;
  int64_t first;
} pdvi_view;

typedef pdv_error *pdvi_view_fn(const pdv_call *call, pdvi_view *out_view);
pdvi_view_fn pdvi_broadcast_view, pdvi_transpose_view, pdvi_slice_view;

/* For a simplified view whose last axis, `row`, has been popped. If the result's rows cut across
 * the input's, takes the axis of the input's off the walk too. */
bool pdvi_view_pop_crossing_axis(pdvi_walk *walk, pdvi_walk_axis row, pdvi_walk_axis *out_axis);

#endif
