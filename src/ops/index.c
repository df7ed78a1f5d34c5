#include "ops/index.h"

#include <inttypes.h>

#include "ops/define.h"
#include "ops/gradients.h"
#include "ops/shapes.h"

pdv_error *pdvi_index_refusal(const pdv_call *call, int input, pdvi_index_range range,
                              int64_t position, int64_t index) {
  bool is_negative = index < 0 && pdv_call_input(call, input)->dtype != PDV_UINT64;
  return PDVI_INVALID(
      "element %" PRId64 " of %s is %s%" PRIu64 ", out of range [%" PRId64 ", %" PRId64 ")",
      position, pdv_call_input_name(call, input), is_negative ? "-" : "",
      is_negative ? 0 - (uint64_t)index : (uint64_t)index, range.least, range.length);
}

/* x's shape, with the indices' shape in the place of the axis. */
static pdv_error *gathered_shape(const pdv_call *call, pdvi_shape *out_shape) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *indices = pdv_call_input(call, 1);
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, 0, &axis);
  if (error) return error;
  if (x->rank - 1 + indices->rank > PDV_MAX_RANK)
    return PDVI_INVALID("x has shape %s and indices has shape %s, which make a rank above %d",
                        PDVI_SHAPE_TEXT(x), PDVI_SHAPE_TEXT(indices), PDV_MAX_RANK);
  *out_shape = pdvi_shape_from(axis, x->dims);
  for (int i = 0; i < indices->rank; i++) out_shape->dims[out_shape->rank++] = indices->dims[i];
  for (int i = axis + 1; i < x->rank; i++) out_shape->dims[out_shape->rank++] = x->dims[i];
  return NULL;
}

static pdv_error *gather_shape(pdv_call *call) {
  pdvi_shape shape = {0};
  pdv_error *error = gathered_shape(call, &shape);
  return error ? error : pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

static pdv_error *scatter_add_shape(pdv_call *call) {
  const pdv_array *updates = pdv_call_input(call, 2);
  pdvi_shape shape = {0};
  pdv_error *error = gathered_shape(call, &shape);
  if (error) return error;
  if (!pdvi_has_shape(updates, shape.rank, shape.dims))
    return PDVI_INVALID("updates has shape %s, but the indices select shape %s",
                        PDVI_SHAPE_TEXT(updates), PDVI_SHAPE_TEXT(&shape));
  return pdvi_shape_of_first_input(call);
}

static const pdv_attr_def axis_attrs[] = {{"axis", PDV_ATTR_INT, false}};

static const pdv_op_def ops[] = {
    {.name = "gather",
     .summary = "x at the indices along the axis, by default 0",
     .inputs = {"x", "indices"},
     .min_inputs = 2,
     .output_count = 1,
     PDVI_ATTRS(axis_attrs),
     .dtype_rule = pdvi_indexed_dtype,
     .shape_rule = gather_shape,
     .gradient = pdvi_gather_gradient},
    {.name = "scatter_add",
     .summary = "x with the updates added at the indices along the axis, by default 0",
     .inputs = {"x", "indices", "updates"},
     .min_inputs = 3,
     .output_count = 1,
     PDVI_ATTRS(axis_attrs),
     .dtypes = PDV_NUMBER_DTYPES,
     .dtype_rule = pdvi_indexed_dtype,
     .shape_rule = scatter_add_shape,
     .gradient = pdvi_scatter_add_gradient},
};

const pdvi_op_family pdvi_index_ops = {ops, PDVI_COUNT_OF(ops)};

pdv_tensor *pdv_gather(pdv_scope *scope, pdv_tensor *x, pdv_tensor *indices, int axis) {
  return pdvi_apply_on_axis(scope, "gather", (pdv_tensor *[]){x, indices}, 2, axis);
}

pdv_tensor *pdv_scatter_add(pdv_scope *scope, pdv_tensor *x, pdv_tensor *indices,
                            pdv_tensor *updates, int axis) {
  return pdvi_apply_on_axis(scope, "scatter_add", (pdv_tensor *[]){x, indices, updates}, 3, axis);
}
