#include "ops/check.h"
#include "ops/families.h"

/* Around the widths of the vectors, and of the chunks in which dtypes are converted. */
static const int64_t lengths[] = {0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 33, 511, 1025};

static number real_reference(const char *op, number x, number y) {
  const struct {
    const char *op;
    number result;
  } exact[] = {{"neg", -x},
               {"abs", fabsl(x)},
               {"relu", x <= 0 ? 0 : x},
               {"add", x + y},
               {"sub", x - y},
               {"mul", x * y},
               {"div", x / y},
               {"maximum", x > y || isnan(x) ? x : y},
               {"minimum", x < y || isnan(x) ? x : y},
               {"equal", x == y},
               {"less", x < y},
               {"greater", x > y},
               {"relu_grad", x > 0 ? y : 0}};
  for (int i = 0; i < COUNT_OF(exact); i++)
    if (strcmp(op, exact[i].op) == 0) return exact[i].result;
  if (strcmp(op, "exp") == 0) return expl(x);
  if (strcmp(op, "log") == 0) return logl(x);
  if (strcmp(op, "sqrt") == 0) return sqrtl(x);
  if (strcmp(op, "tanh") == 0) return tanhl(x);
  if (strcmp(op, "sigmoid") == 0) return 1 / (1 + expl(-x));
  if (strcmp(op, "gelu") == 0) return x * (1 + erfl(x / sqrtl(2))) / 2;
  if (strcmp(op, "gelu_grad") == 0)
    return y * (erfcl(-x / sqrtl(2)) / 2 + x * expl(-x * x / 2) / sqrtl(2 * acosl(-1)));
  assert_string_equal(op, "pow");
  return powl(x, y);
}

static uint64_t power_of(uint64_t x, uint64_t y) {
  return y == 0 ? 1 : power_of(x * x, y / 2) * (y % 2 ? x : 1);
}

static number reference(const char *op, pdv_dtype dtype, number x, number y) {
  if (is_float(dtype)) return real_reference(op, x, y);
  if (strcmp(op, "add") == 0) return (number)(bits_of(x) + bits_of(y));
  if (strcmp(op, "mul") == 0) return (number)(bits_of(x) * bits_of(y));
  if (strcmp(op, "div") == 0) return (x - fmodl(x, y)) / y;
  if (strcmp(op, "pow") == 0) return (number)power_of(bits_of(x), bits_of(y));
  return real_reference(op, x, y);
}

typedef struct formula {
  const char *op;
  pdv_tensor *(*unary)(pdv_scope *, pdv_tensor *);
  pdv_tensor *(*binary)(pdv_scope *, pdv_tensor *, pdv_tensor *);
  uint32_t dtypes;
  int slack;
  int scale;
  bool compares, takes_maths;
} formula;

