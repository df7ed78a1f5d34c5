/* Which rows go where. */
#ifndef PDVI_COLLECTIVE_LAYOUT_H
#define PDVI_COLLECTIVE_LAYOUT_H

#include "collective/plan.h"

typedef struct pdvi_range {
  int64_t first;
  int64_t count;
} pdvi_range;

/* One of `parts` nearly equal ranges; the first ones take the remainder. */
static inline pdvi_range pdvi_share_of(int64_t total, int index, int parts) {
  int64_t each = total / parts;
  int64_t extra = total % parts;
  return (pdvi_range){index * each + (index < extra ? index : extra), each + (index < extra)};
}

/* A scalar counts as one row. */
static inline int64_t pdvi_item_rows(const pdvi_item *item) {
  return item->rank > 1 ? item->dims[0] : item->count;
}

static inline int64_t pdvi_item_row_length(const pdvi_item *item) {
  int64_t length = 1;
  for (int axis = 1; axis < item->rank; axis++) length *= item->dims[axis];
  return length;
}

/* In a kind that gathers: the rows of its item that `from` gives to `to`. */
pdvi_range pdvi_rows_sent(const pdvi_roll *roll, int from, int to, int item);

/* The rows of a member's output; INT64_MAX if they overflow. */
int64_t pdvi_output_rows(const pdvi_roll *roll, int rank, int item);

/* Fills in a collective's `out_rows` for that member. */
void pdvi_list_received(const pdvi_roll *roll, int rank, int64_t *out_rows);

#endif
