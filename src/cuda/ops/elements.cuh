/* Single elements of a dtype that is known only at run time, and their arithmetic values: a float,
 * a double, or the 64 bits of an integer. */
#ifndef PDVI_CUDA_OPS_ELEMENTS_CUH
#define PDVI_CUDA_OPS_ELEMENTS_CUH

#include <cuda_fp16.h>

#include "cuda/ops/layout.cuh"
#include "ops/casts.h"

PDVI_INLINE bool is_in(pdv_dtype dtype, uint32_t dtypes) { return PDV_DTYPE_BIT(dtype) & dtypes; }

PDVI_INLINE uint64_t load_bits(const pdvi_operand &x, int64_t at) {
  if (x.size == 8) return ((const uint64_t *)x.data)[at];
  if (x.size == 4) return ((const uint32_t *)x.data)[at];
  return x.size == 2 ? ((const uint16_t *)x.data)[at] : ((const uint8_t *)x.data)[at];
}

PDVI_INLINE void store_bits(const pdvi_operand &out, int64_t at, uint64_t bits) {
  if (out.size == 8) ((uint64_t *)out.data)[at] = bits;
  if (out.size == 4) ((uint32_t *)out.data)[at] = (uint32_t)bits;
  if (out.size == 2) ((uint16_t *)out.data)[at] = (uint16_t)bits;
  if (out.size == 1) ((uint8_t *)out.data)[at] = (uint8_t)bits;
}

/* `size` is the dtype's; where it is a constant, most of each function falls away. In a float
 * format one byte is read as a uint8, and written as a bool. */
template <typename T> struct format;

template <> struct format<float> {
  enum { SIZES = 2 | 4 };

  PDVI_INLINE float decode(pdv_dtype dtype, int size, uint64_t bits) {
    if (size == 4) return pdvi_bits_float((uint32_t)bits);
    if (size == 1) return (float)(uint8_t)bits;
    if (dtype == PDV_BFLOAT16) return pdvi_bfloat16_to_float((uint16_t)bits);
    return __half2float(__half_raw{(uint16_t)bits});
  }

  PDVI_INLINE uint64_t encode(pdv_dtype dtype, int size, float value) {
    if (size == 4) return pdvi_float_bits(value);
    if (size == 1) return value != 0;
    if (dtype == PDV_BFLOAT16) return pdvi_float_to_bfloat16(value);
    return __half_raw(__float2half_rn(value)).x;
  }
};

template <> struct format<double> {
  enum { SIZES = 8 };

  PDVI_INLINE double decode(pdv_dtype, int, uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }

  PDVI_INLINE uint64_t encode(pdv_dtype, int size, double value) {
    if (size == 1) return value != 0;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
  }
};

template <> struct format<uint64_t> {
  enum { SIZES = 1 | 2 | 4 | 8 };

  PDVI_INLINE uint64_t decode(pdv_dtype dtype, int size, uint64_t bits) {
    if (size == 8) return bits;
    if (size == 1 && dtype == PDV_BOOL) return bits != 0;
    uint64_t sign = is_in(dtype, PDV_SIGNED_DTYPES) ? 1U << (8 * size - 1) : 0;
    return (bits ^ sign) - sign;
  }

  PDVI_INLINE uint64_t encode(pdv_dtype, int, uint64_t value) { return value; }
};

template <typename T> PDVI_INLINE T load_value(const pdvi_operand &x, int64_t at) {
  return format<T>::decode(x.dtype, x.size, load_bits(x, at));
}

template <typename T> PDVI_INLINE void store_value(const pdvi_operand &out, int64_t at, T value) {
  store_bits(out, at, format<T>::encode(out.dtype, out.size, value));
}

/* The rest are the op `cast`: an element is widened without loss, and then rounded once. */

PDVI_INLINE double widen_real(const pdvi_operand &x, uint64_t bits) {
  if (x.dtype == PDV_FLOAT64) return format<double>::decode(x.dtype, x.size, bits);
  return format<float>::decode(x.dtype, x.size, bits);
}

PDVI_INLINE uint64_t cast_real(const pdvi_operand &out, double value) {
  if (out.dtype == PDV_FLOAT32) return pdvi_float_bits((float)value);
  if (is_in(out.dtype, PDV_INTEGER_DTYPES)) {
    uint64_t most = UINT64_MAX >> (64 - 8 * out.size);
    if (is_in(out.dtype, PDV_UNSIGNED_DTYPES)) return pdvi_saturate_unsigned(value, most);
    return pdvi_saturate_signed(value, (int64_t)(most / 2));
  }
  if (out.size == 2) return format<float>::encode(out.dtype, 2, pdvi_double_to_odd_float(value));
  return format<double>::encode(out.dtype, out.size, value);
}

PDVI_INLINE uint64_t cast_integer(const pdvi_operand &out, bool is_signed, uint64_t value) {
  if (out.dtype == PDV_BOOL) return value != 0;
  if (is_in(out.dtype, PDV_INTEGER_DTYPES)) return value;
  /* Rounding to nearest is symmetric, so the magnitude will do. */
  bool is_negative = is_signed && (int64_t)value < 0;
  uint64_t magnitude = is_negative ? 0 - value : value;
  uint64_t sign = (uint64_t)is_negative << (8 * out.size - 1);
  if (out.size == 8) return sign | format<double>::encode(out.dtype, 8, (double)magnitude);
  if (out.size == 4) return sign | pdvi_float_bits((float)magnitude);
  return sign | format<float>::encode(out.dtype, 2, pdvi_unsigned_to_odd_float(magnitude));
}

PDVI_INLINE uint64_t cast_bits(const pdvi_operand &out, const pdvi_operand &x, uint64_t bits) {
  if (is_in(x.dtype, PDV_FLOAT_DTYPES)) return cast_real(out, widen_real(x, bits));
  return cast_integer(out, x.dtype != PDV_UINT64, format<uint64_t>::decode(x.dtype, x.size, bits));
}

#endif
