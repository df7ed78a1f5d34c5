#include "collective/move.h"

#include "base/float_mode.h"
#include "collective/span.h"
#include "collective/tree.h"

/* Shares of an allreduce are whole blocks of this many elements, so that no two write one line. */
enum { BLOCK = 64 };

static int64_t blocks_in(const pdvi_item *item) { return (item->count + BLOCK - 1) / BLOCK; }

static bool has_output(const pdvi_mover *mover, int rank) {
  return !pdvi_entry_is_joined(pdvi_roll_at(mover->roll, rank));
}

/* The part of an item, whose blocks start at `start` among all items', that is in `blocks`. */
static pdvi_range elements_in(const pdvi_item *item, int64_t start, pdvi_range blocks) {
  int64_t first = blocks.first > start ? (blocks.first - start) * BLOCK : 0;
  int64_t end = (blocks.first + blocks.count - start) * BLOCK;
  return (pdvi_range){first, (end < item->count ? end : item->count) - first};
}

static void reduce_scattered(pdvi_tree *tree, const pdvi_item *item) {
  const pdvi_mover *mover = tree->mover;
  int64_t row_length = pdvi_item_row_length(item);
  for (int to = mover->share; to < mover->roll->size; to += mover->shares) {
    pdvi_range rows = pdvi_share_of(pdvi_item_rows(item), to, mover->roll->size);
    if (has_output(mover, to))
      pdvi_tree_reduce(tree, (pdvi_range){rows.first * row_length, rows.count * row_length}, to, 0);
  }
}

/* In an allreduce each share is one run of all the items' elements, reduced into every output. So
 * every byte is read once and written once, and many small items cost no more than one large. */
static pdv_error *reduce(const pdvi_mover *mover) {
  const pdvi_entry *leader = mover->plan->leader;
  bool is_sliced = leader->kind == PDV_ALLREDUCE && !mover->plan->all_staged;
  int64_t total = 0;
  for (int i = 0; is_sliced && i < leader->item_count; i++)
    total += blocks_in(pdvi_entry_item(leader, i));
  pdvi_range blocks =
      is_sliced ? pdvi_share_of(total, mover->share, mover->shares) : (pdvi_range){0, 0};

  double factors[PDV_MAX_REPLICAS][2];
  pdvi_tree tree;
  pdvi_tree_open(&tree, mover);
  if (leader->reduction == PDV_ADASUM) tree.factors = factors;
  int64_t start = 0;
  for (int i = 0; i < leader->item_count; i++) {
    const pdvi_item *item = pdvi_entry_item(leader, i);
    pdvi_range elements =
        is_sliced ? elements_in(item, start, blocks) : (pdvi_range){0, item->count};
    start += blocks_in(item);
    if (elements.count <= 0 && !tree.factors) continue;
    pdvi_tree_select(&tree, i);
    if (tree.factors) pdvi_adasum_prepare(&tree);
    if (leader->kind == PDV_REDUCESCATTER)
      reduce_scattered(&tree, item);
    else if (is_sliced)
      pdvi_tree_reduce(&tree, elements, PDVI_TO_EVERYONE, elements.first);
    else if (has_output(mover, mover->share))
      pdvi_tree_reduce(&tree, elements, mover->share, 0);
  }
  return pdvi_tree_close(&tree);
}

/* A member's output is filled by one share, which is its own if it takes part: its core then has
 * the result in its cache. */
static pdv_error *fill_output(const pdvi_mover *mover, int to, int index) {
  const pdvi_entry *entry = pdvi_roll_at(mover->roll, to);
  const pdvi_item *item = pdvi_entry_item(entry, index);
  size_t element_size = pdv_dtype_size(item->dtype);
  if (entry->kind == PDV_BROADCAST)
    return pdvi_span_copy(mover->executor, item->out, 0, pdvi_input_of(mover, entry->root, index),
                          0, (size_t)item->count * element_size);
  size_t row_bytes = (size_t)pdvi_item_row_length(item) * element_size;
  size_t offset = 0;
  pdv_error *error = NULL;
  for (int from = 0; !error && from < mover->roll->size; from++) {
    pdvi_range rows = pdvi_rows_sent(mover->roll, from, to, index);
    if (!rows.count) continue;
    error = pdvi_span_copy(mover->executor, item->out, offset, pdvi_input_of(mover, from, index),
                           (size_t)rows.first * row_bytes, (size_t)rows.count * row_bytes);
    offset += (size_t)rows.count * row_bytes;
  }
  return error;
}

pdv_error *pdvi_move(const pdvi_mover *mover) {
  const pdvi_entry *leader = mover->plan->leader;
  pdv_error *error = NULL;
  if (pdvi_kind_reduces(leader->kind)) {
    pdvi_float_mode mode = pdvi_float_mode_enter();
    error = reduce(mover);
    pdvi_float_mode_leave(mode);
    return error;
  }
  for (int to = mover->share; to < mover->roll->size; to += mover->shares)
    for (int i = 0; !error && has_output(mover, to) && i < leader->item_count; i++)
      error = fill_output(mover, to, i);
  return error;
}

pdv_error *pdvi_allocate_gathered(const pdvi_roll *roll, int rank, pdv_executor *executor) {
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  pdv_error *error = NULL;
  for (int i = 0; !error && !entry->has_buffers && i < entry->item_count; i++) {
    int64_t rows = pdvi_output_rows(roll, rank, i);
    error = rows < INT64_MAX ? pdvi_item_allocate(pdvi_entry_item(entry, i), rows, executor)
                             : pdv_error_new(PDV_INVALID_ARGUMENT, "the rows overflow 64 bits");
  }
  return error;
}
