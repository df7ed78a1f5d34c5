/* The scalar conversions that C leaves undefined, or would round twice. */
#ifndef PDVI_OPS_CASTS_H
#define PDVI_OPS_CASTS_H

#include "base/half.h"

/* Both truncate and saturate, and take NaN as 0. `most` is one less than a power of two. */
PDVI_INLINE int64_t pdvi_saturate_signed(double value, int64_t most) {
  if (isnan(value)) return 0;
  if (value >= (double)most) return most;
  return value <= (double)(-most - 1) ? -most - 1 : (int64_t)value;
}

PDVI_INLINE uint64_t pdvi_saturate_unsigned(double value, uint64_t most) {
  if (value >= (double)most) return most;
  return value > 0 ? (uint64_t)value : 0;
}

/* Both round to odd, on the way to a 16-bit float; see pdvi_double_to_odd_float. */
PDVI_INLINE float pdvi_unsigned_to_odd_float(uint64_t value) {
  const uint64_t beyond_double = 0x7FF;
  if (value >> 53 && value & beyond_double) value = (value & ~beyond_double) | (beyond_double + 1);
  return pdvi_double_to_odd_float((double)value);
}

PDVI_INLINE float pdvi_signed_to_odd_float(int64_t value) {
  if (value < 0) return -pdvi_unsigned_to_odd_float(0 - (uint64_t)value);
  return pdvi_unsigned_to_odd_float((uint64_t)value);
}

#endif
