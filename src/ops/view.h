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

#endif
