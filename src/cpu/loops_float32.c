/* The float32 loops for any processor. */
#include "base/half.h"

typedef float scalar;
typedef float real __attribute__((vector_size(16)));
typedef int32_t real_bits __attribute__((vector_size(16)));

#include "cpu/portable_real.h"

static inline real load_float16(const uint16_t *halves) {
  real vector = {0};
  for (int lane = 0; lane < LANES; lane++) vector[lane] = pdvi_float16_to_float(halves[lane]);
  return vector;
}

static inline void store_float16(uint16_t *halves, real vector) {
  for (int lane = 0; lane < LANES; lane++) halves[lane] = pdvi_float_to_float16(vector[lane]);
}

#include "cpu/float32_loops.h"

const pdvi_loops pdvi_float32_loops = {FLOAT32_LOOPS};
