#include "element.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "json_input.h"

enum { HALF_SIGN = 0x8000 };

/* float16 and bfloat16 differ only in how they divide 15 bits between exponent and fraction. */
typedef struct half_format {
  int fraction_bits;
  int min_exponent; /* of a normal number */
  int infinity;     /* as bits */
} half_format;

static half_format half_format_of(pdv_dtype dtype) {
  return dtype == PDV_FLOAT16 ? (half_format){10, -14, 0x7C00} : (half_format){7, -126, 0x7F80};
}

static uint16_t encode_half(half_format format, double value) {
  if (isnan(value)) return (uint16_t)(format.infinity | 1 << (format.fraction_bits - 1));
  int exponent = (int)fmax(format.min_exponent, fmin(logb(value), DBL_MAX_EXP));
  /* A significand that rounds up to 2 carries into the exponent, and at the top to infinity. */
  double significand = nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
  double bits = ldexp(exponent - format.min_exponent, format.fraction_bits) + significand;
  return (uint16_t)((signbit(value) ? HALF_SIGN : 0) | (int)fmin(bits, format.infinity));
}

static double decode_half(half_format format, uint16_t half) {
  int bits = half & ~HALF_SIGN;
  double magnitude = bits == format.infinity ? INFINITY : NAN;
  if (bits < format.infinity) {
    int binades = bits >> format.fraction_bits;
    if (binades > 0) binades--; /* denormals have the spacing of the lowest normals */
    magnitude = ldexp(bits - (binades << format.fraction_bits),
                      format.min_exponent + binades - format.fraction_bits);
  }
  return half & HALF_SIGN ? -magnitude : magnitude;
}

static double load_float(pdv_dtype dtype, const void *data, size_t index) {
  if (dtype == PDV_FLOAT64) return ((const double *)data)[index];
  if (dtype == PDV_FLOAT32) return ((const float *)data)[index];
  return decode_half(half_format_of(dtype), ((const uint16_t *)data)[index]);
}

static void store_float(pdv_dtype dtype, void *data, size_t index, double value) {
  switch (dtype) {
  case PDV_FLOAT64: ((double *)data)[index] = value; break;
  case PDV_FLOAT32: ((float *)data)[index] = (float)value; break;
  default: ((uint16_t *)data)[index] = encode_half(half_format_of(dtype), value);
  }
}

static uint64_t load_bits(pdv_dtype dtype, const void *data, size_t index) {
  switch (pdv_dtype_size(dtype)) {
  case 1: return ((const uint8_t *)data)[index];
  case 2: return ((const uint16_t *)data)[index];
  case 4: return ((const uint32_t *)data)[index];
  default: return ((const uint64_t *)data)[index];
  }
}

static void store_bits(pdv_dtype dtype, void *data, size_t index, uint64_t bits) {
  switch (pdv_dtype_size(dtype)) {
  case 1: ((uint8_t *)data)[index] = (uint8_t)bits; break;
  case 2: ((uint16_t *)data)[index] = (uint16_t)bits; break;
  case 4: ((uint32_t *)data)[index] = (uint32_t)bits; break;
  default: ((uint64_t *)data)[index] = bits;
  }
}

static integer load_integer(pdv_dtype dtype, const void *data, size_t index) {
  uint64_t bits = load_bits(dtype, data, index);
  if (dtype == PDV_BOOL) return (integer){false, bits != 0};
  uint64_t sign = UINT64_C(1) << (8 * pdv_dtype_size(dtype) - 1);
  if (is_in(dtype, PDV_SIGNED_DTYPES) && bits & sign) return (integer){true, 2 * sign - bits};
  return (integer){false, bits};
}

static bool store_integer(pdv_dtype dtype, void *data, size_t index, integer value) {
  store_bits(dtype, data, index, value.negative ? -value.magnitude : value.magnitude);
  integer stored = load_integer(dtype, data, index);
  return stored.negative == value.negative && stored.magnitude == value.magnitude;
}

