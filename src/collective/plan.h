/* Checking that the members of a group have made the same call. */
#ifndef PDVI_COLLECTIVE_PLAN_H
#define PDVI_COLLECTIVE_PLAN_H

#include "collective/entry.h"

/* Every member's entry for one call, by rank. */
typedef struct pdvi_roll {
  const pdvi_entry *first;
  size_t stride;
  int size;
  const int16_t *replicas; /* by rank; NULL if they are the same */
} pdvi_roll;

static inline const pdvi_entry *pdvi_roll_at(const pdvi_roll *roll, int rank) {
  return (const pdvi_entry *)((const char *)roll->first + (size_t)rank * roll->stride);
}

static inline int pdvi_roll_replica(const pdvi_roll *roll, int rank) {
  return roll->replicas ? roll->replicas[rank] : rank;
}

/* Which call it is, for messages. */
typedef struct pdvi_label {
  const char *op;
  const char *name; /* NULL for a blocking call */
  uint64_t number;  /* from 0 */
} pdvi_label;

typedef struct pdvi_label_text {
  char text[320];
} pdvi_label_text;

/* `allreduce, call 6` or `allreduce "loss"`. */
pdvi_label_text pdvi_format_label(const pdvi_label *label);

/* What the entries of a call add up to. Every member gets the same one. */
typedef struct pdvi_plan {
  const pdvi_entry *leader; /* stands for all in whatever must match; NULL if all have joined */
  int active;               /* members that add something */
  int busiest;              /* if all have joined, the rank that made the most calls */
  bool all_staged;
  bool all_on_host;
  bool among_siblings; /* see siblings.h */
  bool any_buffers;
  bool any_tensors;
} pdvi_plan;

/* The error names the odd member and both values. Only the check of many buffers allocates; where
 * several members each make the plan, there are too few for that. */
pdv_error *pdvi_plan_call(const pdvi_roll *roll, pdvi_label label, pdvi_recycler *records,
                          pdvi_plan *out_plan);

/* The same without the check of buffers. */
pdv_error *pdvi_plan_match(const pdvi_roll *roll, pdvi_label label, pdvi_plan *out_plan);

/* Refuses users' outputs that are too small, or overlap without being in place. */
pdv_error *pdvi_check_buffers(const pdvi_roll *roll, int item_count, const pdvi_label *label,
                              pdvi_recycler *records);

/* Up to this many buffers, that check needs no memory. */
enum { PDVI_FEW_BUFFERS = 8 };

#endif
