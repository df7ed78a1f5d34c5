/* Objects by ids that count from 0 and are never used twice. */
#ifndef PDVI_GRAPH_SESSION_ROSTER_H
#define PDVI_GRAPH_SESSION_ROSTER_H

#include <stdbool.h>
#include <stdint.h>

/* Starts as {0}. */
typedef struct pdvi_roster {
  struct pdvi_roster_entry {
    int64_t id;
    void *object;
  } * entries; /* oldest first */
  int count, capacity;
  int64_t next_id;
} pdvi_roster;

/* False without memory. */
bool pdvi_roster_add(pdvi_roster *roster, void *object, int64_t *out_id);

/* Both return NULL if it is absent. */
void *pdvi_roster_find(const pdvi_roster *roster, int64_t id);
void *pdvi_roster_remove(pdvi_roster *roster, int64_t id);

static inline bool pdvi_roster_has_issued(const pdvi_roster *roster, int64_t id) {
  return id >= 0 && id < roster->next_id;
}

#endif
