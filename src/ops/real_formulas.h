/* The formulas for floats, written once for every precision and vector width.
 *
 * The includer first defines `real`, a float or a vector of floats, with these on it: real_of,
 * which makes one from a number; real_select(comparison, if_true, if_false); and real_abs,
 * real_sqrt, real_exp, real_log, real_tanh, real_erfc and real_pow. */
#ifndef PDVI_OPS_REAL_FORMULAS_H
#define PDVI_OPS_REAL_FORMULAS_H

#include "ops/state.h"

PDVI_INLINE real real_neg(real x) { return -x; }

/* exp never overflows here, so a very negative x still gets its tiny result. */
PDVI_INLINE real real_sigmoid(real x) {
  real decay = real_exp(-real_abs(x));
  return real_select(x < 0, decay, real_of(1)) / (1 + decay);
}

PDVI_INLINE real real_relu(real x) { return real_select(x <= 0, real_of(0), x); }

/* erfc(-z) is 1 + erf(z) without the cancellation for negative z. */
PDVI_INLINE real real_gelu(real x) {
  return x * real_of(0.5) * real_erfc(x * real_of(-0.70710678118654752440));
}

PDVI_INLINE real real_add(real x, real y) { return x + y; }
PDVI_INLINE real real_sub(real x, real y) { return x - y; }
PDVI_INLINE real real_mul(real x, real y) { return x * y; }
PDVI_INLINE real real_div(real x, real y) { return x / y; }

/* NOLINTBEGIN(misc-redundant-expression): x != x is the test for NaN that vectors have too. */
PDVI_INLINE real real_maximum(real x, real y) { return real_select((x > y) | (x != x), x, y); }
PDVI_INLINE real real_minimum(real x, real y) { return real_select((x < y) | (x != x), x, y); }
/* NOLINTEND(misc-redundant-expression) */

PDVI_INLINE real real_equal(real x, real y) { return real_select(x == y, real_of(1), real_of(0)); }
PDVI_INLINE real real_less(real x, real y) { return real_select(x < y, real_of(1), real_of(0)); }
PDVI_INLINE real real_greater(real x, real y) { return real_less(y, x); }

PDVI_INLINE real real_relu_grad(real x, real upstream) {
  return real_select(x > 0, upstream, real_of(0));
}

PDVI_INLINE real real_gelu_grad(real x, real upstream) {
  real below = real_of(0.5) * real_erfc(x * real_of(-0.70710678118654752440));
  real density = real_of(0.39894228040143267794) * real_exp(x * x * real_of(-0.5));
  return upstream * (below + x * density);
}

PDVI_INLINE real real_sgd(real weight, real gradient, real rate) {
  return weight - rate * gradient;
}

/* The members of a pdvi_adam. */
typedef struct real_adam_step {
  real beta1, beta2, gain1, gain2, rate, scale, epsilon, least_normal, least_squared;
} real_adam_step;

PDVI_INLINE real_adam_step real_adam_step_of(const pdvi_adam *adam) {
  real_adam_step step = {
      real_of(adam->beta1),   real_of(adam->beta2),        real_of(adam->gain1),
      real_of(adam->gain2),   real_of(adam->rate),         real_of(adam->scale),
      real_of(adam->epsilon), real_of(adam->least_normal), real_of(adam->least_squared)};
  return step;
}

PDVI_INLINE real real_zero_below(real x, real least) {
  return real_select(real_abs(x) < least, real_of(0), x);
}

/* The moments of an idle weight decay into denormals, which cost some processors a hundred cycles
 * an operation. So they are zeroed, as are gradients that would only make more. */
PDVI_INLINE real real_adam(const real_adam_step *step, real weight, real gradient, real *m,
                           real *v) {
  real squared = real_zero_below(gradient, step->least_squared);
  gradient = real_zero_below(gradient, step->least_normal);
  *m = real_zero_below(step->beta1 * *m + step->gain1 * gradient, step->least_normal);
  *v = real_zero_below(step->beta2 * *v + step->gain2 * squared * squared, step->least_normal);
  return weight - step->rate * (*m / (real_sqrt(*v) * step->scale + step->epsilon));
}

#endif
