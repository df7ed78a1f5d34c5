/* The inner loops of reductions. A lane is an element in the form that it is combined in. */
#ifndef PDVI_COLLECTIVE_LANES_H
#define PDVI_COLLECTIVE_LANES_H

#include <pardev/collective.h>

#include "collective/scalars.h"

typedef enum pdvi_pairing {
  PDVI_PAIR_ADD,
  PDVI_PAIR_MUL,
  PDVI_PAIR_MIN,
  PDVI_PAIR_MAX,
  PDVI_PAIRINGS
} pdvi_pairing;

/* Outputs may be inputs, and `also` may be NULL or `out`. Writing two outputs at once spares the
 * commonest case, two replicas, a pass. */
typedef void pdvi_pair_fn(int64_t count, void *out, void *also, const void *x, const void *y);

typedef struct pdvi_lanes {
  size_t size;
  pdv_dtype native; /* the dtype whose elements are lanes already */
  pdvi_pair_fn *pair[PDVI_PAIRINGS];
  /* Elements to lanes, times `scale`. */
  void (*load)(int64_t count, void *out, pdv_dtype dtype, const void *x, double scale);
  /* Lanes to elements, times `scale` and then over `divisor`. */
  void (*store)(int64_t count, void *out, void *also, pdv_dtype dtype, const void *x, double scale,
                double divisor);
  /* Floats only, for Adasum. The first adds x.y, x.x and y.y to `sums`, a block at a time. */
  void (*dots)(int64_t count, const void *x, const void *y, double sums[3]);
  void (*blend)(int64_t count, void *out, const void *x, const void *y, const double factors[2]);
} pdvi_lanes;

/* Users' buffers may lie at any address. */
#define PDVI_UNALIGNED __attribute__((aligned(1)))

extern const pdvi_lanes pdvi_float32_lanes, pdvi_float32_avx2_lanes, pdvi_float32_avx512_lanes,
    pdvi_float64_lanes;

/* 64 bits, which wrap; and 128, which hold any sum exactly. */
extern const pdvi_lanes pdvi_int64_lanes, pdvi_uint64_lanes, pdvi_exact_lanes;

/* No iteration of the next loop depends on another, though its arrays may be the same. */
#ifdef __clang__
#define PDVI_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define PDVI_INDEPENDENT _Pragma("GCC ivdep")
#endif

#endif
