/* Memory that is freed all at once, or back to a mark. */
#ifndef PDVI_GRAPH_ARENA_H
#define PDVI_GRAPH_ARENA_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as {0}. A copy of it is a mark. */
typedef struct pdvi_arena {
  struct pdvi_arena_chunk *chunk;
  size_t used; /* of that chunk */
} pdvi_arena;

/* All return NULL without memory. The first zeroes it. */
void *pdvi_arena_take(pdvi_arena *arena, size_t count, size_t size);
void *pdvi_arena_copy(pdvi_arena *arena, const void *from, size_t count, size_t size);
const char *pdvi_arena_copy_text(pdvi_arena *arena, const char *text);

void pdvi_arena_rewind(pdvi_arena *arena, pdvi_arena mark);

static inline void pdvi_arena_free(pdvi_arena *arena) { pdvi_arena_rewind(arena, (pdvi_arena){0}); }

/* For an array outside any arena: one with room for `needed` elements, or NULL, which leaves the
 * old one as it was. */
void *pdvi_grow(void *array, int *capacity, int needed, size_t size);

#endif
