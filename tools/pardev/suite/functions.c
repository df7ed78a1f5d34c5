/* The ops that have no kernel, but run others: functions, control flow and gradients. */
#include "contract.h"

#define UNDER_A_PLAN "kernels keep an address that a plan then uses for something else"

typedef void body_fn(pdv_scope *r, pdv_tensor **values);

/* Every function here takes a vector and two flags, and returns the first `results` values. */
enum { PARAMETERS = 3 };

static void define(pdv_scope *s, const trial *t, const char *name, body_fn *body, int results) {
  pdv_scope *r = pdv_function_begin(t->context, name);
  pdv_tensor *values[PARAMETERS];
  for (int i = 0; i < PARAMETERS; i++) values[i] = pdv_parameter(r, i ? PDV_BOOL : PDV_FLOAT32);
  body(r, values);
  pdv_scope_fail(s, pdv_function_end(r, values, results));
}

/* These are ops that the planner fuses, on a device that has `chain`. */
static void triple(pdv_scope *r, pdv_tensor **values) {
  pdv_tensor *x = values[0];
  values[0] = pdv_sub(r, x, pdv_neg(r, pdv_relu(r, pdv_add(r, x, x))));
}

static void negate(pdv_scope *r, pdv_tensor **values) { values[0] = pdv_neg(r, values[0]); }

static void first_flag(pdv_scope *r, pdv_tensor **values) {
  values[0] = pdv_identity(r, values[1]);
}

/* The core has no comparison, so a loop ends by shifting `false` in. */
static void triple_and_shift(pdv_scope *r, pdv_tensor **values) {
  triple(r, values);
  values[1] = values[2];
  values[2] = pdv_scalar(r, PDV_BOOL, false);
}

static void make_arguments(pdv_scope *s, const trial *t, pattern p, pdv_tensor **out_arguments) {
  out_arguments[0] = late(s, t, upload(s, p));
  out_arguments[1] = out_arguments[2] = pdv_scalar(s, PDV_BOOL, true);
}

static void call(pdv_scope *s, const trial *t) {
  define(s, t, "suite_triple", triple, 1);
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *values[PARAMETERS];
  make_arguments(s, t, p, values);
  for (int i = 0; i < 3; i++) {
    pdv_tensor *result = NULL;
    pdv_invoke(s, "suite_triple", values, PARAMETERS, &result, 1);
    values[0] = result;
  }
  expect(s, values[0], p, 27, "the third call's result");
}

static void branch(pdv_scope *s, const trial *t) {
  define(s, t, "suite_triple", triple, 1);
  define(s, t, "suite_negate", negate, 1);
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *arguments[PARAMETERS];
  make_arguments(s, t, p, arguments);
  for (int truth = 0; truth < 2; truth++) {
    pdv_tensor *result = NULL;
    pdv_cond(s, pdv_scalar(s, PDV_BOOL, truth), "suite_triple", "suite_negate", arguments,
             PARAMETERS, &result, 1);
    expect(s, result, p, truth ? 3 : -1, "the branch's result");
  }
}

static void loop(pdv_scope *s, const trial *t) {
  define(s, t, "suite_test", first_flag, 1);
  define(s, t, "suite_body", triple_and_shift, PARAMETERS);
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *arguments[PARAMETERS];
  pdv_tensor *results[PARAMETERS];
  make_arguments(s, t, p, arguments);
  pdv_while(s, "suite_test", "suite_body", arguments, PARAMETERS, results, PARAMETERS);
  expect(s, results[0], p, 9, "the result of two rounds");
}

static void square(pdv_scope *r, pdv_tensor **values) {
  values[0] = pdv_matmul(r, values[0], values[0]);
}

/* The rules of `call` and `matmul` both run late, as ops. */
static void gradient(pdv_scope *s, const trial *t) {
  define(s, t, "suite_square", square, 1);
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *arguments[PARAMETERS];
  make_arguments(s, t, p, arguments);
  pdv_watch(s, arguments, 1);
  pdv_tensor *y = NULL;
  pdv_invoke(s, "suite_square", arguments, PARAMETERS, &y, 1);
  pdv_tensor *slope = NULL;
  pdv_gradients(s, y, arguments, 1, &slope);
  expect(s, slope, p, 2, "the gradient of a vector's product with itself");
}

const contract function_contracts[] = {
    {"call", call, .suspect = UNDER_A_PLAN, .ops = "call"},
    {"cond", branch, .suspect = UNDER_A_PLAN, .ops = "cond"},
    {"while", loop, .suspect = UNDER_A_PLAN, .ops = "while"},
    {"gradient", gradient, .suspect = "`matmul`, or an op that its gradient uses",
     .ops = "backward joint_backward"},
    {0},
};
