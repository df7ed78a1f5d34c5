#include "ops/check.h"
#include "ops/families.h"

static const int64_t lengths[] = {0, 1, 7, 16, 17, 1030};

static pdv_tensor *variable_of(const sample *values) {
  return pdv_variable(scope, tensor_of(values));
}

static pdv_tensor *real(double value) { return pdv_scalar(scope, PDV_FLOAT64, value); }
static pdv_tensor *integer(double value) { return pdv_scalar(scope, PDV_INT32, value); }

static void assign_add_leaves_earlier_reads_alone(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_NUMBER_DTYPES) {
    for (int i = 0; i < COUNT_OF(lengths); i++) {
      sample *initial = tame(dtype, SHAPE(lengths[i]));
      sample *delta = tame(dtype, initial->shape);
      pdv_tensor *variable = variable_of(initial);
      pdv_tensor *before = pdv_read(scope, variable);
      pdv_assign_add(scope, variable, tensor_of(delta));
      for (int64_t j = 0; j < delta->count; j++) delta->values[j] += initial->values[j];
      EXPECT_SAME(pdv_read(scope, variable), delta);
      EXPECT_SAME(before, initial);
    }
  }
}

static void sgd_steps_against_the_gradient(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_FLOAT_DTYPES) {
    for (int i = 0; i < COUNT_OF(lengths); i++) {
      sample *weights = tame(dtype, SHAPE(lengths[i]));
      sample *gradient = tame(dtype, weights->shape);
      pdv_tensor *variable = variable_of(weights);
      pdv_apply_sgd(scope, variable, tensor_of(gradient), pdv_scalar(scope, PDV_FLOAT16, 0.25));
      for (int64_t j = 0; j < weights->count; j++) weights->values[j] -= gradient->values[j] / 4;
      EXPECT_NEAR(pdv_read(scope, variable), weights, 1, 0);
    }
  }
}

/* Each step starts from what the library stored, so that errors do not add up. */
static void check_adam(pdv_dtype dtype, shape dims) {
  const double beta1 = 0.8;
  const double beta2 = 0.95;
  pdv_tensor *variables[3] = {variable_of(tame(dtype, dims))};
  for (int i = 1; i < 3; i++) variables[i] = variable_of(zeros(dtype, dims));
  for (int step = 1; step <= 3; step++) {
    sample *wanted[3];
    for (int i = 0; i < 3; i++) wanted[i] = sample_of(pdv_read(scope, variables[i]));
    sample *gradient = tame(dtype, dims);
    for (int64_t i = 0; i < gradient->count; i++) {
      number g = gradient->values[i];
      number m = wanted[1]->values[i] = beta1 * wanted[1]->values[i] + (1 - beta1) * g;
      number v = wanted[2]->values[i] = beta2 * wanted[2]->values[i] + (1 - beta2) * g * g;
      wanted[0]->values[i] -=
          0.5L * m / (1 - powl(beta1, step)) / (sqrtl(v / (1 - powl(beta2, step))) + 0.125L);
    }
    pdv_apply_adam(scope, variables[0], variables[1], variables[2], tensor_of(gradient), real(0.5),
                   integer(step), beta1, beta2, 0.125);
    for (int i = 0; i < 3; i++) EXPECT_NEAR(pdv_read(scope, variables[i]), wanted[i], 4, i < 2);
  }
}

static void adam_matches_the_reference(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_FLOAT_DTYPES) {
    for (int i = 0; i < COUNT_OF(lengths); i++) check_adam(dtype, SHAPE(lengths[i]));
  }
}

static void adam_zeroes_moments_below_the_smallest_normal(void **state) {
  (void)state;
  for (pdv_dtype dtype = PDV_FLOAT32; dtype <= PDV_FLOAT64; dtype++) {
    number normal = tiniest(dtype) / epsilon_of(dtype);
    sample *ones = between(dtype, SHAPE(3), 1, 1);
    pdv_tensor *weights = variable_of(ones);
    pdv_tensor *m = variable_of(VALUES(dtype, SHAPE(3), -normal, 2 * normal, 0));
    pdv_tensor *v = variable_of(VALUES(dtype, SHAPE(3), normal, 2 * normal, 0));
    pdv_tensor *gradient = tensor_of(VALUES(dtype, SHAPE(3), 0, 0, normal / 2));
    pdv_apply_adam(scope, weights, m, v, gradient, real(1e-3), integer(900), 0.5, 0.5, 1e-8);
    EXPECT_SAME(pdv_read(scope, m), VALUES(dtype, SHAPE(3), 0, normal, 0));
    EXPECT_SAME(pdv_read(scope, v), VALUES(dtype, SHAPE(3), 0, normal, 0));
    EXPECT_SAME(pdv_read(scope, weights), ones);
  }
}

