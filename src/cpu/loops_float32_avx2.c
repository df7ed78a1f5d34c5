/* The float32 loops for AVX2. SLEEF's "finz" functions give the same bits at every width. */
#include "cpu/loops.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <sleef.h>

typedef float scalar;
typedef float real __attribute__((vector_size(32)));
typedef int32_t real_bits __attribute__((vector_size(32)));

static inline __m256i first_lanes(int count) {
  return (__m256i)((real_bits){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

static inline real load_first(const float *x, int count) {
  return _mm256_maskload_ps(x, first_lanes(count));
}

static inline void store_first(float *out, int count, real vector) {
  _mm256_maskstore_ps(out, first_lanes(count), vector);
}

static inline real load_float16(const uint16_t *halves) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const void *)halves));
}

static inline void store_float16(uint16_t *halves, real vector) {
  _mm_storeu_si128((void *)halves, _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

static inline real real_fma(real x, real y, real z) { return _mm256_fmadd_ps(x, y, z); }
static inline real real_sqrt(real x) { return _mm256_sqrt_ps(x); }
static inline real real_exp(real x) { return Sleef_finz_expf8_u10avx2(x); }
static inline real real_log(real x) { return Sleef_finz_logf8_u10avx2(x); }
static inline real real_tanh(real x) { return Sleef_finz_tanhf8_u10avx2(x); }
static inline real real_erfc(real x); /* in float32_erfc.h */
static inline real real_pow(real x, real y) { return Sleef_finz_powf8_u10avx2(x, y); }

enum { TILE_VECTORS = 2 };

#include "cpu/float32_erfc.h"
#include "cpu/float32_loops.h"
#include "cpu/float32_product.h"

const pdvi_loops pdvi_float32_avx2_loops = {FLOAT32_LOOPS, .multiply = multiply};
#endif
