/* The rules that decide a reduction's bits, for the host's loops and CUDA kernels alike. */
#ifndef PDVI_COLLECTIVE_SCALARS_H
#define PDVI_COLLECTIVE_SCALARS_H

#include <pardev/types.h>

#include "ops/casts.h"

/* Holds any sum of integers exactly. */
__extension__ typedef __int128 pdvi_exact;

/* An integer is combined as a lane: the 64 bits of an int64 or a uint64. */
typedef struct pdvi_integer_type {
  bool is_signed;
  uint64_t most;
} pdvi_integer_type;

PDVI_INLINE pdvi_integer_type pdvi_integer_type_of(pdv_dtype dtype, size_t size) {
  bool is_signed = (PDV_DTYPE_BIT(dtype) & PDV_SIGNED_DTYPES) != 0;
  pdvi_integer_type type = {is_signed, UINT64_MAX >> (64 - 8 * size + is_signed)};
  return type;
}

PDVI_INLINE pdvi_exact pdvi_lane_widen(pdvi_integer_type type, uint64_t lane) {
  return type.is_signed ? (pdvi_exact)(int64_t)lane : (pdvi_exact)lane;
}

/* For a scale other than 1, which would lose the low bits of a large value. */
PDVI_INLINE uint64_t pdvi_lane_scale(pdvi_integer_type type, uint64_t lane, double scale) {
  return type.is_signed
             ? (uint64_t)pdvi_saturate_signed((double)(int64_t)lane * scale, (int64_t)type.most)
             : pdvi_saturate_unsigned((double)lane * scale, type.most);
}

PDVI_INLINE uint64_t pdvi_exact_mean(pdvi_integer_type type, pdvi_exact sum, double scale,
                                     int64_t divisor) {
  if (scale != 1) sum = (pdvi_exact)fmax(-0x1p126, fmin((double)sum * scale, 0x1p126));
  pdvi_exact mean = sum == (int64_t)sum ? (int64_t)sum / divisor : sum / divisor;
  pdvi_exact most = type.most;
  pdvi_exact least = type.is_signed ? -most - 1 : 0;
  return (uint64_t)(mean > most ? most : mean < least ? least : mean);
}

/* Adasum's dot products are added in an order that depends on the length alone. Within a block,
 * element i goes to lane i % PDVI_DOT_LANES. A segment, which is a share of the blocks, adds each
 * block's lanes in turn; and then the segments are added. */
enum { PDVI_DOT_LANES = 8, PDVI_DOT_BLOCK = 512, PDVI_MOST_SEGMENTS = 64 };

PDVI_INLINE int64_t pdvi_dot_blocks(int64_t count) {
  return (count + PDVI_DOT_BLOCK - 1) / PDVI_DOT_BLOCK;
}

PDVI_INLINE int pdvi_dot_segments(int64_t blocks) {
  return blocks < PDVI_MOST_SEGMENTS ? (int)blocks : (int)PDVI_MOST_SEGMENTS;
}

/* Adasum pairs x and y as (1 - x.y / 2x.x) x + (1 - x.y / 2y.y) y. `sums` has x.y, x.x and y.y for
 * each segment. */
PDVI_INLINE void pdvi_adasum_factors(double sums[][3], int segments, double out_factors[2]) {
  const double least_square = 0x1p-511; /* the root of the least normal number */
  double total[3] = {0};
  for (int segment = 0; segment < segments; segment++)
    for (int i = 0; i < 3; i++) total[i] += sums[segment][i];
  for (int half = 0; half < 2; half++)
    out_factors[half] = total[1 + half] < least_square ? 1 : 1 - total[0] / (2 * total[1 + half]);
}

#endif
