/* Which rows go where. */
#ifndef PDVI_COLLECTIVE_LAYOUT_H
#define PDVI_COLLECTIVE_LAYOUT_H

#include "collective/plan.h"
#include "collective/range.h"

/* A scalar counts as one row. */
static inline int64_t pdvi_item_rows(const pdvi_item *item) {
  return item->rank > 1 ? item->dims[0] : item->count;
}

static inline int64_t pdvi_item_row_length(const pdvi_item *item) {
  int64_t length = 1;
  for (int axis = 1; axis < item->rank; axis++) length *= item->dims[axis];
  return length;
}

/* In a reducescatter: the elements of the result that go to that rank. */
static inline pdvi_range pdvi_scattered_elements(const pdvi_item *item, int rank, int size) {
  int64_t row_length = pdvi_item_row_length(item);
  pdvi_range rows = pdvi_share_of(pdvi_item_rows(item), rank, size);
  return (pdvi_range){rows.first * row_length, rows.count * row_length};
}

/* In an allreduce each share is one run of all the items' elements, reduced into every output. So
 * every byte is read once and written once, and many small items cost no more than one large. */
typedef struct pdvi_slice {
  pdvi_range elements; /* counted from the next item's first */
} pdvi_slice;

pdvi_slice pdvi_slice_of(const pdvi_entry *leader, int share, int shares);

/* Asked of each item in turn: its elements in the slice. The count may be 0 or less. */
pdvi_range pdvi_slice_next(pdvi_slice *slice, const pdvi_item *item);

/* In a kind that gathers: the rows of its item that `from` gives to `to`. */
pdvi_range pdvi_rows_sent(const pdvi_roll *roll, int from, int to, int item);

/* The rows of a member's output; INT64_MAX if they overflow. */
int64_t pdvi_output_rows(const pdvi_roll *roll, int rank, int item);

/* Fills in a collective's `out_rows` for that member. */
void pdvi_list_received(const pdvi_roll *roll, int rank, int64_t *out_rows);

#endif
