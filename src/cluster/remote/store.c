#include "cluster/remote/store.h"

#include "base/error.h"

enum { FIRST_CAPACITY = 256 };

typedef struct pdvi_shelf {
  uint64_t id; /* 0 if it is empty */
  pdv_tensor *tensor;
  int64_t bytes; /* as it was counted */
} shelf;

static size_t home_of(const pdvi_store *store, uint64_t id) {
  return (size_t)(id * UINT64_C(0x9E3779B97F4A7C15) >> 32) & (store->capacity - 1);
}

/* The one that has the id, or the empty one where it belongs. */
static shelf *probe(const pdvi_store *store, uint64_t id) {
  size_t at = home_of(store, id);
  while (store->shelves[at].id && store->shelves[at].id != id)
    at = (at + 1) & (store->capacity - 1);
  return &store->shelves[at];
}

static void add_to(atomic_int_fast64_t *count, int64_t amount) {
  atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + amount,
                        memory_order_relaxed);
}

pdv_tensor *pdvi_store_find(const pdvi_store *store, uint64_t id) {
  return store->capacity ? probe(store, id)->tensor : NULL;
}

static bool make_room(pdvi_store *store) {
  size_t capacity = store->capacity;
  if (2 * (size_t)atomic_load_explicit(&store->count, memory_order_relaxed) < capacity) return true;
  size_t larger = capacity ? 2 * capacity : FIRST_CAPACITY;
  shelf *old = store->shelves;
  shelf *shelves = pdvi_allocate_zeroed(larger * sizeof *shelves);
  if (!shelves) return false;
  store->shelves = shelves;
  store->capacity = larger;
  for (size_t i = 0; i < capacity; i++)
    if (old[i].id) *probe(store, old[i].id) = old[i];
  pdvi_free(old);
  return true;
}

pdv_error *pdvi_store_put(pdvi_store *store, uint64_t id, pdv_tensor *tensor) {
  if (!id || (!pdvi_store_find(store, id) && !make_room(store))) {
    pdv_tensor_release(tensor);
    return id ? pdvi_out_of_memory() : NULL;
  }
  shelf *place = probe(store, id);
  shelf old = *place;
  *place = (shelf){id, tensor, (int64_t)pdvi_tensor_bytes(tensor)};
  add_to(&store->count, !old.id);
  add_to(&store->bytes, place->bytes - old.bytes);
  pdv_tensor_release(old.tensor);
  return NULL;
}

void pdvi_store_remove(pdvi_store *store, uint64_t id) {
  shelf *gap = store->capacity ? probe(store, id) : NULL;
  if (!gap || !gap->id) return;
  add_to(&store->count, -1);
  add_to(&store->bytes, -gap->bytes);
  pdv_tensor_release(gap->tensor);
  /* Moves up each later one that a search could no longer reach. */
  size_t mask = store->capacity - 1;
  size_t empty = (size_t)(gap - store->shelves);
  for (size_t at = (empty + 1) & mask; store->shelves[at].id; at = (at + 1) & mask) {
    if (((at - home_of(store, store->shelves[at].id)) & mask) < ((at - empty) & mask)) continue;
    store->shelves[empty] = store->shelves[at];
    empty = at;
  }
  store->shelves[empty] = (shelf){0};
}

void pdvi_store_clear(pdvi_store *store) {
  for (size_t i = 0; i < store->capacity; i++) pdv_tensor_release(store->shelves[i].tensor);
  pdvi_free(store->shelves);
  *store = (pdvi_store){0};
}
