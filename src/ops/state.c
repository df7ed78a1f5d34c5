#include "ops/state.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "ops/define.h"

static pdv_error *assign_add_shape(pdv_call *call) { return pdvi_expect_same_shape(call, 1, 0); }

static pdv_error *sgd_dtype(pdv_call *call) {
  pdv_error *error = pdvi_expect_same_dtype(call, 1, 0);
  return error ? error : pdvi_expect_dtype_in(call, 2, PDV_FLOAT_DTYPES);
}

static pdv_error *sgd_shape(pdv_call *call) {
  pdv_error *error = pdvi_expect_same_shape(call, 1, 0);
  return error ? error : pdvi_expect_one_element(call, 2);
}

static pdvi_adam adam_attributes(const pdv_call *call) {
  return (pdvi_adam){.beta1 = pdv_call_float(call, "beta1", 0.9),
                     .beta2 = pdv_call_float(call, "beta2", 0.999),
                     .epsilon = pdv_call_float(call, "epsilon", 1e-8)};
}

static pdv_error *expect_decay(const char *name, double beta) {
  return beta >= 0 && beta < 1 ? NULL : PDVI_INVALID("%s is %g, but must be in [0, 1)", name, beta);
}

static pdv_error *adam_dtype(pdv_call *call) {
  pdvi_adam adam = adam_attributes(call);
  pdv_error *error = expect_decay("beta1", adam.beta1);
  if (!error) error = expect_decay("beta2", adam.beta2);
  if (!error) error = pdvi_expect_epsilon(adam.epsilon);
  for (int input = PDVI_ADAM_M; !error && input <= PDVI_ADAM_GRADIENT; input++)
    error = pdvi_expect_same_dtype(call, input, PDVI_ADAM_VARIABLE);
  if (!error) error = pdvi_expect_dtype_in(call, PDVI_ADAM_LEARNING_RATE, PDV_FLOAT_DTYPES);
  return error ? error : pdvi_expect_dtype_in(call, PDVI_ADAM_STEP, PDV_INTEGER_DTYPES);
}

static pdv_error *adam_shape(pdv_call *call) {
  pdv_error *error = pdvi_expect_one_element(call, PDVI_ADAM_LEARNING_RATE);
  for (int input = PDVI_ADAM_M; !error && input <= PDVI_ADAM_GRADIENT; input++)
    error = pdvi_expect_same_shape(call, input, PDVI_ADAM_VARIABLE);
  return error ? error : pdvi_expect_one_element(call, PDVI_ADAM_STEP);
}

pdvi_adam pdvi_adam_constants(const pdv_call *call) {
  pdvi_adam adam = adam_attributes(call);
  adam.gain1 = 1 - adam.beta1;
  adam.gain2 = 1 - adam.beta2;
  adam.least_normal = pdv_call_input(call, 0)->dtype == PDV_FLOAT64 ? DBL_MIN : (double)FLT_MIN;
  adam.least_squared = sqrt(adam.least_normal / adam.gain2);
  return adam;
}

pdv_error *pdvi_resolve_adam(const pdv_call *call, double learning_rate, double step,
                             pdvi_adam *out_adam) {
  if (step < 1) return PDVI_INVALID("step is %.0f, but counts from 1", step);
  *out_adam = pdvi_adam_at_step(pdvi_adam_constants(call), learning_rate, step);
  return NULL;
}

pdv_error *pdvi_assertion_failure(const pdv_call *call, int64_t position) {
  const pdv_attr *message = pdv_call_attr(call, "message");
  return PDVI_INVALID("element %" PRId64 " of condition is false%s%s", position,
                      message ? ": " : "", message ? message->text : "");
}

static const pdv_attr_def adam_attrs[] = {{"beta1", PDV_ATTR_FLOAT, false},
                                          {"beta2", PDV_ATTR_FLOAT, false},
                                          {"epsilon", PDV_ATTR_FLOAT, false}};
static const pdv_attr_def assert_attrs[] = {{"message", PDV_ATTR_TEXT, false}};

static const pdv_op_def ops[] = {
    {.name = "assign_add",
     .summary = "variable += delta",
     .inputs = {"variable", "delta"},
     .min_inputs = 2,
     .updated_inputs = 1,
     .dtypes = PDV_NUMBER_DTYPES,
     .shape_rule = assign_add_shape},
    {.name = "apply_sgd",
     .summary = "variable -= learning_rate * gradient",
     .inputs = {"variable", "gradient", "learning_rate"},
     .min_inputs = 3,
     .updated_inputs = 1,
     .dtypes = PDV_FLOAT_DTYPES,
     .dtype_rule = sgd_dtype,
     .shape_rule = sgd_shape},
    {.name = "apply_adam",
     .summary = "One step of Adam, on the variable and its moments m and v",
     .inputs = {"variable", "m", "v", "gradient", "learning_rate", "step"},
     .min_inputs = 6,
     PDVI_ATTRS(adam_attrs),
     .updated_inputs = 1U << PDVI_ADAM_VARIABLE | 1U << PDVI_ADAM_M | 1U << PDVI_ADAM_V,
     .dtypes = PDV_FLOAT_DTYPES,
     .dtype_rule = adam_dtype,
     .shape_rule = adam_shape},
    {.name = "assert",
     .summary = "Fails unless every element of the condition is true",
     .inputs = {"condition"},
     .min_inputs = 1,
     PDVI_ATTRS(assert_attrs),
     .flags = PDV_OP_STATEFUL,
     .dtypes = PDV_DTYPE_BIT(PDV_BOOL)},
};

const pdvi_op_family pdvi_state_ops = {ops, PDVI_COUNT_OF(ops)};

void pdv_assign_add(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *delta) {
  pdv_apply(scope, "assign_add", (pdv_tensor *[]){variable, delta}, 2, NULL, 0);
}

void pdv_apply_sgd(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *gradient,
                   pdv_tensor *learning_rate) {
  pdv_apply(scope, "apply_sgd", (pdv_tensor *[]){variable, gradient, learning_rate}, 3, NULL, 0);
}

void pdv_apply_adam(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *m, pdv_tensor *v,
                    pdv_tensor *gradient, pdv_tensor *learning_rate, pdv_tensor *step, double beta1,
                    double beta2, double epsilon) {
  pdv_tensor *inputs[] = {variable, m, v, gradient, learning_rate, step};
  pdvi_attrs attrs = {0};
  pdvi_attrs_float(&attrs, "beta1", beta1);
  pdvi_attrs_float(&attrs, "beta2", beta2);
  pdvi_attrs_float(&attrs, "epsilon", epsilon);
  pdvi_apply(scope, "apply_adam", inputs, PDVI_COUNT_OF(inputs), &attrs);
}

void pdv_assert(pdv_scope *scope, pdv_tensor *condition, const char *message) {
  pdvi_attrs attrs = {0};
  if (message) pdvi_attrs_text(&attrs, "message", message);
  pdvi_apply(scope, "assert", &condition, 1, &attrs);
}
