/* The float32 loops for AVX-512. They give the same bits as those for AVX2. */
#include "cpu/loops.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <sleef.h>

typedef float scalar;
typedef float real __attribute__((vector_size(64)));
typedef int32_t real_bits __attribute__((vector_size(64)));

static inline __mmask16 first_lanes(int count) { return (__mmask16)((1U << count) - 1); }

static inline real load_first(const float *x, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), x);
}

static inline void store_first(float *out, int count, real vector) {
  _mm512_mask_storeu_ps(out, first_lanes(count), vector);
}

static inline real load_float16(const uint16_t *halves) {
  return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)halves));
}

static inline void store_float16(uint16_t *halves, real vector) {
  _mm256_storeu_si256((void *)halves, _mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

static inline real real_fma(real x, real y, real z) { return _mm512_fmadd_ps(x, y, z); }
static inline real real_sqrt(real x) { return _mm512_sqrt_ps(x); }
static inline real real_exp(real x) { return Sleef_finz_expf16_u10avx512f(x); }
static inline real real_log(real x) { return Sleef_finz_logf16_u10avx512f(x); }
static inline real real_tanh(real x) { return Sleef_finz_tanhf16_u10avx512f(x); }
static inline real real_erfc(real x); /* in float32_erfc.h */
static inline real real_pow(real x, real y) { return Sleef_finz_powf16_u10avx512f(x, y); }

enum { TILE_VECTORS = 4 };

#include "cpu/float32_erfc.h"
#include "cpu/float32_loops.h"
#include "cpu/float32_product.h"

const pdvi_loops pdvi_float32_avx512_loops = {FLOAT32_LOOPS, .multiply = multiply};
#endif
