/* The ops of formulas.h, and identity, stop_gradient, cast and where. */
#include <inttypes.h>

#include "ops/define.h"
#include "ops/gradients.h"
#include "ops/integer_formulas.h"
#include "ops/shapes.h"

static pdv_error *cannot_broadcast(const pdv_call *call) {
  char buffer[3 * (sizeof(pdvi_shape_text) + 32)];
  pdvi_text text = pdvi_text_in(buffer, sizeof buffer);
  for (int i = 0; i < pdv_call_input_count(call); i++)
    pdvi_text_add(&text, "%s%s has shape %s", i > 0 ? " and " : "", pdv_call_input_name(call, i),
                  PDVI_SHAPE_TEXT(pdv_call_input(call, i)));
  return PDVI_INVALID("%s, which do not broadcast", buffer);
}

static pdv_error *broadcast_shape(pdv_call *call) {
  pdvi_shape shape = {0};
  for (int i = 0; i < pdv_call_input_count(call); i++) {
    const pdv_array *input = pdv_call_input(call, i);
    if (!pdvi_broadcast_with(&shape, input->rank, input->dims)) return cannot_broadcast(call);
  }
  return pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

static pdv_error *binary_shape(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  if (!pdvi_has_shape(pdv_call_input(call, 1), x->rank, x->dims)) return broadcast_shape(call);
  return pdv_call_set_shape(call, 0, x->rank, x->dims);
}

static pdv_error *comparison_dtype(pdv_call *call) {
  pdv_call_set_dtype(call, 0, PDV_BOOL);
  return pdvi_expect_same_dtype(call, 1, 0);
}

static pdv_error *where_dtype(pdv_call *call) {
  pdv_call_set_dtype(call, 0, pdv_call_input(call, 1)->dtype);
  pdv_error *error = pdvi_expect_dtype_in(call, 0, PDV_DTYPE_BIT(PDV_BOOL));
  return error ? error : pdvi_expect_same_dtype(call, 2, 1);
}

static pdv_error *cast_dtype(pdv_call *call) {
  const pdv_array *like = pdv_call_input(call, 1);
  int64_t dtype = pdv_call_int(call, "dtype", like ? like->dtype : PDV_NO_DTYPE);
  if (dtype == PDV_NO_DTYPE) return PDVI_INVALID("needs the attribute dtype or the input like");
  pdv_call_set_dtype(call, 0, (pdv_dtype)dtype);
  return NULL;
}

pdv_error *pdvi_integer_refusal(pdvi_formula formula, int64_t position, int64_t y) {
  return PDVI_INVALID("%s: element %" PRId64 " of y is %" PRId64,
                      formula == PDVI_DIV ? "integer division by zero"
                                          : "an integer has no negative power",
                      position, y);
}

#define FORM_UNARY .inputs = {"x"}, .min_inputs = 1, .shape_rule = pdvi_shape_of_first_input
#define FORM_BINARY .inputs = {"x", "y"}, .min_inputs = 2, .shape_rule = binary_shape
#define FORM_COMPARISON FORM_BINARY, .dtype_rule = comparison_dtype
#define FORM_GRADIENT .inputs = {"x", "upstream"}, .min_inputs = 2, .shape_rule = binary_shape

#define DTYPES_FLOATS PDV_FLOAT_DTYPES
#define DTYPES_NUMBERS PDV_NUMBER_DTYPES
#define DTYPES_ALL (PDV_NUMBER_DTYPES | PDV_DTYPE_BIT(PDV_BOOL))

#define RULE_UNARY(rule) rule
#define RULE_BINARY(rule) rule
#define RULE_COMPARISON(rule) NULL
#define RULE_GRADIENT(rule) rule

#define FORMULA_OP(ID, op, form, takes, text) \
  {.name = #op,                               \
   .summary = (text),                         \
   FORM_##form,                               \
   .output_count = 1,                         \
   .flags = PDV_OP_ELEMENTWISE,               \
   .dtypes = DTYPES_##takes,                  \
   .gradient = RULE_##form(pdvi_##op##_gradient)},

static const pdv_attr_def cast_attrs[] = {{"dtype", PDV_ATTR_DTYPE, false}};

static const pdv_op_def ops[] = {
    {.name = "identity",
     .summary = "x, on the device that runs the op",
     FORM_UNARY,
     .output_count = 1,
     .flags = PDV_OP_MAY_COPY,
     .gradient = pdvi_identity_gradient},
    {.name = "stop_gradient",
     .summary = "x, as a constant that no gradient passes through",
     FORM_UNARY,
     .output_count = 1,
     .gradient = pdvi_no_gradient},
    {.name = "cast",
     .summary = "x as another dtype: the one given, or else like's",
     .inputs = {"x", "like"},
     .min_inputs = 1,
     .max_inputs = 2,
     .output_count = 1,
     PDVI_ATTRS(cast_attrs),
     .flags = PDV_OP_ELEMENTWISE,
     .dtype_rule = cast_dtype,
     .shape_rule = pdvi_shape_of_first_input,
     .gradient = pdvi_cast_gradient},
    {.name = "where",
     .summary = "x where the condition is true, and y elsewhere",
     .inputs = {"condition", "x", "y"},
     .min_inputs = 3,
     .output_count = 1,
     .flags = PDV_OP_ELEMENTWISE,
     .dtype_rule = where_dtype,
     .shape_rule = broadcast_shape,
     .gradient = pdvi_where_gradient},
    PDVI_FORMULAS(FORMULA_OP) /* one op for each formula */
};

const pdvi_op_family pdvi_elementwise_ops = {ops, PDVI_COUNT_OF(ops)};

static pdv_tensor *unary(pdv_scope *scope, const char *op, pdv_tensor *x) {
  return pdv_apply(scope, op, &x, 1, NULL, 0);
}

static pdv_tensor *binary(pdv_scope *scope, const char *op, pdv_tensor *x, pdv_tensor *y) {
  return pdv_apply(scope, op, (pdv_tensor *[]){x, y}, 2, NULL, 0);
}

pdv_tensor *pdv_identity(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "identity", x); }
pdv_tensor *pdv_neg(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "neg", x); }
pdv_tensor *pdv_abs(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "abs", x); }
pdv_tensor *pdv_exp(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "exp", x); }
pdv_tensor *pdv_log(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "log", x); }
pdv_tensor *pdv_sqrt(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "sqrt", x); }
pdv_tensor *pdv_tanh(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "tanh", x); }
pdv_tensor *pdv_sigmoid(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "sigmoid", x); }
pdv_tensor *pdv_relu(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "relu", x); }
pdv_tensor *pdv_gelu(pdv_scope *scope, pdv_tensor *x) { return unary(scope, "gelu", x); }

