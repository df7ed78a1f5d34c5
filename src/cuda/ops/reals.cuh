/* The formulas for floats in device code: reals<float>::real_add(x, y), and so on. */
#ifndef PDVI_CUDA_OPS_REALS_CUH
#define PDVI_CUDA_OPS_REALS_CUH

#include <math.h>

#include "ops/state.h" /* which real_formulas.h must not bring into the class */

/* C++ overloads the maths functions, so each is of the precision of `real`. */
template <typename real> struct reals {
  PDVI_INLINE real real_of(double number) { return (real)number; }
  PDVI_INLINE real real_select(bool is_true, real x, real y) { return is_true ? x : y; }
  PDVI_INLINE real real_abs(real x) { return fabs(x); }
  PDVI_INLINE real real_sqrt(real x) { return sqrt(x); }
  PDVI_INLINE real real_exp(real x) { return exp(x); }
  PDVI_INLINE real real_log(real x) { return log(x); }
  PDVI_INLINE real real_tanh(real x) { return tanh(x); }
  PDVI_INLINE real real_erfc(real x) { return erfc(x); }
  PDVI_INLINE real real_pow(real x, real y) { return pow(x, y); }
#include "ops/real_formulas.h"
};

#endif
