/* The formulas for integers. Values are the 64 bits of an int64 or a uint64, as `is_signed` says,
 * so that overflow wraps and is defined. */
#ifndef PDVI_OPS_INTEGER_FORMULAS_H
#define PDVI_OPS_INTEGER_FORMULAS_H

#include "ops/formulas.h"

PDVI_INLINE uint64_t pdvi_integer_less(bool is_signed, uint64_t x, uint64_t y) {
  return is_signed ? (int64_t)x < (int64_t)y : x < y;
}

PDVI_INLINE uint64_t pdvi_integer_greater(bool is_signed, uint64_t x, uint64_t y) {
  return pdvi_integer_less(is_signed, y, x);
}

PDVI_INLINE uint64_t pdvi_integer_equal(bool is_signed, uint64_t x, uint64_t y) {
  (void)is_signed;
  return x == y;
}

PDVI_INLINE uint64_t pdvi_integer_maximum(bool is_signed, uint64_t x, uint64_t y) {
  return pdvi_integer_less(is_signed, x, y) ? y : x;
}

PDVI_INLINE uint64_t pdvi_integer_minimum(bool is_signed, uint64_t x, uint64_t y) {
  return pdvi_integer_less(is_signed, y, x) ? y : x;
}

PDVI_INLINE uint64_t pdvi_integer_neg(bool is_signed, uint64_t x) {
  (void)is_signed;
  return 0 - x;
}

PDVI_INLINE uint64_t pdvi_integer_abs(bool is_signed, uint64_t x) {
  return pdvi_integer_less(is_signed, x, 0) ? 0 - x : x;
}

PDVI_INLINE uint64_t pdvi_integer_relu(bool is_signed, uint64_t x) {
  return pdvi_integer_maximum(is_signed, x, 0);
}

PDVI_INLINE uint64_t pdvi_integer_add(bool is_signed, uint64_t x, uint64_t y) {
  (void)is_signed;
  return x + y;
}

PDVI_INLINE uint64_t pdvi_integer_sub(bool is_signed, uint64_t x, uint64_t y) {
  (void)is_signed;
  return x - y;
}

PDVI_INLINE uint64_t pdvi_integer_mul(bool is_signed, uint64_t x, uint64_t y) {
  (void)is_signed;
  return x * y;
}

/* The least int64 over -1 would trap; like every other overflow, it wraps. */
PDVI_INLINE uint64_t pdvi_integer_div(bool is_signed, uint64_t x, uint64_t y) {
  if (!is_signed) return x / y;
  return (int64_t)y == -1 ? 0 - x : (uint64_t)((int64_t)x / (int64_t)y);
}

PDVI_INLINE uint64_t pdvi_integer_pow(bool is_signed, uint64_t x, uint64_t y) {
  (void)is_signed;
  uint64_t power = 1;
  for (; y != 0; y >>= 1, x *= x)
    if (y & 1) power *= x;
  return power;
}

/* Two formulas have no result for some y, which a kernel must report and never pass to them. */
PDVI_INLINE bool pdvi_integer_is_partial(pdvi_formula formula) {
  return formula == PDVI_DIV || formula == PDVI_POW;
}

PDVI_INLINE bool pdvi_integer_refuses(pdvi_formula formula, bool is_signed, uint64_t y) {
  return formula == PDVI_DIV ? y == 0 : pdvi_integer_less(is_signed, y, 0) != 0;
}

/* The error for such a y, found at that flat position. */
pdv_error *pdvi_integer_refusal(pdvi_formula formula, int64_t position, int64_t y);

#endif
