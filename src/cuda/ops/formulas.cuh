/* A formula for floats that is known only at run time, on all of a thread's quads. */
#ifndef PDVI_CUDA_OPS_FORMULAS_CUH
#define PDVI_CUDA_OPS_FORMULAS_CUH

#include "cuda/ops/quads.cuh"
#include "cuda/ops/reals.cuh"
#include "ops/formulas.h"

#define EACH_ELEMENT UNROLLED(q, QUADS) UNROLLED(i, PDVI_QUAD)

/* The results replace `x`. */
template <typename real, int QUADS>
PDVI_INLINE void apply_formula(pdvi_formula formula, quad<real> (&x)[QUADS],
                               const quad<real> (&y)[QUADS]) {
#define REAL_CASE(ID, name, form, dtypes, summary)                                         \
  case PDVI_##ID:                                                                          \
    EACH_ELEMENT {                                                                         \
      x[q].at[i] = reals<real>::real_##name(PDVI_OPERANDS_##form(x[q].at[i], y[q].at[i])); \
    }                                                                                      \
    break;
  switch (formula) {
    PDVI_FORMULAS(REAL_CASE)
  default: break;
  }
}

#endif
