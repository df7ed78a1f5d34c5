/* erfc for GELU, in vectors of float32. SLEEF's is good to 1.5 places, which GELU has already lost
 * in rounding the argument, and took a tenth of a transformer's step. */
#ifndef PDVI_CPU_FLOAT32_ERFC_H
#define PDVI_CPU_FLOAT32_ERFC_H

#include "cpu/real_loops.h"

static inline real real_erfc(real x) {
  /* For z >= 0 and u = z / (2 + z), erfc(z) is exp(-z^2) (1 - u) P(u). This P is a least-squares
   * fit at Chebyshev nodes, highest power first, with a relative error under 1e-7 up to z = 10. */
  static const float powers[] = {
      -0.0139183961F, -0.00610898947F, 0.103714369F, -0.0764685944F, -0.0598089658F,
      -0.107982419F,  0.21300061F,     0.486391425F, -1.25675607F,   1};
  real z = real_abs(x);
  z = real_select(z > 11, real_of(11),
                  z); /* whose result is 0 too, where infinity's would be NaN */
  real rest = 2 / (2 + z);
  real u = z * rest * real_of(0.5);
  real fit = real_of(powers[0]);
  for (size_t i = 1; i < sizeof powers / sizeof *powers; i++)
    fit = real_fma(fit, u, real_of(powers[i]));
  real tail = real_exp(-z * z) * (rest * fit);
  return real_select(x < 0, 2 - tail, tail);
}

#endif
