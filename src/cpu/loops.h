/* The inner loops: one table for each arithmetic dtype, and for float32 one for each instruction
 * set. They take dense elements of the table's dtype at any alignment, and cannot fail. */
#ifndef PDVI_CPU_LOOPS_H
#define PDVI_CPU_LOOPS_H

#include "base/isa.h"
#include "ops/formulas.h"
#include "ops/matmul.h"
#include "ops/rows.h"
#include "ops/state.h"

/* `out` may be `x` or `y`. A unary formula ignores `y`. */
typedef void pdvi_map_fn(int64_t count, void *out, const void *x, const void *y);

/* Combines one or more elements into one. */
typedef void pdvi_fold_fn(int64_t count, void *out, const void *x);

typedef void pdvi_convert_fn(int64_t count, void *restrict out, const void *restrict x);

/* One row, which is not empty. `out` is apart from the inputs. Cross-entropy works in all of
 * `out`, and leaves its result first. */
typedef struct pdvi_row {
  int64_t count;
  void *out;
  const void *x;
  const void *scale, *bias;
  double epsilon;
  int64_t label;
  const void *upstream; /* one element */
} pdvi_row;

/* The floats that a product works in. */
enum { PDVI_PANEL_DEPTH = 128, PDVI_PANEL_COLUMNS = 64 };

typedef struct pdvi_loops {
  pdv_dtype dtype;
  size_t size; /* of an element */
  pdvi_map_fn *map[PDVI_FORMULA_COUNT];
  pdvi_fold_fn *fold[PDVI_FORMULA_COUNT]; /* for add, maximum and minimum */
  int64_t (*argmax)(int64_t count, const void *x);

  /* Floats only. */
  void (*row[PDVI_ROW_OP_COUNT])(const pdvi_row *row);
  void (*sgd)(int64_t count, void *weights, const void *gradient, double rate);
  void (*adam)(int64_t count, void *weights, void *m, void *v, const void *gradient,
               const pdvi_adam *adam);

  /* float32 only: faster forms of some conversions from and to it, by the other dtype. */
  pdvi_convert_fn *from[PDV_FLOAT64 + 1], *to[PDV_FLOAT64 + 1];

  /* float32 with vectors only: out = a b, where no length is 0. `panel` is aligned to 64 bytes. */
  void (*multiply)(const pdvi_product *product, float *out, const float *a, const float *b,
                   float *panel);
} pdvi_loops;

extern const pdvi_loops pdvi_int64_loops, pdvi_uint64_loops, pdvi_float64_loops, pdvi_float32_loops,
    pdvi_float32_avx2_loops, pdvi_float32_avx512_loops;

static inline const pdvi_loops *pdvi_float32_loops_for(pdvi_isa isa) {
#ifdef __x86_64__
  if (isa == PDVI_ISA_AVX512) return &pdvi_float32_avx512_loops;
  if (isa == PDVI_ISA_AVX2) return &pdvi_float32_avx2_loops;
#endif
  (void)isa;
  return &pdvi_float32_loops;
}

/* The loops that `dtype` is computed with on this processor. */
static inline const pdvi_loops *pdvi_loops_for(pdv_dtype dtype) {
  switch (pdvi_arithmetic_dtype(dtype)) {
  case PDV_FLOAT32: return pdvi_float32_loops_for(pdvi_best_isa());
  case PDV_FLOAT64: return &pdvi_float64_loops;
  case PDV_INT64: return &pdvi_int64_loops;
  default: return &pdvi_uint64_loops;
  }
}

#endif
