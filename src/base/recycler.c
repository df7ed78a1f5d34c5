#include "base/recycler.h"

#include <stdint.h>

#include "base/memory.h"
#include "base/refs.h"

/* Sizes step by a cache line up to 512 bytes, and then four times in each doubling. */
enum {
  LINEAR_CLASSES = 8,
  LINEAR_BITS = 9,
  CLASS_COUNT = LINEAR_CLASSES + 4 * (63 - LINEAR_BITS),
  FIRST_LARGE_CLASS = LINEAR_CLASSES + 4 * (16 - LINEAR_BITS) - 1,
  RECORD_LIMIT = 16 << 20
};

struct pdvi_recycler {
  pdvi_discard_fn *discard;
  size_t limit;
  pdvi_block *spare[CLASS_COUNT];

  /* Other threads write these. */
  _Alignas(PDVI_CACHE_LINE) _Atomic(pdvi_block *) returned[CLASS_COUNT];
  atomic_size_t large_bytes;
  pdvi_refs refs; /* the owner's, and one for each block that exists, out or spare */
};

static pdvi_block closed; /* as each of `returned` */

static int class_of(size_t bytes) {
  size_t last = bytes ? bytes - 1 : 0;
  if (last < 1U << LINEAR_BITS) return (int)(last / PDVI_CACHE_LINE);
  int bits = 63 - __builtin_clzll(last);
  return LINEAR_CLASSES + 4 * (bits - LINEAR_BITS) + (int)(last >> (bits - 2) & 3);
}

static size_t size_of(int size_class) {
  if (size_class < LINEAR_CLASSES) return (size_t)(size_class + 1) * PDVI_CACHE_LINE;
  int step = size_class - LINEAR_CLASSES;
  return (size_t)(5 + step % 4) << (step / 4 + LINEAR_BITS - 2);
}

size_t pdvi_recycler_round(size_t bytes) { return size_of(class_of(bytes)); }

size_t pdvi_block_capacity(const pdvi_block *block) { return size_of(block->size_class); }

pdvi_recycler *pdvi_recycler_create(pdvi_discard_fn *discard, size_t limit) {
  pdvi_recycler *recycler = pdvi_allocate(sizeof *recycler);
  if (recycler) *recycler = (pdvi_recycler){.discard = discard, .limit = limit, .refs = 1};
  return recycler;
}

static void release(pdvi_recycler *recycler) {
  if (pdvi_unref(&recycler->refs)) pdvi_free(recycler);
}

static void discard(pdvi_block *block) {
  pdvi_recycler *recycler = block->home;
  recycler->discard(block);
  release(recycler);
}

static void count_out(pdvi_recycler *recycler, int size_class) {
  if (size_class >= FIRST_LARGE_CLASS)
    atomic_fetch_sub_explicit(&recycler->large_bytes, size_of(size_class), memory_order_relaxed);
}

/* Puts a class's returned blocks in front of its spare ones, and gives the first. With none spare
 * that touches no block. Acquire pairs with pdvi_recycler_give_back. */
static pdvi_block *collect(pdvi_recycler *recycler, int size_class, pdvi_block *replacement) {
  _Atomic(pdvi_block *) *returned = &recycler->returned[size_class];
  pdvi_block **spare = &recycler->spare[size_class];
  if (!replacement && !atomic_load_explicit(returned, memory_order_relaxed)) return *spare;
  pdvi_block *newest = atomic_exchange_explicit(returned, replacement, memory_order_acquire);
  if (*spare) {
    pdvi_block **end = &newest;
    while (*end) end = &(*end)->next;
    *end = *spare;
  }
  return *spare = newest;
}

static void discard_spares(pdvi_recycler *recycler, pdvi_block *replacement) {
  for (int size_class = 0; size_class < CLASS_COUNT; size_class++) {
    collect(recycler, size_class, replacement);
    for (pdvi_block *block; (block = recycler->spare[size_class]);) {
      recycler->spare[size_class] = block->next;
      count_out(recycler, size_class);
      recycler->discard(block);
      atomic_fetch_sub_explicit(&recycler->refs, 1, memory_order_relaxed); /* the owner's stays */
    }
  }
}

void pdvi_recycler_flush(pdvi_recycler *recycler) { discard_spares(recycler, NULL); }

