/* FNV-1a, for choosing a bucket. A match is always confirmed on the whole key. */
#ifndef PDVI_BASE_HASH_H
#define PDVI_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define PDVI_HASH_START 2166136261U

static inline uint32_t pdvi_hash_byte(uint32_t hash, unsigned char byte) {
  return (hash ^ byte) * 16777619U;
}

static inline uint32_t pdvi_hash_text(const char *text) {
  uint32_t hash = PDVI_HASH_START;
  for (; *text; text++) hash = pdvi_hash_byte(hash, (unsigned char)*text);
  return hash;
}

static inline uint32_t pdvi_hash_bytes(const void *bytes, size_t count) {
  uint32_t hash = PDVI_HASH_START;
  for (size_t i = 0; i < count; i++) hash = pdvi_hash_byte(hash, ((const unsigned char *)bytes)[i]);
  return hash;
}

#endif
