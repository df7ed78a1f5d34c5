/* A 64-bit hash that keeps up with memory, for telling whether values are equal. Inputs of one
 * length that differ within one aligned 8-byte word never collide. It is no defence against an
 * adversary. */
#ifndef PDVI_IO_DIGEST_H
#define PDVI_IO_DIGEST_H

#include <pardev/kernel.h>

/* Each continues from `hash`, and loses nothing of it. */
static inline uint64_t pdvi_digest_word(uint64_t hash, uint64_t word) {
  uint64_t mixed = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
  return mixed << 29 | mixed >> 35;
}
uint64_t pdvi_digest_bytes(uint64_t hash, const void *bytes, size_t count);

/* Of the dtype and shape alone. */
uint64_t pdvi_digest_type(uint64_t hash, const pdv_array *array);

#endif
