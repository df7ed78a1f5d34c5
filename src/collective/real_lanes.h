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
#define real_abs(x) real_of(fabs((double)(x)))
#define real_sqrt(x) real_of(sqrt((double)(x)))
#define real_exp(x) real_of(exp((double)(x)))
#define real_erfc(x) real_of(erfc((double)(x)))
#include "ops/real_formulas.h"

typedef real any_real PDVI_UNALIGNED;
typedef uint16_t any_half PDVI_UNALIGNED;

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
    EACH_RESULT(any_real,                                                                          \
                canonical(real_##formula(((const any_real *)x)[i], ((const any_real *)y)[i])))     \
  }
PAIR(add)
PAIR(mul)
PAIR(minimum)
PAIR(maximum)

static void load_float16(int64_t count, real *out, const any_half *x, real factor) {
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
    EACH_RESULT(any_real, pdvi_bfloat16_to_float(((const any_half *)x)[i]) * factor)
  } else {
    EACH_RESULT(any_real, ((const any_real *)x)[i] * factor)
  }
}

static void store_float16(int64_t count, any_half *out, const any_real *x, real factor,
                          real divisor) {
  int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    __m256 value = _mm256_loadu_ps((const void *)(x + i)) * factor / divisor;
    value = _mm256_blendv_ps(value, _mm256_set1_ps(NAN), _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
    _mm_storeu_si128((__m128i *)(out + i), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
  for (; i < count; i++) out[i] = pdvi_float_to_float16((float)canonical(x[i] * factor / divisor));
}

static void store(int64_t count, void *out, void *also, pdv_dtype dtype, const void *lanes,
                  double scale, double divide_by) {
  const any_real *x = lanes;
  real factor = (real)scale;
  real divisor = (real)divide_by;
  int exponent = 0;
  if (dtype == PDV_FLOAT16) {
    store_float16(count, out, x, factor, divisor);
    if (also && also != out) memcpy(also, out, (size_t)count * sizeof(uint16_t));
  } else if (dtype == PDV_BFLOAT16) {
    EACH_RESULT(any_half, pdvi_float_to_bfloat16((float)canonical(x[i] * factor / divisor)))
  } else if (frexp(divisor, &exponent) == 0.5 && isnormal(1 / divisor)) {
    /* A power of two has an exact reciprocal, and multiplying is several times as fast. */
    real reciprocal = 1 / divisor;
    EACH_RESULT(any_real, canonical(x[i] * factor * reciprocal))
  } else {
    EACH_RESULT(any_real, canonical(x[i] * factor / divisor))
  }
}

/* The lanes are written out, so that the order of the additions is the same at any vector width. */
static void dot_block(int64_t count, const any_real *x, const any_real *y, double sums[3]) {
  enum { LANES = PDVI_DOT_LANES };
  double xy[LANES] = {0};
  double xx[LANES] = {0};
  double yy[LANES] = {0};
  int64_t whole = count - count % LANES;
#define ADD_PRODUCTS(at, lane)               \
  xy[lane] += (double)x[at] * (double)y[at]; \
  xx[lane] += (double)x[at] * (double)x[at]; \
  yy[lane] += (double)y[at] * (double)y[at]
  for (int64_t i = 0; i < whole; i += LANES) {
    for (int lane = 0; lane < LANES; lane++) {
      ADD_PRODUCTS(i + lane, lane);
    }
  }
  for (int64_t i = whole; i < count; i++) {
    ADD_PRODUCTS(i, i - whole);
  }
  for (int lane = 0; lane < LANES; lane++) {
    sums[0] += xy[lane];
    sums[1] += xx[lane];
    sums[2] += yy[lane];
  }
}

static void dots(int64_t count, const void *x, const void *y, double sums[3]) {
  for (int64_t done = 0; done < count; done += PDVI_DOT_BLOCK)
    dot_block(count - done < PDVI_DOT_BLOCK ? count - done : PDVI_DOT_BLOCK,
              (const any_real *)x + done, (const any_real *)y + done, sums);
}

static void blend(int64_t count, void *out, const void *x, const void *y, const double factors[2]) {
  void *also = NULL;
  double of_x = factors[0];
  double of_y = factors[1];
  EACH_RESULT(any_real, real_of(of_x * ((const any_real *)x)[i] + of_y * ((const any_real *)y)[i]))
}

#define REAL_LANES                                                                                 \
  {                                                                                                \
    sizeof(real), REAL_DTYPE, {pair_add, pair_mul, pair_minimum, pair_maximum}, load, store, dots, \
        blend                                                                                      \
  }

#endif
