/* Host memory. Every allocation of the library passes through here. */
#ifndef PDVI_BASE_MEMORY_H
#define PDVI_BASE_MEMORY_H

#include <stddef.h>

enum { PDVI_CACHE_LINE = 64 };

#define PDVI_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* All return NULL without memory, and align to a cache line. */
void *pdvi_allocate(size_t bytes);
void *pdvi_allocate_zeroed(size_t bytes);
char *pdvi_copy_string(const char *text);

void pdvi_free(const void *memory);

#endif
