/* A blocking call, from a filled entry to its end. */
#ifndef PDVI_COLLECTIVE_BLOCKING_H
#define PDVI_COLLECTIVE_BLOCKING_H

#include "collective/meeting.h"

/* The entry that the member must fill; `spare` serves one that is in no circle. */
static inline pdvi_entry *pdvi_entry_for(const pdvi_member *member, pdvi_entry *spare) {
  return member->circle ? pdvi_member_entry(member) : spare;
}

/* `out_rows` is as in pdv_collective. */
pdv_error *pdvi_make_call(const pdvi_member *member, pdvi_entry *entry, int64_t *out_rows);

/* Stands in the others' calls until all have joined; gives the replica that made the most. */
pdv_error *pdvi_join(const pdvi_member *member, int *out_busiest);

#endif