bool element_store(pdv_dtype dtype, void *data, size_t index, const json_t *value) {
  if (is_in(dtype, PDV_FLOAT_DTYPES)) {
    double number = 0;
    if (!json_to_double(value, &number)) return false;
    store_float(dtype, data, index, number);
    return true;
  }
  integer number = {false, json_is_true(value)};
  bool is_flag = dtype == PDV_BOOL && json_is_boolean(value);
  return (is_flag || json_to_integer(value, &number)) && store_integer(dtype, data, index, number);
}

void element_set(pdv_dtype dtype, void *data, size_t index, double value) {
  if (is_in(dtype, PDV_FLOAT_DTYPES))
    store_float(dtype, data, index, value);
  else
    store_bits(dtype, data, index, dtype == PDV_BOOL ? value != 0 : (uint64_t)(int64_t)value);
}

static double element_get(pdv_dtype dtype, const void *data, size_t index) {
  if (is_in(dtype, PDV_FLOAT_DTYPES)) return load_float(dtype, data, index);
  integer value = load_integer(dtype, data, index);
  return value.negative ? -(double)value.magnitude : (double)value.magnitude;
}

double element_round(pdv_dtype dtype, double value) {
  void *storage = &(union {
    double f64;
    float f32;
    uint64_t u64;
    uint32_t u32;
    uint16_t u16;
  }){0};
  element_set(dtype, storage, 0, value);
  return element_get(dtype, storage, 0);
}

int significant_bits(pdv_dtype dtype) {
  if (pdv_dtype_size(dtype) == 2) return half_format_of(dtype).fraction_bits + 1;
  return dtype == PDV_FLOAT32 ? FLT_MANT_DIG : DBL_MANT_DIG;
}

static bool is_within(double distance, double expected, tolerance allowed) {
  return distance <= allowed.absolute + allowed.relative * fabs(expected);
}

/* Subtracts before it rounds, so that neighbours beyond 2^53 stay apart. */
static double integer_distance(integer a, integer b) {
  if (a.negative != b.negative) return (double)a.magnitude + (double)b.magnitude;
  return (double)(a.magnitude > b.magnitude ? a.magnitude - b.magnitude
                                            : b.magnitude - a.magnitude);
}

bool elements_match(pdv_dtype dtype, const void *actual, const void *expected, size_t index,
                    tolerance allowed) {
  if (is_in(dtype, PDV_FLOAT_DTYPES)) {
    double got = load_float(dtype, actual, index);
    double wanted = load_float(dtype, expected, index);
    if (allowed.zeros_have_signs && got == 0 && wanted == 0)
      return !signbit(got) == !signbit(wanted);
    if (isfinite(got) && isfinite(wanted)) return is_within(fabs(got - wanted), wanted, allowed);
    return got == wanted || (isnan(got) && isnan(wanted));
  }
  integer wanted = load_integer(dtype, expected, index);
  double distance = integer_distance(load_integer(dtype, actual, index), wanted);
  return dtype == PDV_BOOL ? distance == 0 : is_within(distance, (double)wanted.magnitude, allowed);
}

element_text element_format(pdv_dtype dtype, const void *data, size_t index) {
  element_text out;
  if (is_in(dtype, PDV_FLOAT_DTYPES)) {
    int digits = dtype == PDV_FLOAT64 ? DBL_DECIMAL_DIG : FLT_DECIMAL_DIG;
    snprintf(out.text, sizeof out.text, "%.*g", digits, load_float(dtype, data, index));
    return out;
  }
  integer value = load_integer(dtype, data, index);
  if (dtype == PDV_BOOL) {
    snprintf(out.text, sizeof out.text, "%s", value.magnitude ? "true" : "false");
  } else {
    snprintf(out.text, sizeof out.text, "%s%" PRIu64, value.negative ? "-" : "", value.magnitude);
  }
  return out;
}
