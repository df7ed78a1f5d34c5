/* Finds indexes by a hash of their keys. The caller keeps the keys, and compares them:
 *
 *     for (uint32_t at = hash; (index = pdvi_table_next(table, hash, &at)) != PDVI_NONE;) ... */
#ifndef PDVI_GRAPH_TABLE_H
#define PDVI_GRAPH_TABLE_H

#include <stdbool.h>
#include <stdint.h>

#include "graph/arena.h"

enum { PDVI_NONE = -1 };

/* Starts as {0}, or with `records`, which are as in an arena. */
typedef struct pdvi_table {
  struct pdvi_table_entry *entries;
  uint32_t capacity; /* a power of two */
  uint32_t count;
  pdvi_recycler *records;
} pdvi_table;

/* False without memory. */
bool pdvi_table_add(pdvi_table *table, uint32_t hash, int index);
int pdvi_table_next(const pdvi_table *table, uint32_t hash, uint32_t *cursor);

/* Does nothing if it is absent. */
void pdvi_table_remove(pdvi_table *table, uint32_t hash, int index);
void pdvi_table_free(pdvi_table *table);

static inline uint32_t pdvi_hash_address(const void *address) {
  return (uint32_t)((uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15) >> 32);
}

#endif