pdv_tensor *pdv_add(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "add", x, y);
}

pdv_tensor *pdv_sub(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "sub", x, y);
}

pdv_tensor *pdv_mul(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "mul", x, y);
}

pdv_tensor *pdv_div(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "div", x, y);
}

pdv_tensor *pdv_pow(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "pow", x, y);
}

pdv_tensor *pdv_maximum(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "maximum", x, y);
}

pdv_tensor *pdv_minimum(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "minimum", x, y);
}

pdv_tensor *pdv_equal(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "equal", x, y);
}

pdv_tensor *pdv_less(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "less", x, y);
}

pdv_tensor *pdv_greater(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y) {
  return binary(scope, "greater", x, y);
}

pdv_tensor *pdv_relu_grad(pdv_scope *scope, pdv_tensor *x, pdv_tensor *upstream) {
  return binary(scope, "relu_grad", x, upstream);
}

pdv_tensor *pdv_gelu_grad(pdv_scope *scope, pdv_tensor *x, pdv_tensor *upstream) {
  return binary(scope, "gelu_grad", x, upstream);
}

pdv_tensor *pdv_stop_gradient(pdv_scope *scope, pdv_tensor *x) {
  return unary(scope, "stop_gradient", x);
}

pdv_tensor *pdv_where(pdv_scope *scope, pdv_tensor *condition, pdv_tensor *x, pdv_tensor *y) {
  return pdv_apply(scope, "where", (pdv_tensor *[]){condition, x, y}, 3, NULL, 0);
}

pdv_tensor *pdv_cast(pdv_scope *scope, pdv_tensor *x, pdv_dtype dtype) {
  pdv_attr attr = {.name = "dtype", .type = PDV_ATTR_DTYPE, .i = dtype};
  return pdv_apply(scope, "cast", &x, 1, &attr, 1);
}
