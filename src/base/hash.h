/* FNV-1a, for choosing a bucket. A match is always confirmed on the whole key. */
#ifndef PDVI_BASE_HASH_H
#define PDVI_BASE_HASH_H

#include <stdint.h>

static inline uint32_t pdvi_hash_text(const char *text) {
  uint32_t hash = 2166136261U;
  for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 16777619U;
  return hash;
}

#endif
