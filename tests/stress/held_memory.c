#include "stress/held_memory.h"

#include <malloc.h>
#include <stdatomic.h>
#include <sys/resource.h>

/* Relaxed, so that it orders nothing and hides no race. */
static atomic_long held;

int __real_posix_memalign(void **out_memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes);
void __real_pdvi_free(void *memory);
void __wrap_pdvi_free(void *memory);

int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes) {
  int status = __real_posix_memalign(out_memory, alignment, bytes);
  if (!status)
    atomic_fetch_add_explicit(&held, (long)malloc_usable_size(*out_memory), memory_order_relaxed);
  return status;
}

void __wrap_pdvi_free(void *memory) {
  atomic_fetch_sub_explicit(&held, (long)malloc_usable_size(memory), memory_order_relaxed);
  __real_pdvi_free(memory);
}

long held_bytes(void) { return held; }

long peak_resident_bytes(void) {
  struct rusage usage = {0};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}
