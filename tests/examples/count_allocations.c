/* For LD_PRELOAD. At exit it prints, as JSON on standard error, how often the process has called
 * glibc's allocator and the most memory that it has had resident. */
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static atomic_long allocations;

static void *counted(void *memory) {
  atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed);
  return memory;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t nmemb, size_t size) { return counted(__libc_calloc(nmemb, size)); }
void *realloc(void *ptr, size_t size) { return counted(__libc_realloc(ptr, size)); }
void *memalign(size_t alignment, size_t size) { return counted(__libc_memalign(alignment, size)); }
void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }

int posix_memalign(void **memptr, size_t alignment, size_t size) {
  *memptr = memalign(alignment, size);
  return *memptr ? 0 : ENOMEM;
}

__attribute__((destructor)) static void report(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  fprintf(stderr, "{\"allocations\": %ld, \"peak_kib\": %ld}\n", atomic_load(&allocations),
          usage.ru_maxrss);
}
