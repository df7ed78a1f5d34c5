/* Shapes and axes, by NumPy's rules. */
#ifndef PDVI_OPS_SHAPES_H
#define PDVI_OPS_SHAPES_H

#include <pardev/kernel.h>

typedef struct pdvi_shape {
  int rank;
  int64_t dims[PDV_MAX_RANK];
} pdvi_shape;

pdvi_shape pdvi_shape_from(int rank, const int64_t *dims);

static inline bool pdvi_has_shape(const pdv_array *array, int rank, const int64_t *dims) {
  if (array->rank != rank) return false;
  for (int axis = 0; axis < rank; axis++)
    if (array->dims[axis] != dims[axis]) return false;
  return true;
}

/* The `shape` attribute, or else the shape of input `like`. */
pdvi_shape pdvi_requested_shape(const pdv_call *call, int like);

/* Grows `shape` to what it and the other broadcast to; false if they do not. */
bool pdvi_broadcast_with(pdvi_shape *shape, int rank, const int64_t *dims);

/* Whether broadcasting can turn the array into exactly that shape. */
bool pdvi_broadcasts_to(const pdv_array *array, int rank, const int64_t *dims);

/* The `axis` attribute, or `fallback`, as an axis of the first input counted from 0. */
pdv_error *pdvi_resolve_axis(const pdv_call *call, int fallback, int *out_axis);

/* The same for a list, which may name no axis twice. */
pdv_error *pdvi_resolve_axes(const pdv_call *call, const pdv_attr *list,
                             int out_axes[PDV_MAX_RANK]);

/* An array seen as [outer, length, inner], around one of its axes. */
typedef struct pdvi_split {
  int64_t outer, length, inner;
} pdvi_split;

/* No other axis may be empty, or the products could overflow. */
pdvi_split pdvi_split_at(const pdv_array *array, int axis);

#endif
