#include "collective/layout.h"

/* Slices are whole blocks of this many elements, so that no two write one line. */
enum { BLOCK = 64 };

static int64_t blocks_in(const pdvi_item *item) { return (item->count + BLOCK - 1) / BLOCK; }

pdvi_slice pdvi_slice_of(const pdvi_entry *leader, int share, int shares) {
  int64_t total = 0;
  for (int i = 0; i < leader->item_count; i++) total += blocks_in(pdvi_entry_item(leader, i));
  pdvi_range blocks = pdvi_share_of(total, share, shares);
  return (pdvi_slice){{blocks.first * BLOCK, blocks.count * BLOCK}};
}

pdvi_range pdvi_slice_next(pdvi_slice *slice, const pdvi_item *item) {
  pdvi_range elements = pdvi_overlap_of(slice->elements, (pdvi_range){0, item->count});
  slice->elements.first -= blocks_in(item) * BLOCK;
  return elements;
}

pdvi_range pdvi_rows_sent(const pdvi_roll *roll, int from, int to, int item) {
  const pdvi_entry *entry = pdvi_roll_at(roll, from);
  if (pdvi_entry_is_joined(entry)) return (pdvi_range){0, 0};
  int64_t rows = pdvi_item_rows(pdvi_entry_item(entry, item));
  if (entry->kind == PDV_ALLGATHER) return (pdvi_range){0, rows};
  if (!entry->annex) return pdvi_share_of(rows, to, roll->size);
  int64_t first = to ? entry->annex->split_ends[to - 1] : 0;
  return (pdvi_range){first, entry->annex->split_ends[to] - first};
}

int64_t pdvi_output_rows(const pdvi_roll *roll, int rank, int item) {
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  int64_t rows = pdvi_item_rows(pdvi_entry_item(entry, item));
  if (entry->kind == PDV_REDUCESCATTER) return pdvi_share_of(rows, rank, roll->size).count;
  if (!pdvi_kind_gathers(entry->kind)) return rows;
  int64_t total = 0;
  for (int from = 0; from < roll->size; from++)
    if (__builtin_add_overflow(total, pdvi_rows_sent(roll, from, rank, item).count, &total))
      return INT64_MAX;
  return total;
}

void pdvi_list_received(const pdvi_roll *roll, int rank, int64_t *out_rows) {
  for (int item = 0; item < pdvi_roll_at(roll, rank)->item_count; item++)
    for (int from = 0; from < roll->size; from++)
      *out_rows++ = pdvi_rows_sent(roll, from, rank, item).count;
}
