#include "ops/rows.h"

#include "ops/define.h"
#include "ops/gradients.h"

pdvi_split pdvi_rows_of(const pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  int axis = (int)pdv_call_int(call, "axis", -1);
  return pdvi_split_at(x, axis < 0 ? axis + x->rank : axis);
}

double pdvi_layer_norm_epsilon(const pdv_call *call) {
  return pdv_call_float(call, "epsilon", PDVI_LAYER_NORM_EPSILON);
}

static pdv_error *expect_rows(const pdv_call *call) {
  if (pdv_call_input(call, 0)->rank > 0) return NULL;
  return PDVI_INVALID("%s has shape [], but needs an axis", pdv_call_input_name(call, 0));
}

/* Input `input` must have the shape of `rank` axes of the first input, from axis `first` on. */
static pdv_error *expect_axes_of_rows(const pdv_call *call, int input, int first, int rank) {
  const pdv_array *rows = pdv_call_input(call, 0);
  const pdv_array *array = pdv_call_input(call, input);
  if (pdvi_has_shape(array, rank, &rows->dims[first])) return NULL;
  return PDVI_INVALID("%s has shape %s, but %s of shape %s needs %s",
                      pdv_call_input_name(call, input), PDVI_SHAPE_TEXT(array),
                      pdv_call_input_name(call, 0), PDVI_SHAPE_TEXT(rows),
                      pdvi_format_shape(rank, &rows->dims[first]).text);
}

static pdv_error *expect_one_a_row(const pdv_call *call, int input) {
  pdv_error *error = expect_rows(call);
  return error ? error : expect_axes_of_rows(call, input, 0, pdv_call_input(call, 0)->rank - 1);
}

static pdv_error *softmax_shape(pdv_call *call) {
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, -1, &axis);
  return error ? error : pdvi_shape_of_first_input(call);
}

static pdv_error *layer_norm_dtype(pdv_call *call) {
  pdv_error *error = pdvi_expect_epsilon(pdvi_layer_norm_epsilon(call));
  if (!error) error = pdvi_expect_same_dtype(call, 1, 0);
  return error ? error : pdvi_expect_same_dtype(call, 2, 0);
}

static pdv_error *layer_norm_shape(pdv_call *call) {
  int last = pdv_call_input(call, 0)->rank - 1;
  pdv_error *error = expect_rows(call);
  if (!error) error = expect_axes_of_rows(call, 1, last, 1);
  if (!error) error = expect_axes_of_rows(call, 2, last, 1);
  return error ? error : pdvi_shape_of_first_input(call);
}

static pdv_error *cross_entropy_shape(pdv_call *call) {
  const pdv_array *labels = pdv_call_input(call, 1);
  pdv_error *error = expect_one_a_row(call, 1);
  return error ? error : pdv_call_set_shape(call, 0, labels->rank, labels->dims);
}

static pdv_error *cross_entropy_grad_shape(pdv_call *call) {
  pdv_error *error = expect_one_a_row(call, 1);
  if (!error && pdv_call_input(call, 2)->count != 1) error = expect_one_a_row(call, 2);
  return error ? error : pdvi_shape_of_first_input(call);
}

static const pdv_attr_def softmax_attrs[] = {{"axis", PDV_ATTR_INT, false}};
static const pdv_attr_def layer_norm_attrs[] = {{"epsilon", PDV_ATTR_FLOAT, false}};

#define SOFTMAX                                                                   \
  .inputs = {"x"}, .min_inputs = 1, .output_count = 1, PDVI_ATTRS(softmax_attrs), \
  .dtypes = PDV_FLOAT_DTYPES, .shape_rule = softmax_shape

static const pdv_op_def ops[] = {
    {.name = "softmax",
     .summary = "exp(x) / sum(exp(x)) along the axis, by default the last",
     SOFTMAX,
     .gradient = pdvi_softmax_gradient},
    {.name = "log_softmax",
     .summary = "The logarithm of softmax, without its underflow",
     SOFTMAX,
     .gradient = pdvi_log_softmax_gradient},
    {.name = "layer_norm",
     .summary = "(x - mean) / sqrt(variance + epsilon) * scale + bias along the last axis",
     .inputs = {"x", "scale", "bias"},
     .min_inputs = 3,
     .output_count = 1,
     PDVI_ATTRS(layer_norm_attrs),
     .dtypes = PDV_FLOAT_DTYPES,
     .dtype_rule = layer_norm_dtype,
     .shape_rule = layer_norm_shape,
     .gradient = pdvi_layer_norm_gradient},
    {.name = "cross_entropy",
     .summary = "-log_softmax(logits) at each row's label",
     .inputs = {"logits", "labels"},
     .min_inputs = 2,
     .output_count = 1,
     .dtypes = PDV_FLOAT_DTYPES,
     .dtype_rule = pdvi_indexed_dtype,
     .shape_rule = cross_entropy_shape,
     .gradient = pdvi_cross_entropy_gradient},
    {.name = "cross_entropy_grad",
     .summary = "(softmax(logits) - one_hot(labels)) * upstream",
     .inputs = {"logits", "labels", "upstream"},
     .min_inputs = 3,
     .output_count = 1,
     .dtypes = PDV_FLOAT_DTYPES,
     .dtype_rule = pdvi_indexed_dtype,
     .shape_rule = cross_entropy_grad_shape,
     PDVI_LATE_GRADIENT(pdvi_cross_entropy_grad_gradient)},
};

const pdvi_op_family pdvi_row_ops = {ops, PDVI_COUNT_OF(ops)};

pdv_tensor *pdv_softmax(pdv_scope *scope, pdv_tensor *x, int axis) {
  return pdvi_apply_on_axis(scope, "softmax", &x, 1, axis);
}

pdv_tensor *pdv_log_softmax(pdv_scope *scope, pdv_tensor *x, int axis) {
  return pdvi_apply_on_axis(scope, "log_softmax", &x, 1, axis);
}

pdv_tensor *pdv_layer_norm(pdv_scope *scope, pdv_tensor *x, pdv_tensor *scale, pdv_tensor *bias,
                           double epsilon) {
  pdv_attr attr = {.name = "epsilon", .type = PDV_ATTR_FLOAT, .f = epsilon};
  return pdv_apply(scope, "layer_norm", (pdv_tensor *[]){x, scale, bias}, 3, &attr, 1);
}

pdv_tensor *pdv_cross_entropy(pdv_scope *scope, pdv_tensor *logits, pdv_tensor *labels) {
  return pdv_apply(scope, "cross_entropy", (pdv_tensor *[]){logits, labels}, 2, NULL, 0);
}

pdv_tensor *pdv_cross_entropy_grad(pdv_scope *scope, pdv_tensor *logits, pdv_tensor *labels,
                                   pdv_tensor *upstream) {
  return pdv_apply(scope, "cross_entropy_grad", (pdv_tensor *[]){logits, labels, upstream}, 3, NULL,
                   0);
}
