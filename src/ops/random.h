/* The formulas of the random ops. Elements 2i and 2i + 1 are a pure function of the stream and i,
 * through Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), so they can be drawn in any order.
 */
#ifndef PDVI_OPS_RANDOM_H
#define PDVI_OPS_RANDOM_H

#include <math.h>

#include <pardev/types.h>

#include "base/inline.h"

typedef struct pdvi_random_stream {
  uint64_t seed;
  uint64_t counter;
  uint64_t replica; /* 0 on every replica of a mirrored stream */
} pdvi_random_stream;

PDVI_INLINE void pdvi_philox(uint64_t key, uint64_t block[2]) {
  uint32_t key0 = (uint32_t)key;
  uint32_t key1 = (uint32_t)(key >> 32);
  uint32_t word[4] = {(uint32_t)block[0], (uint32_t)(block[0] >> 32), (uint32_t)block[1],
                      (uint32_t)(block[1] >> 32)};
  for (int round = 0; round < 10; round++, key0 += 0x9E3779B9U, key1 += 0xBB67AE85U) {
    uint64_t first = (uint64_t)word[0] * 0xD2511F53U;
    uint64_t second = (uint64_t)word[2] * 0xCD9E8D57U;
    word[0] = (uint32_t)(second >> 32) ^ word[1] ^ key0;
    word[1] = (uint32_t)second;
    word[2] = (uint32_t)(first >> 32) ^ word[3] ^ key1;
    word[3] = (uint32_t)first;
  }
  block[0] = word[0] | (uint64_t)word[1] << 32;
  block[1] = word[2] | (uint64_t)word[3] << 32;
}

PDVI_INLINE int pdvi_significant_bits(pdv_dtype dtype) {
  if (dtype == PDV_BFLOAT16) return 8;
  if (dtype == PDV_FLOAT16) return 11;
  return dtype == PDV_FLOAT32 ? 24 : 53;
}

/* The values have no more bits than `dtype`, so casting them cannot round one up to 1. */
PDVI_INLINE void pdvi_uniform_pair(const pdvi_random_stream *stream, uint64_t pair, pdv_dtype dtype,
                                   double out[2]) {
  uint64_t block[2] = {pair | stream->replica << 48, stream->counter};
  pdvi_philox(stream->seed, block);
  uint64_t kept = UINT64_MAX << (64 - pdvi_significant_bits(dtype));
  for (int i = 0; i < 2; i++) out[i] = (double)(int64_t)((block[i] & kept) >> 11) * 0x1p-53;
}

/* The Box-Muller transform. */
PDVI_INLINE void pdvi_normal_pair(const pdvi_random_stream *stream, uint64_t pair, double out[2]) {
  pdvi_uniform_pair(stream, pair, PDV_FLOAT64, out);
  double radius = sqrt(-2 * log(1 - out[0]));
  double angle = 6.28318530717958647693 * out[1];
  out[0] = radius * cos(angle);
  out[1] = radius * sin(angle);
}

#endif
