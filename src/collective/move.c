#include "collective/move.h"

#include "base/float_mode.h"
#include "collective/siblings.h"
#include "collective/span.h"
#include "collective/tree.h"
#include "runtime/executor.h"

static bool has_output(const pdvi_mover *mover, int rank) {
  return !pdvi_entry_is_joined(pdvi_roll_at(mover->roll, rank));
}

static void reduce_scattered(pdvi_tree *tree, const pdvi_item *item) {
  const pdvi_mover *mover = tree->mover;
  for (int to = mover->share; to < mover->roll->size; to += mover->shares)
    if (has_output(mover, to))
      pdvi_tree_reduce(tree, pdvi_scattered_elements(item, to, mover->roll->size), to, 0);
}

static pdv_error *reduce(const pdvi_mover *mover) {
  const pdvi_entry *leader = mover->plan->leader;
  bool is_sliced = leader->kind == PDV_ALLREDUCE && !mover->plan->all_staged;
  pdvi_slice slice = {{0, 0}};
  if (is_sliced) slice = pdvi_slice_of(leader, mover->share, mover->shares);

  double factors[PDV_MAX_REPLICAS][2];
  pdvi_tree tree;
  pdvi_tree_open(&tree, mover);
  if (leader->reduction == PDV_ADASUM) tree.factors = factors;
  for (int i = 0; i < leader->item_count; i++) {
    const pdvi_item *item = pdvi_entry_item(leader, i);
    pdvi_range elements = is_sliced ? pdvi_slice_next(&slice, item) : (pdvi_range){0, item->count};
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

static pdv_error *fill_output(const pdvi_mover *mover, int to, int index, pdvi_copy_fn *copy,
                              void *arg) {
  const pdvi_entry *entry = pdvi_roll_at(mover->roll, to);
  const pdvi_item *item = pdvi_entry_item(entry, index);
  size_t element_size = pdv_dtype_size(item->dtype);
  if (entry->kind == PDV_BROADCAST)
    return copy(arg, item->out, 0, pdvi_input_of(mover, entry->root, index), 0,
                (size_t)item->count * element_size);
  size_t row_bytes = (size_t)pdvi_item_row_length(item) * element_size;
  size_t offset = 0;
  pdv_error *error = NULL;
  for (int from = 0; !error && from < mover->roll->size; from++) {
    pdvi_range rows = pdvi_rows_sent(mover->roll, from, to, index);
    if (!rows.count) continue;
    error = copy(arg, item->out, offset, pdvi_input_of(mover, from, index),
                 (size_t)rows.first * row_bytes, (size_t)rows.count * row_bytes);
    offset += (size_t)rows.count * row_bytes;
  }
  return error;
}

pdv_error *pdvi_fill_outputs(const pdvi_mover *mover, int to, pdvi_copy_fn *copy, void *arg) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < mover->plan->leader->item_count; i++)
    error = fill_output(mover, to, i, copy, arg);
  return error;
}

static pdv_error *copy_spans(void *executor, pdvi_span to, size_t to_offset, pdvi_span from,
                             size_t from_offset, size_t bytes) {
  return pdvi_span_copy(executor, to, to_offset, from, from_offset, bytes);
}

static pdv_error *move(const pdvi_mover *mover) {
  bool among_siblings = mover->plan->among_siblings;
  pdv_error *error = NULL;
  if (pdvi_kind_reduces(mover->plan->leader->kind)) {
    pdvi_float_mode mode = pdvi_float_mode_enter();
    error = among_siblings ? pdvi_siblings_move(mover) : reduce(mover);
    pdvi_float_mode_leave(mode);
    return error;
  }
  if (among_siblings) return pdvi_siblings_move(mover);
  /* A member's output is filled by one share, which is its own if it takes part: its core then has
   * the result in its cache. */
  for (int to = mover->share; !error && to < mover->roll->size; to += mover->shares)
    if (has_output(mover, to)) error = pdvi_fill_outputs(mover, to, copy_spans, mover->executor);
  return error;
}

pdv_error *pdvi_move(const pdvi_mover *mover) {
  static const pdvi_trace_slice slice = {.kind = PDVI_SLICE_MOVE, .name = "move"};
  int64_t began = mover->executor ? pdvi_trace_clock() : 0;
  pdv_error *error = move(mover);
  if (began) pdvi_track_add(&mover->executor->track, &slice, began);
  return error;
}

pdv_error *pdvi_shape_gathered(const pdvi_roll *roll, int rank, pdv_executor *executor) {
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  pdv_error *error = NULL;
  for (int i = 0; !error && !entry->has_buffers && i < entry->item_count; i++) {
    int64_t rows = pdvi_output_rows(roll, rank, i);
    error = rows < INT64_MAX ? pdvi_item_allocate(pdvi_entry_item(entry, i), rows, executor)
                             : pdv_error_new(PDV_INVALID_ARGUMENT, "the rows overflow 64 bits");
  }
  return error;
}

pdv_error *pdvi_allocate_gathered(const pdvi_roll *roll, int rank, pdv_executor *executor) {
  pdv_error *error = pdvi_shape_gathered(roll, rank, executor);
  return error ? error : pdvi_siblings_offer((pdvi_entry *)pdvi_roll_at(roll, rank), executor);
}
