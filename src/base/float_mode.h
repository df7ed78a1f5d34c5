/* Kernels round to nearest, keep denormals and do not trap, whatever their thread's owner set. */
#ifndef PDVI_BASE_FLOAT_MODE_H
#define PDVI_BASE_FLOAT_MODE_H

#ifdef __x86_64__
#include <xmmintrin.h>

typedef unsigned pdvi_float_mode;

enum { PDVI_STANDARD_CSR = 0x1F80, PDVI_CSR_CONTROL_BITS = 0xFFC0 };

/* Writing the register is slow, and nearly always needless. */
static inline pdvi_float_mode pdvi_float_mode_enter(void) {
  pdvi_float_mode saved = _mm_getcsr();
  if ((saved & PDVI_CSR_CONTROL_BITS) != PDVI_STANDARD_CSR) _mm_setcsr(PDVI_STANDARD_CSR);
  return saved;
}

static inline void pdvi_float_mode_leave(pdvi_float_mode saved) {
  if ((saved & PDVI_CSR_CONTROL_BITS) != PDVI_STANDARD_CSR) _mm_setcsr(saved);
}

#else
#include <fenv.h>

typedef fenv_t pdvi_float_mode;

static inline pdvi_float_mode pdvi_float_mode_enter(void) {
  pdvi_float_mode saved;
  fegetenv(&saved);
  fesetenv(FE_DFL_ENV);
  return saved;
}

static inline void pdvi_float_mode_leave(pdvi_float_mode saved) { fesetenv(&saved); }

#endif
#endif