#define UNARY(name, ...) \
  { .op = #name, .unary = pdv_##name, .dtypes = __VA_ARGS__ }
#define BINARY(name, ...) \
  { .op = #name, .binary = pdv_##name, .dtypes = __VA_ARGS__ }

static const formula formulas[] = {
    UNARY(neg, PDV_NUMBER_DTYPES),
    UNARY(abs, PDV_NUMBER_DTYPES),
    UNARY(relu, PDV_NUMBER_DTYPES),
    UNARY(exp, PDV_FLOAT_DTYPES, .slack = 1, .takes_maths = true),
    UNARY(log, PDV_FLOAT_DTYPES, .slack = 1, .takes_maths = true),
    UNARY(sqrt, PDV_FLOAT_DTYPES, .slack = 1),
    UNARY(tanh, PDV_FLOAT_DTYPES, .slack = 2, .takes_maths = true),
    UNARY(sigmoid, PDV_FLOAT_DTYPES, .slack = 3, .takes_maths = true),
    UNARY(gelu, PDV_FLOAT_DTYPES, .slack = 3, .scale = 1, .takes_maths = true),
    BINARY(add, PDV_NUMBER_DTYPES, .slack = 1),
    BINARY(sub, PDV_NUMBER_DTYPES, .slack = 1),
    BINARY(mul, PDV_NUMBER_DTYPES, .slack = 1),
    BINARY(div, PDV_NUMBER_DTYPES, .slack = 1),
    BINARY(pow, PDV_NUMBER_DTYPES, .slack = 1, .takes_maths = true),
    BINARY(maximum, ALL_DTYPES),
    BINARY(minimum, ALL_DTYPES),
    BINARY(equal, ALL_DTYPES, .compares = true),
    BINARY(less, ALL_DTYPES, .compares = true),
    BINARY(greater, ALL_DTYPES, .compares = true),
    BINARY(relu_grad, PDV_FLOAT_DTYPES),
    BINARY(gelu_grad, PDV_FLOAT_DTYPES, .slack = 4, .scale = 1, .takes_maths = true),
};

static pdv_tensor *apply(const formula *f, pdv_tensor *x, pdv_tensor *y) {
  return f->unary ? f->unary(scope, x) : f->binary(scope, x, y);
}

static void check_formula(const formula *f, pdv_dtype dtype, shape x_shape, shape y_shape,
                          shape whole) {
  sample *x = wild(dtype, x_shape);
  sample *y = wild(dtype, y_shape);
  for (int64_t i = 0; !is_float(dtype) && i < y->count; i++) {
    if (f->binary == pdv_div && y->values[i] == 0) y->values[i] = 3;
    if (f->binary == pdv_pow && y->values[i] < 0) y->values[i] = -1 - y->values[i];
  }
  /* The derivative passes through 0, so its error is small only beside an upstream of about 1. */
  for (int64_t i = 0; f->binary == pdv_gelu_grad && i < y->count; i++)
    if (fabsl(y->values[i]) > 1) y->values[i] = -1;
  sample *wanted = zeros(f->compares ? PDV_BOOL : dtype, whole);
  for (int64_t i = 0; i < wanted->count; i++)
    wanted->values[i] = reference(f->op, dtype, x->values[broadcast_position(x_shape, whole, i)],
                                  y->values[broadcast_position(y_shape, whole, i)]);
  int slack = f->slack + (f->takes_maths ? maths_slack(dtype) : 0);
  expect_near_at(f->op, __LINE__, apply(f, tensor_of(x), tensor_of(y)), wanted, slack, f->scale);
}

static void formulas_match_the_reference(void **state) {
  (void)state;
  for (const formula *f = formulas; f < formulas + COUNT_OF(formulas); f++) {
    EACH_DTYPE(dtype, f->dtypes) {
      check_formula(f, dtype, SCALAR, SCALAR, SCALAR);
      for (int i = 0; i < COUNT_OF(lengths); i++) {
        shape dims = SHAPE(lengths[i]);
        if (lengths[i] < 500 || dtype == PDV_FLOAT32 || draw_between(0, 3) == 0)
          check_formula(f, dtype, dims, dims, dims);
      }
    }
  }
}

static void operands_broadcast(void **state) {
  (void)state;
  for (const formula *f = formulas; f < formulas + COUNT_OF(formulas); f++) {
    if (!f->binary) continue;
    EACH_DTYPE(dtype, f->dtypes) {
      shape whole = draw_shape(1, 5, draw_between(0, 5) > 0, 4);
      check_formula(f, dtype, whole, draw_part_of(whole), whole);
      check_formula(f, dtype, draw_part_of(whole), whole, whole);
      check_formula(f, dtype, SHAPE(2, 1, 3, 1), SHAPE(4, 1, 2), SHAPE(2, 4, 3, 2));
    }
    check_formula(f, PDV_FLOAT32, SHAPE(2, 1), SHAPE(600), SHAPE(2, 600));
    check_formula(f, PDV_FLOAT16, SHAPE(600), SCALAR, SHAPE(600));
    check_formula(f, PDV_FLOAT64, SHAPE(1, 2, 1, 2, 1, 2, 1, 2), SHAPE(2, 1, 2, 1, 2, 1, 2, 1),
                  SHAPE(2, 2, 2, 2, 2, 2, 2, 2));
  }
}

static void integer_overflow_wraps(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_SIGNED_DTYPES) {
    sample *lowest = VALUES(dtype, SCALAR, least(dtype));
    pdv_tensor *x = tensor_of(lowest);
    EXPECT_SAME(pdv_div(scope, x, pdv_scalar(scope, dtype, -1)), lowest);
    EXPECT_SAME(pdv_abs(scope, x), lowest);
    EXPECT_SAME(pdv_neg(scope, x), lowest);
  }
}

static void casts_round_once_wrap_or_saturate(void **state) {
  (void)state;
  EACH_DTYPE(from, ALL_DTYPES) {
    sample *x = wild(from, SHAPE(333));
    EACH_DTYPE(to, ALL_DTYPES) {
      sample *wanted = zeros(to, x->shape);
      bool saturates = is_float(from) && PDV_DTYPE_BIT(to) & PDV_INTEGER_DTYPES;
      for (int64_t i = 0; i < x->count; i++) {
        number value = x->values[i];
        if (saturates)
          value = isnan(value) ? 0 : fminl(fmaxl(truncl(value), least(to)), greatest(to));
        wanted->values[i] = value;
      }
      EXPECT_SAME(pdv_cast(scope, tensor_of(x), to), wanted);
    }
  }
  /* Just past a tie, by less than a float32 or a float64 could tell. */
  EXPECT_SAME(pdv_cast(scope, pdv_scalar(scope, PDV_FLOAT64, 1 + 0x1p-11 + 0x1p-40), PDV_FLOAT16),
              VALUES(PDV_FLOAT16, SCALAR, 1 + 0x1p-10L));
  pdv_tensor *large = tensor_of(VALUES(PDV_INT64, SCALAR, -0x1p62L - 0x1p54L - 1));
  EXPECT_SAME(pdv_cast(scope, large, PDV_BFLOAT16),
              VALUES(PDV_BFLOAT16, SCALAR, -0x1p62L - 0x1p55L));
}

static void cast_takes_the_dtype_of_like(void **state) {
  (void)state;
  pdv_tensor *inputs[] = {pdv_scalar(scope, PDV_FLOAT32, 2.5), ZEROS(PDV_INT8, 3)};
  EXPECT_SAME(pdv_apply(scope, "cast", inputs, 2, NULL, 0), VALUES(PDV_INT8, SCALAR, 2));
  EXPECT_REFUSED(pdv_apply(scope, "cast", inputs, 1, NULL, 0), "dtype");
}

static void identity_keeps_every_dtype(void **state) {
  (void)state;
  EACH_DTYPE(dtype, ALL_DTYPES) {
    sample *x = wild(dtype, draw_shape(0, 3, 0, 4));
    EXPECT_SAME(pdv_identity(scope, tensor_of(x)), x);
    EXPECT_SAME(pdv_stop_gradient(scope, tensor_of(x)), x);
  }
}

static void where_broadcasts_all_three(void **state) {
  (void)state;
  for (int round = 0; round < 12; round++) {
    EACH_DTYPE(dtype, ALL_DTYPES) {
      shape whole = draw_shape(0, 4, round > 0, 4);
      sample *inputs[3];
      for (int i = 0; i < 3; i++)
        inputs[i] = wild(i == 0 ? PDV_BOOL : dtype, i == round % 3 ? whole : draw_part_of(whole));
      sample *wanted = zeros(dtype, whole);
      for (int64_t i = 0; i < wanted->count; i++) {
        bool is_true = inputs[0]->values[broadcast_position(inputs[0]->shape, whole, i)] != 0;
        const sample *chosen = inputs[is_true ? 1 : 2];
        wanted->values[i] = chosen->values[broadcast_position(chosen->shape, whole, i)];
      }
      pdv_tensor *condition = tensor_of(inputs[0]);
      EXPECT_SAME(pdv_where(scope, condition, tensor_of(inputs[1]), tensor_of(inputs[2])), wanted);
    }
  }
}

static void bad_operands_are_refused(void **state) {
  (void)state;
  for (const formula *f = formulas; f < formulas + COUNT_OF(formulas); f++) {
    EACH_DTYPE(dtype, ALL_DTYPES & ~f->dtypes) {
      EXPECT_REFUSED(apply(f, ZEROS(dtype, 2), ZEROS(dtype, 2)), pdv_dtype_name(dtype));
    }
    EXPECT_REFUSED(apply(f, NULL, NULL), f->op);
    if (!f->binary) continue;
    EXPECT_REFUSED(apply(f, FLOATS(2), ZEROS(PDV_FLOAT64, 2)), "float64");
    EXPECT_REFUSED(apply(f, FLOATS(2, 3), FLOATS(2)), "x has shape [2, 3] and ");
    EXPECT_REFUSED(apply(f, FLOATS(0), FLOATS(2)), "do not broadcast");
  }
  pdv_tensor *y = tensor_of(VALUES(PDV_INT16, SHAPE(3), 1, -2, 0));
  EXPECT_REFUSED(pdv_div(scope, y, y), "division by zero: element 2 of y");
  EXPECT_ELEMENT_REFUSED(pdv_pow(scope, y, y), 1, "of y is -2");
  EXPECT_REFUSED(pdv_where(scope, y, y, y), "condition is int16");
  EXPECT_REFUSED(pdv_where(scope, ZEROS(PDV_BOOL, 3), y, FLOATS(3)), "y is float32");
  EXPECT_REFUSED(pdv_where(scope, ZEROS(PDV_BOOL, 2), y, y), "condition has shape [2]");
  EXPECT_REFUSED(pdv_cast(scope, y, (pdv_dtype)99), "dtype");
}

int test_elementwise(void) {
  const struct CMUnitTest elementwise_tests[] = {
      OP_TEST(formulas_match_the_reference), OP_TEST(operands_broadcast),
      OP_TEST(integer_overflow_wraps),       OP_TEST(casts_round_once_wrap_or_saturate),
      OP_TEST(cast_takes_the_dtype_of_like), OP_TEST(identity_keeps_every_dtype),
      OP_TEST(where_broadcasts_all_three),   OP_TEST(bad_operands_are_refused),
  };
  return cmocka_run_group_tests(elementwise_tests, NULL, NULL);
}
