#include <sys/mman.h>

#include "kernels/fiber.h"

enum { GUARD_BYTES = 64 << 10, MAPPED_BYTES = GUARD_BYTES + SIM_STACK_BYTES + GUARD_BYTES };

static char *mappings[SIM_MAX_THREADS];
static int mapping_count;
static char *unused[SIM_MAX_THREADS];
static int unused_count;

/* Stacks that all ended at one offset in a page would compete for a few sets of the cache. */
static char *stack_in(int mapping) {
  return mappings[mapping] + GUARD_BYTES + (size_t)mapping * 320 % GUARD_BYTES;
}

char *sim_stack_take(void) {
  if (unused_count > 0) return unused[--unused_count];
  char *mapping = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return NULL;
  mprotect(mapping, GUARD_BYTES, PROT_NONE);
  mappings[mapping_count] = mapping;
  return stack_in(mapping_count++);
}

void sim_stack_give_back(char *stack) { unused[unused_count++] = stack; }

void sim_stacks_give_back_all(void) {
  if (unused_count == mapping_count) return;
  for (unused_count = 0; unused_count < mapping_count; unused_count++)
    unused[unused_count] = stack_in(unused_count);
}
