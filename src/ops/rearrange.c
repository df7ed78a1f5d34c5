/* The ops that rearrange elements by shape alone. */
#include "ops/define.h"
#include "ops/gradients.h"
#include "ops/shapes.h"
#include "ops/view.h"

static pdv_error *shaped_like_dtype(pdv_call *call) { return pdvi_expect_shape_source(call, 1); }

/* Replaces a -1 by what is left of `count`. False unless the shape then has that many elements. */
static bool fit_shape(pdvi_shape *shape, int64_t count) {
  int64_t *open = NULL;
  int64_t known = 1;
  bool is_empty = false;
  bool overflows = false;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t length = shape->dims[axis];
    if (length == -1 && !open) {
      open = &shape->dims[axis];
      continue;
    }
    if (length < 0) return false;
    is_empty |= length == 0;
    overflows |= __builtin_mul_overflow(known, length, &known);
  }
  if (is_empty) return !open && count == 0;
  if (overflows) return false;
  if (!open) return known == count;
  if (count % known != 0) return false;
  *open = count / known;
  return true;
}

static pdv_error *reshape_shape(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  pdvi_shape shape = pdvi_requested_shape(call, 1);
  if (!fit_shape(&shape, x->count))
    return PDVI_INVALID("x has shape %s, which cannot become shape %s", PDVI_SHAPE_TEXT(x),
                        PDVI_SHAPE_TEXT(&shape));
  return pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

static pdv_error *set_view_shape(pdv_call *call, pdvi_view_fn *resolve) {
  pdvi_view view;
  pdv_error *error = resolve(call, &view);
  if (error) return error;
  int64_t dims[PDV_MAX_RANK] = {0};
  for (int axis = 0; axis < view.walk.rank; axis++) dims[axis] = view.walk.axes[axis].length;
  return pdv_call_set_shape(call, 0, view.walk.rank, dims);
}

static pdv_error *broadcast_shape(pdv_call *call) {
  return set_view_shape(call, pdvi_broadcast_view);
}

static pdv_error *transpose_shape(pdv_call *call) {
  return set_view_shape(call, pdvi_transpose_view);
}

static pdv_error *slice_shape(pdv_call *call) { return set_view_shape(call, pdvi_slice_view); }

static pdv_error *concat_shape(pdv_call *call) {
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, 0, &axis);
  if (error) return error;
  const pdv_array *first = pdv_call_input(call, 0);
  pdvi_shape shape = pdvi_shape_from(first->rank, first->dims);
  int64_t total = 0;
  for (int i = 0; i < pdv_call_input_count(call); i++) {
    const pdv_array *part = pdv_call_input(call, i);
    if (part->rank == shape.rank) shape.dims[axis] = part->dims[axis];
    if (!pdvi_has_shape(part, shape.rank, shape.dims))
      return PDVI_INVALID("part %d has shape %s and part 0 has %s, but only axis %d may differ", i,
                          PDVI_SHAPE_TEXT(part), PDVI_SHAPE_TEXT(first), axis);
    if (__builtin_add_overflow(total, part->dims[axis], &total))
      return PDVI_INVALID("the parts' lengths on axis %d overflow", axis);
  }
  shape.dims[axis] = total;
  return pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

static const pdv_attr_def shape_attrs[] = {{"shape", PDV_ATTR_INTS, false}};
static const pdv_attr_def transpose_attrs[] = {{"perm", PDV_ATTR_INTS, false}};
static const pdv_attr_def slice_attrs[] = {{"starts", PDV_ATTR_INTS, true},
                                           {"ends", PDV_ATTR_INTS, true},
                                           {"axes", PDV_ATTR_INTS, false},
                                           {"steps", PDV_ATTR_INTS, false}};
static const pdv_attr_def concat_attrs[] = {{"axis", PDV_ATTR_INT, false}};

#define SHAPED_LIKE                                                             \
  .inputs = {"x", "like"}, .min_inputs = 1, .max_inputs = 2, .output_count = 1, \
  PDVI_ATTRS(shape_attrs), .dtype_rule = shaped_like_dtype

static const pdv_op_def ops[] = {
    {.name = "reshape",
     .summary = "x's elements in another shape",
     SHAPED_LIKE,
     .shape_rule = reshape_shape,
     .gradient = pdvi_reshape_gradient},
    {.name = "broadcast_to",
     .summary = "x repeated to fill a shape",
     SHAPED_LIKE,
     .flags = PDV_OP_NO_HOST_PINNING,
     .shape_rule = broadcast_shape,
     .gradient = pdvi_broadcast_gradient},
    {.name = "transpose",
     .summary = "x with its axes in the order of perm, by default reversed",
     .inputs = {"x"},
     .min_inputs = 1,
     .output_count = 1,
     PDVI_ATTRS(transpose_attrs),
     .shape_rule = transpose_shape,
     .gradient = pdvi_transpose_gradient},
    {.name = "slice",
     .summary = "start:end:step of x along each of the axes",
     .inputs = {"x"},
     .min_inputs = 1,
     .output_count = 1,
     PDVI_ATTRS(slice_attrs),
     .shape_rule = slice_shape,
     PDVI_LATE_GRADIENT(pdvi_slice_gradient)},
    {.name = "concat",
     .summary = "The parts joined along the axis, by default 0",
     .inputs = {"part"},
     .min_inputs = 1,
     .max_inputs = PDV_MAX_INPUTS,
     .output_count = 1,
     PDVI_ATTRS(concat_attrs),
     .shape_rule = concat_shape,
     PDVI_LATE_GRADIENT(pdvi_concat_gradient)},
};

const pdvi_op_family pdvi_rearrange_ops = {ops, PDVI_COUNT_OF(ops)};

static pdv_tensor *to_shape(pdv_scope *scope, const char *op, pdv_tensor *x, int rank,
                            const int64_t *dims) {
  pdvi_attrs attrs = {0};
  pdvi_attrs_ints(&attrs, "shape", rank, dims);
  return pdvi_apply(scope, op, &x, 1, &attrs);
}

pdv_tensor *pdv_reshape(pdv_scope *scope, pdv_tensor *x, int rank, const int64_t *dims) {
  return to_shape(scope, "reshape", x, rank, dims);
}

pdv_tensor *pdv_reshape_like(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like) {
  return pdv_apply(scope, "reshape", (pdv_tensor *[]){x, like}, 2, NULL, 0);
}

pdv_tensor *pdv_broadcast_to(pdv_scope *scope, pdv_tensor *x, int rank, const int64_t *dims) {
  return to_shape(scope, "broadcast_to", x, rank, dims);
}

pdv_tensor *pdv_broadcast_like(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like) {
  return pdv_apply(scope, "broadcast_to", (pdv_tensor *[]){x, like}, 2, NULL, 0);
}

pdv_tensor *pdv_transpose(pdv_scope *scope, pdv_tensor *x, int rank, const int64_t *perm) {
  pdvi_attrs attrs = {0};
  if (perm) pdvi_attrs_ints(&attrs, "perm", rank, perm);
  return pdvi_apply(scope, "transpose", &x, 1, &attrs);
}

pdv_tensor *pdv_slice(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *starts,
                      const int64_t *ends, const int64_t *axes, const int64_t *steps) {
  pdvi_attrs attrs = {0};
  pdvi_attrs_ints(&attrs, "starts", axis_count, starts);
  pdvi_attrs_ints(&attrs, "ends", axis_count, ends);
  if (axes) pdvi_attrs_ints(&attrs, "axes", axis_count, axes);
  if (steps) pdvi_attrs_ints(&attrs, "steps", axis_count, steps);
  return pdvi_apply(scope, "slice", &x, 1, &attrs);
}

pdv_tensor *pdv_concat(pdv_scope *scope, pdv_tensor *const *parts, int count, int axis) {
  return pdvi_apply_on_axis(scope, "concat", parts, count, axis);
}
