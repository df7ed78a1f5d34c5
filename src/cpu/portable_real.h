/* What real_loops.h needs, for any processor: maths from the C library, a lane at a time. The
 * includer defines `scalar`, `real` and `real_bits`. */
#ifndef PDVI_CPU_PORTABLE_REAL_H
#define PDVI_CPU_PORTABLE_REAL_H

#include <math.h>

enum { LANES = sizeof(real) / sizeof(scalar) };

#define LIBM(name) _Generic((scalar)0, float : name##f, double : (name))

static inline real load_first(const scalar *x, int count) {
  real vector = {0};
  for (int lane = 0; lane < LANES; lane++) vector[lane] = lane < count ? x[lane] : 0;
  return vector;
}

static inline void store_first(scalar *out, int count, real vector) {
  for (int lane = 0; lane < count; lane++) out[lane] = vector[lane];
}

#define BY_LANE(name)                                                       \
  static inline real real_##name(real x) {                                  \
    for (int lane = 0; lane < LANES; lane++) x[lane] = LIBM(name)(x[lane]); \
    return x;                                                               \
  }
BY_LANE(sqrt)
BY_LANE(exp)
BY_LANE(log)
BY_LANE(tanh)
BY_LANE(erfc)

static inline real real_pow(real x, real y) {
  for (int lane = 0; lane < LANES; lane++) x[lane] = LIBM(pow)(x[lane], y[lane]);
  return x;
}

#endif
