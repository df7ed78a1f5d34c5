/* Ops that move elements. */
#include <string.h>

#include "reference.h"

static array *copy_as(reference *r, shape of) {
  array *out = add_result(r, r->inputs[0].dtype, of);
  memcpy(out->values, r->inputs[0].values, out->count * sizeof *out->values);
  return out;
}

void reference_identity(reference *r) { copy_as(r, r->inputs[0].shape); }

void reference_reshape(reference *r) {
  shape of = attr_shape(r, 1);
  for (int axis = 0; axis < of.rank; axis++)
    if (of.dims[axis] == -1) of.dims[axis] = r->inputs[0].count / -product_of(of, 0, of.rank);
  copy_as(r, of);
}

void reference_broadcast_to(reference *r) {
  array *out = add_result(r, r->inputs[0].dtype, attr_shape(r, 1));
  for (int64_t i = 0; i < out->count; i++)
    out->values[i] = broadcast_value(r->inputs, out->shape, i);
}

static int64_t from_front(int64_t index, int64_t length) {
  return index < 0 ? index + length : index;
}

void reference_transpose(reference *r) {
  const array *x = &r->inputs[0];
  const pdv_attr *perm = attr_named(r, "perm");
  int64_t sources[PDV_MAX_RANK] = {0};
  shape of = x->shape;
  for (int axis = 0; axis < of.rank; axis++) {
    sources[axis] = perm ? from_front(perm->ints[axis], of.rank) : of.rank - 1 - axis;
    of.dims[axis] = x->shape.dims[sources[axis]];
  }
  array *out = add_result(r, x->dtype, of);
  for (int64_t i = 0; i < out->count; i++) {
    shape to = position_of(of, i);
    shape from = to;
    for (int axis = 0; axis < of.rank; axis++) from.dims[sources[axis]] = to.dims[axis];
    out->values[i] = x->values[index_at(x->shape, from)];
  }
}

/* As Python does: going backwards, the bounds run from -1 to length - 1. */
static int64_t clamp_bound(int64_t bound, int64_t length, int64_t step) {
  int64_t lowest = step < 0 ? -1 : 0;
  bound = from_front(bound, length);
  if (bound < lowest) return lowest;
  return bound > lowest + length ? lowest + length : bound;
}

void reference_slice(reference *r) {
  const array *x = &r->inputs[0];
  const pdv_attr *starts = attr_named(r, "starts");
  const pdv_attr *axes = attr_named(r, "axes");
  const pdv_attr *steps = attr_named(r, "steps");
  shape of = x->shape;
  int64_t firsts[PDV_MAX_RANK] = {0};
  int64_t strides[PDV_MAX_RANK];
  for (int axis = 0; axis < PDV_MAX_RANK; axis++) strides[axis] = 1;
  for (int i = 0; i < starts->count; i++) {
    int64_t axis = axes ? from_front(axes->ints[i], of.rank) : i;
    int64_t step = strides[axis] = steps ? steps->ints[i] : 1;
    int64_t end = clamp_bound(attr_named(r, "ends")->ints[i], of.dims[axis], step);
    firsts[axis] = clamp_bound(starts->ints[i], of.dims[axis], step);
    of.dims[axis] = 0;
    for (int64_t at = firsts[axis]; step > 0 ? at < end : at > end; at += step) of.dims[axis]++;
  }
  array *out = add_result(r, x->dtype, of);
  for (int64_t i = 0; i < out->count; i++) {
    shape from = position_of(of, i);
    for (int axis = 0; axis < of.rank; axis++)
      from.dims[axis] = firsts[axis] + from.dims[axis] * strides[axis];
    out->values[i] = x->values[index_at(x->shape, from)];
  }
}

void reference_concat(reference *r) {
  int axis = attr_axis(r, 0);
  shape of = r->inputs[0].shape;
  for (int i = 1; i < r->input_count; i++) of.dims[axis] += r->inputs[i].shape.dims[axis];
  array *out = add_result(r, r->inputs[0].dtype, of);
  for (int64_t i = 0; i < out->count; i++) {
    shape from = position_of(of, i);
    const array *part = r->inputs;
    for (; from.dims[axis] >= part->shape.dims[axis]; part++)
      from.dims[axis] -= part->shape.dims[axis];
    out->values[i] = part->values[index_at(part->shape, from)];
  }
}

/* Where in x gather finds its element `index`; or -1, after refusing an index out of range. */
static int64_t gathered_index(reference *r, int64_t index) {
  lanes along = lanes_of(r->inputs[0].shape, attr_axis(r, 0));
  const array *indices = &r->inputs[1];
  int64_t row = index / along.inner;
  int64_t step = from_front((int64_t)indices->values[row % indices->count], along.length);
  r->is_refused |= step < 0 || step >= along.length;
  if (r->is_refused) return -1;
  return lane_index(along, row / indices->count * along.inner + index % along.inner, step);
}

void reference_gather(reference *r) {
  const array *x = &r->inputs[0];
  shape of = {0};
  for (int axis = 0; axis < x->shape.rank; axis++) {
    shape part = axis == attr_axis(r, 0) ? r->inputs[1].shape : (shape){1, {x->shape.dims[axis]}};
    for (int i = 0; i < part.rank; i++) of.dims[of.rank++] = part.dims[i];
  }
  array *out = add_result(r, x->dtype, of);
  for (int64_t i = 0, from; i < out->count && (from = gathered_index(r, i)) >= 0; i++)
    out->values[i] = x->values[from];
}

void reference_scatter_add(reference *r) {
  array *out = copy_as(r, r->inputs[0].shape);
  const array *updates = &r->inputs[2];
  for (int64_t i = 0, to; i < updates->count && (to = gathered_index(r, i)) >= 0; i++)
    out->values[to] = element_round(out->dtype, out->values[to] + updates->values[i]);
}
