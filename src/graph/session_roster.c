#include "graph/session_roster.h"

#include <stdlib.h>
#include <string.h>

#include "graph/arena.h"

typedef struct pdvi_roster_entry entry;

bool pdvi_roster_add(pdvi_roster *roster, void *object, int64_t *out_id) {
  entry *entries =
      pdvi_grow(roster->entries, &roster->capacity, roster->count + 1, sizeof *entries);
  if (!entries) return false;
  roster->entries = entries;
  *out_id = roster->next_id++;
  entries[roster->count++] = (entry){*out_id, object};
  return true;
}

static int compare(const void *id, const void *other) {
  int64_t a = *(const int64_t *)id;
  int64_t b = ((const entry *)other)->id;
  return (a > b) - (a < b);
}

static entry *entry_of(const pdvi_roster *roster, int64_t id) {
  if (!roster->count) return NULL;
  return bsearch(&id, roster->entries, (size_t)roster->count, sizeof(entry), compare);
}

void *pdvi_roster_find(const pdvi_roster *roster, int64_t id) {
  const entry *found = entry_of(roster, id);
  return found ? found->object : NULL;
}

void *pdvi_roster_remove(pdvi_roster *roster, int64_t id) {
  entry *found = entry_of(roster, id);
  if (!found) return NULL;
  void *object = found->object;
  roster->count--;
  memmove(found, found + 1, (size_t)(roster->entries + roster->count - found) * sizeof *found);
  return object;
}
