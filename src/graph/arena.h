/* Memory that is freed all at once, or back to a mark. */
#ifndef PDVI_GRAPH_ARENA_H
#define PDVI_GRAPH_ARENA_H

#include <stdbool.h>
#include <stddef.h>

#include "base/recycler.h"

/* What is made anew in every step, as a tape is, takes its memory from a cache of records, so that
 * a warm step allocates nothing. With NULL for `records` it comes from the heap. */
static inline void *pdvi_take_from(pdvi_recycler *records, size_t bytes) {
  return records ? pdvi_bytes_new(records, bytes) : pdvi_allocate(bytes);
}

static inline void pdvi_give_to(const pdvi_recycler *records, void *memory) {
  if (records)
    pdvi_bytes_free(memory);
  else
    pdvi_free(memory);
}

/* Starts as {0}, or with `records`. A copy of it is a mark. */
typedef struct pdvi_arena {
  struct pdvi_arena_chunk *chunk;
  size_t used; /* of that chunk */
  pdvi_recycler *records;
} pdvi_arena;

/* All return NULL without memory. The first zeroes it. */
void *pdvi_arena_take(pdvi_arena *arena, size_t count, size_t size);
void *pdvi_arena_copy(pdvi_arena *arena, const void *from, size_t count, size_t size);
const char *pdvi_arena_copy_text(pdvi_arena *arena, const char *text);

void pdvi_arena_rewind(pdvi_arena *arena, pdvi_arena mark);

static inline void pdvi_arena_free(pdvi_arena *arena) { pdvi_arena_rewind(arena, (pdvi_arena){0}); }

/* For an array outside any arena: one with room for `needed` elements, or NULL, which leaves the
 * old one as it was. */
void *pdvi_grow_in(pdvi_recycler *records, void *array, int *capacity, int needed, size_t size);

static inline void *pdvi_grow(void *array, int *capacity, int needed, size_t size) {
  return pdvi_grow_in(NULL, array, capacity, needed, size);
}

#endif
