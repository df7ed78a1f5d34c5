/* Steele, Lea and Flood's SplitMix64, for the order of the data. */
#ifndef SUPPORT_SPLIT_MIX_H
#define SUPPORT_SPLIT_MIX_H

#include <stdint.h>

static inline uint64_t next_random(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

/* The first state of one of a seed's streams. */
static inline uint64_t random_stream(uint64_t seed, int64_t stream) {
  return next_random(&seed) ^ (uint64_t)stream;
}

#endif
