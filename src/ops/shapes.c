#include "ops/shapes.h"

#include <inttypes.h>

#include "ops/define.h"

pdvi_shape pdvi_shape_from(int rank, const int64_t *dims) {
  pdvi_shape shape = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) shape.dims[axis] = dims[axis];
  return shape;
}

pdvi_shape pdvi_requested_shape(const pdv_call *call, int like) {
  const pdv_attr *shape = pdv_call_attr(call, "shape");
  if (shape) return pdvi_shape_from(shape->count, shape->ints);
  const pdv_array *model = pdv_call_input(call, like);
  return pdvi_shape_from(model->rank, model->dims);
}

bool pdvi_broadcast_with(pdvi_shape *shape, int rank, const int64_t *dims) {
  pdvi_shape both = {.rank = rank > shape->rank ? rank : shape->rank};
  for (int back = 1; back <= both.rank; back++) {
    int64_t ours = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
    int64_t theirs = back <= rank ? dims[rank - back] : 1;
    if (ours != theirs && ours != 1 && theirs != 1) return false;
    both.dims[both.rank - back] = ours == 1 ? theirs : ours;
  }
  *shape = both;
  return true;
}

bool pdvi_broadcasts_to(const pdv_array *array, int rank, const int64_t *dims) {
  if (array->rank > rank) return false;
  for (int back = 1; back <= array->rank; back++) {
    int64_t length = array->dims[array->rank - back];
    if (length != 1 && length != dims[rank - back]) return false;
  }
  return true;
}

static pdv_error *resolve(const pdv_call *call, const char *name, int64_t axis, int *out_axis) {
  const pdv_array *x = pdv_call_input(call, 0);
  if (axis < -x->rank || axis >= x->rank)
    return PDVI_INVALID("%s names axis %" PRId64 ", but %s has shape %s", name, axis,
                        pdv_call_input_name(call, 0), PDVI_SHAPE_TEXT(x));
  *out_axis = (int)(axis < 0 ? axis + x->rank : axis);
  return NULL;
}

pdv_error *pdvi_resolve_axis(const pdv_call *call, int fallback, int *out_axis) {
  return resolve(call, "the attribute axis", pdv_call_int(call, "axis", fallback), out_axis);
}

pdv_error *pdvi_resolve_axes(const pdv_call *call, const pdv_attr *list,
                             int out_axes[PDV_MAX_RANK]) {
  bool seen[PDV_MAX_RANK] = {false};
  for (int i = 0; i < list->count; i++) {
    pdv_error *error = resolve(call, list->name, list->ints[i], &out_axes[i]);
    if (error) return error;
    if (seen[out_axes[i]])
      return PDVI_INVALID("%s %s names axis %d twice", list->name,
                          pdvi_format_shape(list->count, list->ints).text, out_axes[i]);
    seen[out_axes[i]] = true;
  }
  return NULL;
}

pdvi_split pdvi_split_at(const pdv_array *array, int axis) {
  pdvi_split split = {1, array->dims[axis], 1};
  for (int i = 0; i < axis; i++) split.outer *= array->dims[i];
  for (int i = axis + 1; i < array->rank; i++) split.inner *= array->dims[i];
  return split;
}
