/* The loops for floats. The includer defines `real`, and its dtype as REAL_DTYPE. */
#ifndef PDVI_COLLECTIVE_REAL_LANES_H
#define PDVI_COLLECTIVE_REAL_LANES_H

#include <math.h>

#include "base/half.h"
#include "collective/lanes.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

/* Reductions use only the arithmetic among the formulas. */
#define real_of(x) ((real)(x))
#define real_select(test, if_true, if_false) ((test) ? (if_true) : (if_false))
#define real_abs(x) real_of(fabs(x))
#define real_sqrt(x) real_of(sqrt(x))
#define real_exp(x) real_of(exp(x))
#define real_erfc(x) real_of(erfc(x))
#include "ops/real_formulas.h"

/* Which NaN an operation yields differs between processors, and between a loop and its tail. */
static inline real canonical(real x) { return isnan(x) ? real_of(NAN) : x; }

#define EACH_RESULT(type, value)                                                               \
  if (also) {                                                                                  \
    PDVI_INDEPENDENT for (int64_t i = 0; i < count; i++)((type *)also)[i] = ((type *)out)[i] = \
        (value);                                                                               \
  } else {                                                                                     \
    PDVI_INDEPENDENT for (int64_t i = 0; i < count; i++)((type *)out)[i] = (value);            \
  }

#define PAIR(formula)                                                                              \
  static void pair_##formula(int64_t count, void *out, void *also, const void *x, const void *y) { \
    EACH_RESULT(real, canonical(real_##formula(((const real *)x)[i], ((const real *)y)[i])))       \
  }
PAIR(add)

static void load_float16(int64_t count, real *out, const uint16_t *x, real factor) {
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8)
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(x + i))) * factor);
#endif
  for (; i < count; i++) out[i] = pdvi_float16_to_float(x[i]) * factor;
}

static void load(int64_t count, void *out, pdv_dtype dtype, const void *x, double scale) {
  void *also = NULL;
  real factor = (real)scale;
  if (dtype == PDV_FLOAT16) {
    load_float16(count, out, x, factor);
  } else if (dtype == PDV_BFLOAT16) {
    EACH_RESULT(real, pdvi_bfloat16_to_float(((const uint16_t *)x)[i]) * factor)
  } else {
    EACH_RESULT(real, ((const real *)x)[i] * factor)
  }
}

static void store_float16(int64_t count, uint16_t *out, const real *x, real factor, real divisor) {
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    __m256 value = _mm256_loadu_ps(x + i) * factor / divisor;
    value = _mm256_blendv_ps(value, _mm256_set1_ps(NAN), _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
    _mm_storeu_si128((__m128i *)(out + i), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
  for (; i < count; i++) out[i] = pdvi_float_to_float16((float)canonical(x[i] * factor / divisor));
}

static void store(int64_t count, void *out, void *also, pdv_dtype dtype, const void *lanes,
                  double scale, double divide_by) {
  const real *x = lanes;
  real factor = (real)scale;
  real divisor = (real)divide_by;
  int exponent = 0;
  if (dtype == PDV_FLOAT16) {
    store_float16(count, out, x, factor, divisor);
    if (also && also != out) memcpy(also, out, (size_t)count * sizeof(uint16_t));
  } else if (dtype == PDV_BFLOAT16) {
    EACH_RESULT(uint16_t, pdvi_float_to_bfloat16((float)canonical(x[i] * factor / divisor)))
  } else if (frexp(divisor, &exponent) == 0.5 && isnormal(1 / divisor)) {
    /* A power of two has an exact reciprocal, and multiplying is several times as fast. */
    real reciprocal = 1 / divisor;
    EACH_RESULT(real, canonical(x[i] * factor * reciprocal))
  } else {
    EACH_RESULT(real, canonical(x[i] * factor / divisor))
  }
}

#define REAL_LANES \
  { sizeof(real), REAL_DTYPE, {[PDVI_PAIR_ADD] = pair_add}, load, store }

#endif