static void adam_with(pdv_tensor *const *inputs, int replaced, pdv_tensor *replacement) {
  pdv_tensor *changed[6];
  memcpy(changed, inputs, sizeof changed);
  changed[replaced] = replacement;
  pdv_apply(scope, "apply_adam", changed, 6, NULL, 0);
}

static void a_refused_update_changes_nothing(void **state) {
  (void)state;
  sample *initial = tame(PDV_FLOAT32, SHAPE(3));
  pdv_tensor *w = variable_of(initial);
  pdv_tensor *g = tensor_of(initial);
  pdv_tensor *in[] = {w, variable_of(initial), variable_of(initial), g, real(1), integer(1)};
  EXPECT_REFUSED(pdv_assign_add(scope, w, FLOATS(1)),
                 "delta has shape [1], but variable has shape [3]");
  EXPECT_REFUSED(pdv_assign_add(scope, w, ZEROS(PDV_INT32, 3)), "int32");
  EXPECT_REFUSED(pdv_assign_add(scope, g, g), "variable");
  EXPECT_REFUSED(pdv_apply_sgd(scope, w, FLOATS(4), real(1)), "gradient has shape [4]");
  EXPECT_REFUSED(pdv_apply_sgd(scope, w, g, g), "learning_rate must be one number");
  EXPECT_REFUSED(pdv_apply_sgd(scope, w, g, integer(1)), "learning_rate is int32");
  EXPECT_REFUSED(adam_with(in, 2, variable_of(zeros(PDV_FLOAT32, SHAPE(2)))), "v has shape [2]");
  EXPECT_REFUSED(adam_with(in, 3, ZEROS(PDV_FLOAT16, 3)), "gradient is float16");
  EXPECT_REFUSED(adam_with(in, 5, real(1)), "step is float64");
  EXPECT_REFUSED(adam_with(in, 5, integer(0)), "step is 0");
  EXPECT_REFUSED(pdv_apply_adam(scope, w, in[1], in[2], g, in[4], in[5], 1, 0.9, 0), "beta1 is 1");
  EXPECT_REFUSED(pdv_apply_adam(scope, w, in[1], in[2], g, in[4], in[5], 0.9, NAN, 0),
                 "beta2 is nan");
  for (int i = 0; i < 3; i++) EXPECT_SAME(pdv_read(scope, in[i]), initial);
}

static void assert_names_the_first_false_element(void **state) {
  (void)state;
  pdv_assert(scope, tensor_of(between(PDV_BOOL, SHAPE(2, 9), 1, 1)), "never said");
  pdv_assert(scope, ZEROS(PDV_BOOL, 0), NULL);
  pdv_tensor *mixed = tensor_of(VALUES(PDV_BOOL, SHAPE(3), 1, 0, 0));
  EXPECT_REFUSED(pdv_assert(scope, mixed, "100% wrong"),
                 "element 1 of condition is false: 100% wrong");
  char long_message[200] = {0};
  memset(long_message, '!', sizeof long_message - 1);
  EXPECT_REFUSED(pdv_assert(scope, mixed, long_message), "false: !!!");
  EXPECT_REFUSED(pdv_assert(scope, FLOATS(1), NULL), "float32");
}

int test_state(void) {
  const struct CMUnitTest state_tests[] = {
      OP_TEST(assign_add_leaves_earlier_reads_alone),
      OP_TEST(sgd_steps_against_the_gradient),
      OP_TEST(adam_matches_the_reference),
      OP_TEST(adam_zeroes_moments_below_the_smallest_normal),
      OP_TEST(a_refused_update_changes_nothing),
      OP_TEST(assert_names_the_first_false_element),
  };
  return cmocka_run_group_tests(state_tests, NULL, NULL);
}
