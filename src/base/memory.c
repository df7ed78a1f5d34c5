#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

void *pdvi_allocate(size_t bytes) {
  void *memory = NULL;
  return posix_memalign(&memory, PDVI_CACHE_LINE, bytes ? bytes : 1) ? NULL : memory;
}

void *pdvi_allocate_zeroed(size_t bytes) {
  void *memory = pdvi_allocate(bytes);
  return memory ? memset(memory, 0, bytes) : NULL;
}

char *pdvi_copy_string(const char *text) {
  size_t bytes = strlen(text) + 1;
  char *copy = pdvi_allocate(bytes);
  return copy ? memcpy(copy, text, bytes) : NULL;
}

void pdvi_free(const void *memory) { free((void *)memory); }
