#include "ops/reduce.h"

#include "ops/define.h"
#include "ops/gradients.h"

static pdv_error *axes_that_broadcast(const pdv_array *x, const pdv_array *like,
                                      uint32_t *out_axes) {
  if (!pdvi_broadcasts_to(like, x->rank, x->dims))
    return PDVI_INVALID("like has shape %s, which does not broadcast to x's shape %s",
                        PDVI_SHAPE_TEXT(like), PDVI_SHAPE_TEXT(x));
  int lacking = x->rank - like->rank;
  for (int axis = 0; axis < x->rank; axis++)
    if (axis < lacking || like->dims[axis - lacking] == 1) *out_axes |= 1U << axis;
  return NULL;
}

pdv_error *pdvi_resolve_reduced_axes(const pdv_call *call, uint32_t *out_axes) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *like = pdv_call_input(call, 1);
  *out_axes = 0;
  if (like) return axes_that_broadcast(x, like, out_axes);

  const pdv_attr *list = pdv_call_attr(call, "axes");
  if (!list && !pdv_call_attr(call, "axis")) {
    *out_axes = (1U << x->rank) - 1;
    return NULL;
  }
  int axes[PDV_MAX_RANK];
  pdv_error *error = list ? pdvi_resolve_axes(call, list, axes) : pdvi_resolve_axis(call, 0, axes);
  if (error) return error;
  for (int i = 0; i < (list ? list->count : 1); i++) *out_axes |= 1U << axes[i];
  return NULL;
}

pdvi_reduction_plan pdvi_plan_reduction(const pdv_array *x, uint32_t axes) {
  pdvi_reduction_plan plan = {0};
  int64_t outer = x->count;
  int64_t inner = 1;
  for (int axis = x->rank - 1; axis >= 0; axis--) {
    int64_t length = x->dims[axis];
    outer /= length;
    if (length == 1 || !(axes >> axis & 1)) {
      inner *= length;
      continue;
    }
    if (plan.pass_count > 0 && plan.passes[plan.pass_count - 1].inner == inner)
      length *= plan.passes[--plan.pass_count].length;
    plan.passes[plan.pass_count++] = (pdvi_split){outer, length, inner};
  }
  return plan;
}

