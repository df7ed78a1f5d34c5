/* Which vector instructions this processor has. */
#ifndef PDVI_BASE_ISA_H
#define PDVI_BASE_ISA_H

typedef enum pdvi_isa {
  PDVI_ISA_PORTABLE,
  PDVI_ISA_AVX2,  /* with FMA and F16C */
  PDVI_ISA_AVX512 /* F, BW, DQ and VL */
} pdvi_isa;

/* Cheap enough to call once an op. */
pdvi_isa pdvi_best_isa(void);

#endif
