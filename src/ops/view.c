#include "ops/view.h"

#include "ops/define.h"
#include "ops/shapes.h"

/* An empty array keeps strides of 0: its other axes may be too long to multiply. */
static void view_as(pdvi_view *view, const pdv_array *x, int rank, const int64_t *dims) {
  view->first = 0;
  pdvi_walk_start(&view->walk, rank, dims);
  if (x->count > 0) pdvi_walk_broadcast(&view->walk, 0, x->rank, x->dims);
}

pdv_error *pdvi_broadcast_view(const pdv_call *call, pdvi_view *out_view) {
  const pdv_array *x = pdv_call_input(call, 0);
  pdvi_shape shape = pdvi_requested_shape(call, 1);
  if (!pdvi_broadcasts_to(x, shape.rank, shape.dims))
    return PDVI_INVALID("x has shape %s, which does not broadcast to %s", PDVI_SHAPE_TEXT(x),
                        PDVI_SHAPE_TEXT(&shape));
  view_as(out_view, x, shape.rank, shape.dims);
  return NULL;
}

pdv_error *pdvi_transpose_view(const pdv_call *call, pdvi_view *out_view) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_attr *perm = pdv_call_attr(call, "perm");
  int order[PDV_MAX_RANK];
  for (int axis = 0; axis < x->rank; axis++) order[axis] = x->rank - 1 - axis;
  if (perm && perm->count != x->rank)
    return PDVI_INVALID("perm %s must name every axis of x, which has shape %s",
                        pdvi_format_shape(perm->count, perm->ints).text, PDVI_SHAPE_TEXT(x));
  pdv_error *error = perm ? pdvi_resolve_axes(call, perm, order) : NULL;
  if (error) return error;
  view_as(out_view, x, x->rank, x->dims);
  pdvi_walk whole = out_view->walk;
  for (int axis = 0; axis < x->rank; axis++) out_view->walk.axes[axis] = whole.axes[order[axis]];
  return NULL;
}

/* Counts a negative bound from the end. Going backwards, -1 stands for "before the first". */
static int64_t clamp_bound(int64_t bound, int64_t length, bool backwards) {
  int64_t least = backwards ? -1 : 0;
  if (bound < 0) bound += length;
  if (bound < least) return least;
  return bound > least + length ? least + length : bound;
}

static void slice_axis(pdvi_view *view, pdvi_walk_axis *axis, int64_t start, int64_t end,
                       int64_t step) {
  start = clamp_bound(start, axis->length, step < 0);
  end = clamp_bound(end, axis->length, step < 0);
  if (step > 0 ? end <= start : end >= start) {
    axis->length = 0;
    return;
  }
  axis->length = (end - start + (step > 0 ? -1 : 1)) / step + 1;
  view->first += start * axis->strides[0];
  /* A step that is never taken may be large enough to overflow. */
  if (axis->length > 1) axis->strides[0] *= step;
}

static pdv_error *expect_one_for_each_start(const pdv_attr *starts, const pdv_attr *list) {
  if (!list || list->count == starts->count) return NULL;
  return PDVI_INVALID("%s has %d entries, but starts has %d", list->name, list->count,
                      starts->count);
}

pdv_error *pdvi_slice_view(const pdv_call *call, pdvi_view *out_view) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_attr *starts = pdv_call_attr(call, "starts");
  const pdv_attr *ends = pdv_call_attr(call, "ends");
  const pdv_attr *axes = pdv_call_attr(call, "axes");
  const pdv_attr *steps = pdv_call_attr(call, "steps");
  if (starts->count > x->rank)
    return PDVI_INVALID("starts has %d entries, but x has shape %s", starts->count,
                        PDVI_SHAPE_TEXT(x));
  int sliced[PDV_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
  pdv_error *error = expect_one_for_each_start(starts, ends);
  if (!error) error = expect_one_for_each_start(starts, axes);
  if (!error) error = expect_one_for_each_start(starts, steps);
  if (!error && axes) error = pdvi_resolve_axes(call, axes, sliced);
  if (error) return error;

  view_as(out_view, x, x->rank, x->dims);
  for (int i = 0; i < starts->count; i++) {
    int64_t step = steps ? steps->ints[i] : 1;
    if (step == 0) return PDVI_INVALID("entry %d of steps is 0", i);
    slice_axis(out_view, &out_view->walk.axes[sliced[i]], starts->ints[i], ends->ints[i], step);
  }
  return NULL;
}

bool pdvi_view_pop_crossing_axis(pdvi_walk *walk, pdvi_walk_axis row, pdvi_walk_axis *out_axis) {
  if (row.strides[0] <= 1) return false;
  for (int a = 0; a < walk->rank; a++) {
    if (walk->axes[a].strides[0] != 1) continue;
    *out_axis = walk->axes[a];
    walk->axes[a] = pdvi_walk_pop(walk);
    return true;
  }
  return false;
}
