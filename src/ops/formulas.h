/* The elementwise ops. A new one is a row here, a wrapper, and a formula in real_formulas.h; if it
 * takes integers, in integer_formulas.h too.
 *
 * A formula maps values of an arithmetic dtype to one of the same. A comparison gives 1 or 0, which
 * becomes a bool when it is stored. */
#ifndef PDVI_OPS_FORMULAS_H
#define PDVI_OPS_FORMULAS_H

#include <pardev/types.h>

#include "base/inline.h"

/* X(ID, name, form, dtypes, summary) */
#define PDVI_FORMULAS(X)                                                             \
  X(NEG, neg, UNARY, NUMBERS, "-x")                                                  \
  X(ABS, abs, UNARY, NUMBERS, "The magnitude of x")                                  \
  X(EXP, exp, UNARY, FLOATS, "e to the power of x")                                  \
  X(LOG, log, UNARY, FLOATS, "The natural logarithm of x")                           \
  X(SQRT, sqrt, UNARY, FLOATS, "The square root of x")                               \
  X(TANH, tanh, UNARY, FLOATS, "The hyperbolic tangent of x")                        \
  X(SIGMOID, sigmoid, UNARY, FLOATS, "1 / (1 + exp(-x))")                            \
  X(RELU, relu, UNARY, NUMBERS, "The greater of x and 0")                            \
  X(GELU, gelu, UNARY, FLOATS, "x * (1 + erf(x / sqrt(2))) / 2")                     \
  X(ADD, add, BINARY, NUMBERS, "x + y")                                              \
  X(SUB, sub, BINARY, NUMBERS, "x - y")                                              \
  X(MUL, mul, BINARY, NUMBERS, "x * y")                                              \
  X(DIV, div, BINARY, NUMBERS, "x / y; integers truncate")                           \
  X(POW, pow, BINARY, NUMBERS, "x to the power of y")                                \
  X(MAXIMUM, maximum, BINARY, ALL, "The greater of x and y, or NaN if either is")    \
  X(MINIMUM, minimum, BINARY, ALL, "The lesser of x and y, or NaN if either is")     \
  X(EQUAL, equal, COMPARISON, ALL, "x == y")                                         \
  X(LESS, less, COMPARISON, ALL, "x < y")                                            \
  X(GREATER, greater, COMPARISON, ALL, "x > y")                                      \
  X(RELU_GRAD, relu_grad, GRADIENT, FLOATS, "upstream where x > 0, and 0 elsewhere") \
  X(GELU_GRAD, gelu_grad, GRADIENT, FLOATS, "upstream times gelu's derivative at x")

#define PDVI_FORMULA_ID(ID, name, form, dtypes, summary) PDVI_##ID,
typedef enum pdvi_formula { PDVI_FORMULAS(PDVI_FORMULA_ID) PDVI_FORMULA_COUNT } pdvi_formula;
#undef PDVI_FORMULA_ID

/* PDVI_OPERANDS_##form(x, y) is the arguments that a formula of that form takes. */
#define PDVI_OPERANDS_UNARY(x, y) x
#define PDVI_OPERANDS_BINARY(x, y) x, y
#define PDVI_OPERANDS_COMPARISON(x, y) x, y
#define PDVI_OPERANDS_GRADIENT(x, y) x, y

/* PDVI_IF_INTEGERS_##dtypes(...) is its arguments if the formula takes integers. */
#define PDVI_IF_INTEGERS_FLOATS(...)
#define PDVI_IF_INTEGERS_NUMBERS(...) __VA_ARGS__
#define PDVI_IF_INTEGERS_ALL(...) __VA_ARGS__

/* The dtype that `dtype` is computed in: float32, float64, int64 or uint64. */
PDVI_INLINE pdv_dtype pdvi_arithmetic_dtype(pdv_dtype dtype) {
  if (dtype == PDV_FLOAT64) return PDV_FLOAT64;
  if (PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES) return PDV_FLOAT32;
  return PDV_DTYPE_BIT(dtype) & PDV_SIGNED_DTYPES ? PDV_INT64 : PDV_UINT64;
}

#endif
