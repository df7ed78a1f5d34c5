/* float16 and bfloat16, as bits. Narrowing rounds to nearest even and keeps NaN a quiet NaN. */
#ifndef PDVI_BASE_HALF_H
#define PDVI_BASE_HALF_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/inline.h"

PDVI_INLINE uint32_t pdvi_float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

PDVI_INLINE float pdvi_bits_float(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

PDVI_INLINE float pdvi_bfloat16_to_float(uint16_t half) {
  return pdvi_bits_float((uint32_t)half << 16);
}

PDVI_INLINE uint16_t pdvi_float_to_bfloat16(float value) {
  uint32_t bits = pdvi_float_bits(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return (uint16_t)(bits >> 16 | 0x40U);
  return (uint16_t)((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

PDVI_INLINE float pdvi_float16_to_float(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
  uint32_t rest = half & 0x7FFFU;
  if (rest > 0x7C00U) return pdvi_bits_float(sign | 0x7FC00000U | rest << 13);
  if (rest == 0x7C00U) return pdvi_bits_float(sign | 0x7F800000U);
  if (rest < 0x0400U) return pdvi_bits_float(sign | pdvi_float_bits((float)rest * 0x1p-24F));
  return pdvi_bits_float(sign | ((rest << 13) + 0x38000000U));
}

PDVI_INLINE uint16_t pdvi_float_to_float16(float value) {
  uint32_t bits = pdvi_float_bits(value);
  uint32_t sign = bits >> 16 & 0x8000U;
  uint32_t rest = bits & 0x7FFFFFFFU;
  if (rest > 0x7F800000U) return (uint16_t)(sign | 0x7E00U | (rest >> 13 & 0x3FFU));
  if (rest >= 0x477FF000U) return (uint16_t)(sign | 0x7C00U);
  if (rest < 0x33000000U) return (uint16_t)sign;
  /* A denormal result drops more bits, and its leading one becomes explicit. */
  uint32_t dropped = rest < 0x38800000U ? 126U - (rest >> 23) : 13U;
  uint32_t kept = rest < 0x38800000U ? (rest & 0x7FFFFFU) | 0x800000U : rest - 0x38000000U;
  kept += (1U << (dropped - 1)) - 1U + (kept >> dropped & 1U);
  return (uint16_t)(sign | kept >> dropped);
}

/* Rounds to odd, so that narrowing the result again rounds as if it were done in one step. */
PDVI_INLINE float pdvi_double_to_odd_float(double value) {
  float rounded = (float)value;
  if ((double)rounded == value || isnan(value)) return rounded;
  uint32_t bits = pdvi_float_bits(rounded);
  if (fabs((double)rounded) > fabs(value)) bits--;
  return pdvi_bits_float(bits | 1U);
}

#endif
