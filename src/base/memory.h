/* Host memory. Every allocation of the library passes through here. */
#ifndef PDVI_BASE_MEMORY_H
#define PDVI_BASE_MEMORY_H

#include <stddef.h>

enum { PDVI_CACHE_LINE = 64 };

#define PDVI_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Starts fetching lines that are about to be written, probably from another core's cache. */
static inline void pdvi_prefetch(const void *memory, size_t bytes) {
  for (size_t at = 0; at < bytes; at += PDVI_CACHE_LINE) {
#ifdef __x86_64__
    /* The builtin fetches for reading unless the whole file is built for a newer processor. */
    __asm__("prefetchw (%0)" : : "r"((const char *)memory + at));
#else
    __builtin_prefetch((const char *)memory + at, 1);
#endif
  }
}

/* All return NULL without memory, and align to a cache line. */
void *pdvi_allocate(size_t bytes);
void *pdvi_allocate_zeroed(size_t bytes);
char *pdvi_copy_string(const char *text);

void pdvi_free(const void *memory);

#endif
