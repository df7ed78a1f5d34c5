/* Elementwise ops. An integer result wraps when it is stored. */
#include <math.h>
#include <string.h>

#include "reference.h"

static double normal_cdf(double x) { return erfc(-x / M_SQRT2) / 2; }
static double normal_pdf(double x) { return exp(-x * x / 2) / sqrt(2 * M_PI); }

/* In the order in which the op `chain` numbers them. */
#define FORMULAS(X)             \
  X(neg, -x)                    \
  X(abs, fabs(x))               \
  X(exp, exp(x))                \
  X(log, log(x))                \
  X(sqrt, sqrt(x))              \
  X(tanh, tanh(x))              \
  X(sigmoid, 1 / (1 + exp(-x))) \
  X(relu, maximum_of(x, 0))     \
  X(gelu, (x)*normal_cdf(x))    \
  X(add, x + y)                 \
  X(sub, x - y)                 \
  X(mul, (x) * (y))             \
  X(div, x / y)                 \
  X(pow, pow(x, y))             \
  X(maximum, maximum_of(x, y))  \
  X(minimum, minimum_of(x, y))  \
  X(equal, x == y)              \
  X(less, x < y)                \
  X(greater, x > y)             \
  X(relu_grad, x > 0 ? y : 0)   \
  X(gelu_grad, (normal_cdf(x) + x * normal_pdf(x)) * y)

#define DEFINE(name, value)                          \
  static double formula_##name(double x, double y) { \
    (void)y;                                         \
    return value;                                    \
  }
FORMULAS(DEFINE)

#define ROW(name, value) {#name, formula_##name},
static const struct formula {
  const char *name;
  double (*apply)(double x, double y);
} formulas[] = {FORMULAS(ROW)};

static shape common_shape(const reference *r) {
  shape common = {0};
  for (int i = 0; i < r->input_count; i++) common = broadcast_shapes(common, r->inputs[i].shape);
  return common;
}

void reference_formula(reference *r) {
  const struct formula *formula = formulas;
  while (!is_op(r, formula->name)) formula++;
  pdv_dtype dtype = r->inputs[0].dtype;
  bool compares = is_op(r, "equal") || is_op(r, "less") || is_op(r, "greater");
  bool refuses_zero = is_op(r, "div") && is_in(dtype, PDV_INTEGER_DTYPES);
  bool refuses_negatives = is_op(r, "pow") && is_in(dtype, PDV_INTEGER_DTYPES);
  array *out = add_result(r, compares ? PDV_BOOL : dtype, common_shape(r));
  for (int64_t i = 0; i < out->count; i++) {
    double x = broadcast_value(&r->inputs[0], out->shape, i);
    double y = broadcast_value(&r->inputs[r->input_count - 1], out->shape, i);
    r->is_refused |= (refuses_zero && y == 0) || (refuses_negatives && y < 0);
    out->values[i] = formula->apply(x, y);
  }
}

/* A side of 0 is the running value alone, 1 puts it on the left of the next input, and 2 on the
 * right. Each link rounds. */
void reference_chain(reference *r) {
  const pdv_attr *links = attr_named(r, "formulas");
  const int64_t *sides = attr_named(r, "sides")->ints;
  array *out = add_result(r, r->inputs[0].dtype, common_shape(r));
  for (int64_t i = 0; i < out->count; i++) {
    const array *input = r->inputs;
    double value = broadcast_value(input, out->shape, i);
    for (int link = 0; link < links->count; link++) {
      double other = sides[link] ? broadcast_value(++input, out->shape, i) : value;
      const struct formula *formula = &formulas[links->ints[link]];
      value = sides[link] == 2 ? formula->apply(other, value) : formula->apply(value, other);
      if (out->dtype == PDV_FLOAT32) value = (float)value;
    }
    out->values[i] = value;
  }
}

void reference_where(reference *r) {
  array *out = add_result(r, r->inputs[1].dtype, common_shape(r));
  for (int64_t i = 0; i < out->count; i++) {
    bool is_true = broadcast_value(&r->inputs[0], out->shape, i) != 0;
    out->values[i] = broadcast_value(&r->inputs[is_true ? 1 : 2], out->shape, i);
  }
}

/* For integers of up to 32 bits, whose limits a double holds. */
static double saturate(pdv_dtype dtype, double value) {
  bool is_signed = is_in(dtype, PDV_SIGNED_DTYPES);
  double end = ldexp(1, 8 * (int)pdv_dtype_size(dtype) - is_signed);
  return isnan(value) ? 0 : fmax(is_signed ? -end : 0, fmin(value, end - 1));
}

void reference_cast(reference *r) {
  const array *x = &r->inputs[0];
  pdv_dtype dtype = (pdv_dtype)attr_int(r, "dtype", r->inputs[r->input_count - 1].dtype);
  bool saturates = is_in(x->dtype, PDV_FLOAT_DTYPES) && is_in(dtype, PDV_INTEGER_DTYPES);
  array *out = add_result(r, dtype, x->shape);
  for (int64_t i = 0; i < out->count; i++)
    out->values[i] = saturates ? saturate(dtype, x->values[i]) : x->values[i];
}
