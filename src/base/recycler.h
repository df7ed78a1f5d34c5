/* A cache of blocks by size. One thread at a time takes from it; any thread gives back, without a
 * lock, also after it is closed. It serves the library's own records and devices' memory alike. */
#ifndef PDVI_BASE_RECYCLER_H
#define PDVI_BASE_RECYCLER_H

#include <stddef.h>

#include "base/memory.h"
#include "base/sanitizer.h"

typedef struct pdvi_recycler pdvi_recycler;

/* The start of whatever is cached. While a block is out, `next` is its holder's to use. */
typedef struct pdvi_block {
  struct pdvi_block *next;
  pdvi_recycler *home;
  int size_class;
} pdvi_block;

typedef void pdvi_discard_fn(pdvi_block *block);

/* Keeps at most `limit` bytes in spare blocks of 64 KiB or more; smaller ones are bounded by their
 * peak use. NULL without memory. */
pdvi_recycler *pdvi_recycler_create(pdvi_discard_fn *discard, size_t limit);

/* Discards the spare blocks. Those still out are discarded as they come back. */
void pdvi_recycler_close(pdvi_recycler *recycler);
void pdvi_recycler_flush(pdvi_recycler *recycler);

/* What a block for `bytes`, which is below 2^63, really holds: at most a quarter more. */
size_t pdvi_recycler_round(size_t bytes);
size_t pdvi_block_capacity(const pdvi_block *block);

/* The spare block of that size used last, whose memory is warmest, or else one of less than twice
 * the size; or NULL, and the caller makes one of the rounded size and has it adopted. */
pdvi_block *pdvi_recycler_take(pdvi_recycler *recycler, size_t bytes);
void pdvi_recycler_adopt(pdvi_recycler *recycler, pdvi_block *block, size_t bytes);

void pdvi_recycler_give_back(pdvi_block *block);

/* Records are blocks of host memory, aligned to a cache line, whose type starts with a pdvi_block.
 * The rest of a new record is not initialised. NULL without memory. */
pdvi_recycler *pdvi_records_create(void);
void *pdvi_record_new(pdvi_recycler *records, size_t bytes);
void pdvi_record_free(void *record);

/* The same without a locked instruction, if the record is of `own`, which the caller may take from.
 * `own` may be NULL. */
void pdvi_record_free_to(pdvi_recycler *own, void *record);

/* Plain bytes in a record, aligned likewise. */
static inline void *pdvi_bytes_new(pdvi_recycler *records, size_t bytes) {
  char *record = pdvi_record_new(records, PDVI_CACHE_LINE + bytes);
  return record ? record + PDVI_CACHE_LINE : NULL;
}

static inline void pdvi_bytes_free(void *bytes) {
  if (bytes) pdvi_record_free((char *)bytes - PDVI_CACHE_LINE);
}

/* Lets AddressSanitizer see the use of memory that is spare. */
#if PDVI_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#define PDVI_FORBID(memory, bytes) __asan_poison_memory_region(memory, bytes)
#define PDVI_ALLOW(memory, bytes) __asan_unpoison_memory_region(memory, bytes)
#else
#define PDVI_FORBID(memory, bytes) ((void)(memory), (void)(bytes))
#define PDVI_ALLOW(memory, bytes) ((void)(memory), (void)(bytes))
#endif

#endif