static pdv_error *set_reduced_shape(pdv_call *call, bool needs_elements) {
  const pdv_array *x = pdv_call_input(call, 0);
  uint32_t axes;
  pdv_error *error = pdvi_resolve_reduced_axes(call, &axes);
  if (error) return error;
  bool keepdims = pdv_call_int(call, "keepdims", false);
  pdvi_shape shape = {0};
  for (int axis = 0; axis < x->rank; axis++) {
    bool is_reduced = axes >> axis & 1;
    if (is_reduced && needs_elements && x->dims[axis] == 0)
      return PDVI_INVALID("x has shape %s, and an empty axis has no result", PDVI_SHAPE_TEXT(x));
    if (!is_reduced || keepdims) shape.dims[shape.rank++] = is_reduced ? 1 : x->dims[axis];
  }
  return pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

static pdv_error *sum_shape(pdv_call *call) { return set_reduced_shape(call, false); }
static pdv_error *extreme_shape(pdv_call *call) { return set_reduced_shape(call, true); }

/* The mean of no floats is NaN, and of no integers a division by zero. */
static pdv_error *mean_shape(pdv_call *call) {
  return set_reduced_shape(call,
                           PDV_DTYPE_BIT(pdv_call_input(call, 0)->dtype) & PDV_INTEGER_DTYPES);
}

static pdv_error *sum_to_dtype(pdv_call *call) {
  (void)call; /* like may have any dtype */
  return NULL;
}

static pdv_error *sum_to_shape(pdv_call *call) {
  const pdv_array *like = pdv_call_input(call, 1);
  uint32_t axes;
  pdv_error *error = pdvi_resolve_reduced_axes(call, &axes);
  return error ? error : pdv_call_set_shape(call, 0, like->rank, like->dims);
}

static const pdv_attr_def reduce_attrs[] = {{"axes", PDV_ATTR_INTS, false},
                                            {"keepdims", PDV_ATTR_BOOL, false}};
static const pdv_attr_def argmax_attrs[] = {{"axis", PDV_ATTR_INT, false},
                                            {"keepdims", PDV_ATTR_BOOL, false}};

#define REDUCTION .inputs = {"x"}, .min_inputs = 1, .output_count = 1, PDVI_ATTRS(reduce_attrs)

static const pdv_op_def ops[] = {
    {.name = "sum",
     .summary = "The sum over the axes, by default all",
     REDUCTION,
     .dtypes = PDV_NUMBER_DTYPES,
     .shape_rule = sum_shape,
     PDVI_LATE_GRADIENT(pdvi_sum_gradient)},
    {.name = "mean",
     .summary = "The mean over the axes, by default all",
     REDUCTION,
     .dtypes = PDV_NUMBER_DTYPES,
     .shape_rule = mean_shape,
     PDVI_LATE_GRADIENT(pdvi_mean_gradient)},
    {.name = "max",
     .summary = "The greatest element over the axes, by default all",
     REDUCTION,
     .shape_rule = extreme_shape,
     PDVI_LATE_GRADIENT(pdvi_extreme_gradient)},
    {.name = "min",
     .summary = "The least element over the axes, by default all",
     REDUCTION,
     .shape_rule = extreme_shape,
     PDVI_LATE_GRADIENT(pdvi_extreme_gradient)},
    {.name = "argmax",
     .summary = "The position of the first maximum along the axis, by default in all of x",
     .inputs = {"x"},
     .min_inputs = 1,
     .output_count = 1,
     PDVI_ATTRS(argmax_attrs),
     .dtype_rule = pdvi_int64_result,
     .shape_rule = extreme_shape},
    {.name = "sum_to",
     .summary = "x summed down to like's shape, which undoes broadcasting",
     .inputs = {"x", "like"},
     .min_inputs = 2,
     .output_count = 1,
     .dtypes = PDV_NUMBER_DTYPES,
     .dtype_rule = sum_to_dtype,
     .shape_rule = sum_to_shape,
     .gradient = pdvi_sum_to_gradient},
};

const pdvi_op_family pdvi_reduce_ops = {ops, PDVI_COUNT_OF(ops)};

static pdv_tensor *reduce(pdv_scope *scope, const char *op, pdv_tensor *x, int axis_count,
                          const int64_t *axes, bool keepdims) {
  pdvi_attrs attrs = {0};
  if (axes) pdvi_attrs_ints(&attrs, "axes", axis_count, axes);
  pdvi_attrs_bool(&attrs, "keepdims", keepdims);
  return pdvi_apply(scope, op, &x, 1, &attrs);
}

pdv_tensor *pdv_sum(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                    bool keepdims) {
  return reduce(scope, "sum", x, axis_count, axes, keepdims);
}

pdv_tensor *pdv_mean(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                     bool keepdims) {
  return reduce(scope, "mean", x, axis_count, axes, keepdims);
}

pdv_tensor *pdv_max(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                    bool keepdims) {
  return reduce(scope, "max", x, axis_count, axes, keepdims);
}

pdv_tensor *pdv_min(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                    bool keepdims) {
  return reduce(scope, "min", x, axis_count, axes, keepdims);
}

pdv_tensor *pdv_sum_all(pdv_scope *scope, pdv_tensor *x) {
  return pdv_apply(scope, "sum", &x, 1, NULL, 0);
}

pdv_tensor *pdv_sum_to(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like) {
  return pdv_apply(scope, "sum_to", (pdv_tensor *[]){x, like}, 2, NULL, 0);
}

pdv_tensor *pdv_argmax(pdv_scope *scope, pdv_tensor *x, int axis, bool keepdims) {
  pdvi_attrs attrs = {0};
  pdvi_attrs_int(&attrs, "axis", axis);
  pdvi_attrs_bool(&attrs, "keepdims", keepdims);
  return pdvi_apply(scope, "argmax", &x, 1, &attrs);
}
