#include "io/digest.h"

#include <string.h>

/* Enough that the multiplier never waits for a result. */
enum { LANES = 8 };

static uint64_t load(const char *at, size_t bytes) {
  uint64_t word = 0;
  memcpy(&word, at, bytes);
  return word;
}

uint64_t pdvi_digest_bytes(uint64_t hash, const void *bytes, size_t count) {
  const char *at = bytes;
  uint64_t lanes[LANES] = {1, 2, 3, 4, 5, 6, 7, 8};
  hash = pdvi_digest_word(hash, count);
  for (; count >= sizeof lanes; count -= sizeof lanes, at += sizeof lanes) {
#pragma GCC unroll 8
    for (int i = 0; i < LANES; i++)
      lanes[i] = pdvi_digest_word(lanes[i], load(at + i * sizeof hash, sizeof hash));
  }
  for (int i = 0; i < LANES; i++) hash = pdvi_digest_word(hash, lanes[i]);
  for (; count > sizeof hash; count -= sizeof hash, at += sizeof hash)
    hash = pdvi_digest_word(hash, load(at, sizeof hash));
  return count ? pdvi_digest_word(hash, load(at, count)) : hash;
}

uint64_t pdvi_digest_type(uint64_t hash, const pdv_array *array) {
  hash = pdvi_digest_word(pdvi_digest_word(hash, array->dtype), (uint64_t)array->rank);
  for (int axis = 0; axis < array->rank; axis++)
    hash = pdvi_digest_word(hash, (uint64_t)array->dims[axis]);
  return hash;
}