void pdvi_recycler_close(pdvi_recycler *recycler) {
  if (!recycler) return;
  discard_spares(recycler, &closed);
  release(recycler);
}

pdvi_block *pdvi_recycler_take(pdvi_recycler *recycler, size_t bytes) {
  int size_class = class_of(bytes);
  bool is_large = size_class >= FIRST_LARGE_CLASS;
  pdvi_block *block = recycler->spare[size_class];
  /* Looking at the shared line costs less than a large block gone cold, but more than a small. */
  if (is_large || !block) block = collect(recycler, size_class, NULL);
  /* A short last batch then fits in what the full ones left. */
  for (int larger = size_class + 1; !block && larger < CLASS_COUNT && size_of(larger) / 2 < bytes;
       larger++)
    block = collect(recycler, larger, NULL);
  if (block) {
    recycler->spare[block->size_class] = block->next;
    count_out(recycler, block->size_class);
  } else if (is_large && bytes <= recycler->limit &&
             atomic_load_explicit(&recycler->large_bytes, memory_order_relaxed) >
                 recycler->limit - bytes) {
    /* The cache is full of sizes that are no longer asked for. */
    discard_spares(recycler, NULL);
  }
  return block;
}

void pdvi_recycler_adopt(pdvi_recycler *recycler, pdvi_block *block, size_t bytes) {
  *block = (pdvi_block){.home = recycler, .size_class = class_of(bytes)};
  pdvi_ref(&recycler->refs);
}

static bool has_room(pdvi_recycler *recycler, int size_class) {
  if (size_class < FIRST_LARGE_CLASS) return true;
  size_t size = size_of(size_class);
  size_t held = atomic_fetch_add_explicit(&recycler->large_bytes, size, memory_order_relaxed);
  if (held + size <= recycler->limit) return true;
  count_out(recycler, size_class);
  return false;
}

void pdvi_recycler_give_back(pdvi_block *block) {
  pdvi_recycler *recycler = block->home;
  if (has_room(recycler, block->size_class)) {
    _Atomic(pdvi_block *) *returned = &recycler->returned[block->size_class];
    block->next = atomic_load_explicit(returned, memory_order_relaxed);
    while (block->next != &closed)
      if (atomic_compare_exchange_weak_explicit(returned, &block->next, block, memory_order_release,
                                                memory_order_relaxed))
        return;
  }
  discard(block);
}

static void free_record(pdvi_block *block) { pdvi_free(block); }

pdvi_recycler *pdvi_records_create(void) { return pdvi_recycler_create(free_record, RECORD_LIMIT); }

__attribute__((noinline)) static void *find_record(pdvi_recycler *records, size_t bytes) {
  pdvi_block *block = pdvi_recycler_take(records, bytes);
  if (!block) {
    block = pdvi_allocate(pdvi_recycler_round(bytes));
    if (!block) return NULL;
    pdvi_recycler_adopt(records, block, bytes);
  }
  PDVI_ALLOW(block, bytes);
  return block;
}

void *pdvi_record_new(pdvi_recycler *records, size_t bytes) {
  int size_class = class_of(bytes);
  pdvi_block *block = records->spare[size_class];
  if (!block || size_class >= FIRST_LARGE_CLASS) return find_record(records, bytes);
  records->spare[size_class] = block->next;
  /* Another thread used the next one last. Without this, each locked instruction after a write to
   * it would wait for a line to cross between cores. */
  if (block->next && size_class < LINEAR_CLASSES) pdvi_prefetch(block->next, bytes);
  PDVI_ALLOW(block, bytes);
  return block;
}

void pdvi_record_free(void *record) {
  pdvi_block *block = record;
  if (!block) return;
  PDVI_FORBID(block + 1, size_of(block->size_class) - sizeof *block);
  pdvi_recycler_give_back(block);
}

void pdvi_record_free_to(pdvi_recycler *own, void *record) {
  pdvi_block *block = record;
  if (block->home != own || block->size_class >= FIRST_LARGE_CLASS) {
    pdvi_record_free(record);
    return;
  }
  PDVI_FORBID(block + 1, size_of(block->size_class) - sizeof *block);
  block->next = own->spare[block->size_class];
  own->spare[block->size_class] = block;
}
