#include "graph/arena.h"

#include <limits.h>
#include <string.h>

#include "base/memory.h"

enum { FIRST_CHUNK = 4 << 10, LARGEST_CHUNK = 64 << 10, ALIGNMENT = 8, FIRST_CAPACITY = 32 };

typedef struct pdvi_arena_chunk {
  struct pdvi_arena_chunk *previous;
  size_t bytes;
  _Alignas(ALIGNMENT) char data[];
} chunk;

static void *reserve(pdvi_arena *arena, size_t bytes) {
  bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (!arena->chunk || arena->chunk->bytes - arena->used < bytes) {
    size_t room = arena->chunk ? 2 * arena->chunk->bytes : FIRST_CHUNK;
    if (room > LARGEST_CHUNK) room = LARGEST_CHUNK;
    if (room < bytes) room = bytes;
    chunk *added = pdvi_take_from(arena->records, sizeof *added + room);
    if (!added) return NULL;
    *added = (chunk){arena->chunk, room};
    *arena = (pdvi_arena){added, 0, arena->records};
  }
  arena->used += bytes;
  return arena->chunk->data + arena->used - bytes;
}

void *pdvi_arena_take(pdvi_arena *arena, size_t count, size_t size) {
  void *memory = reserve(arena, count * size);
  return memory ? memset(memory, 0, count * size) : NULL;
}

void *pdvi_arena_copy(pdvi_arena *arena, const void *from, size_t count, size_t size) {
  void *memory = reserve(arena, count * size);
  return memory && count ? memcpy(memory, from, count * size) : memory;
}

const char *pdvi_arena_copy_text(pdvi_arena *arena, const char *text) {
  return pdvi_arena_copy(arena, text, strlen(text) + 1, 1);
}

void pdvi_arena_rewind(pdvi_arena *arena, pdvi_arena mark) {
  for (chunk *newest; (newest = arena->chunk) != mark.chunk; pdvi_give_to(arena->records, newest))
    arena->chunk = newest->previous;
  arena->used = mark.used;
}

void *pdvi_grow_in(pdvi_recycler *records, void *array, int *capacity, int needed, size_t size) {
  if (array && needed <= *capacity) return array;
  int room = needed < FIRST_CAPACITY ? FIRST_CAPACITY : needed < INT_MAX / 2 ? 2 * needed : needed;
  void *grown = pdvi_take_from(records, (size_t)room * size);
  if (!grown) return NULL;
  if (array) memcpy(grown, array, (size_t)*capacity * size);
  pdvi_give_to(records, array);
  *capacity = room;
  return grown;
}
