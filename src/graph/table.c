/* Linear probing, never more than half full. */
#include "graph/table.h"

#include <string.h>

enum { FIRST_CAPACITY = 64 };

typedef struct pdvi_table_entry {
  uint32_t hash;
  int number; /* the index plus one, so that zeroed memory is empty */
} entry;

static entry *entry_at(const pdvi_table *table, uint32_t cursor) {
  return &table->entries[cursor & (table->capacity - 1)];
}

static void place(pdvi_table *table, entry added) {
  uint32_t at = added.hash;
  while (entry_at(table, at)->number) at++;
  *entry_at(table, at) = added;
}

bool pdvi_table_add(pdvi_table *table, uint32_t hash, int index) {
  if (table->count >= table->capacity / 2) {
    pdvi_table old = *table;
    uint32_t capacity = old.capacity ? 2 * old.capacity : FIRST_CAPACITY;
    entry *entries = pdvi_take_from(old.records, capacity * sizeof *entries);
    if (!entries) return false;
    memset(entries, 0, capacity * sizeof *entries);
    *table = (pdvi_table){entries, capacity, old.count, old.records};
    for (uint32_t i = 0; i < old.capacity; i++)
      if (old.entries[i].number) place(table, old.entries[i]);
    pdvi_give_to(old.records, old.entries);
  }
  place(table, (entry){hash, index + 1});
  table->count++;
  return true;
}

int pdvi_table_next(const pdvi_table *table, uint32_t hash, uint32_t *cursor) {
  while (table->count && entry_at(table, *cursor)->number) {
    const entry *found = entry_at(table, (*cursor)++);
    if (found->hash == hash) return found->number - 1;
  }
  return PDVI_NONE;
}

void pdvi_table_remove(pdvi_table *table, uint32_t hash, int index) {
  uint32_t at = hash;
  for (int found; (found = pdvi_table_next(table, hash, &at)) != index;)
    if (found == PDVI_NONE) return;
  uint32_t gap = at - 1;
  /* A later entry moves into the gap if its search passes through there. */
  for (uint32_t mask = table->capacity - 1; entry_at(table, at)->number; at++) {
    if (((at - entry_at(table, at)->hash) & mask) < at - gap) continue;
    *entry_at(table, gap) = *entry_at(table, at);
    gap = at;
  }
  entry_at(table, gap)->number = 0;
  table->count--;
}

void pdvi_table_free(pdvi_table *table) {
  pdvi_give_to(table->records, table->entries);
  *table = (pdvi_table){0};
}
