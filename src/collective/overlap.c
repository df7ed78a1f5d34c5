/* Users' buffers share one address space, so they are checked across all members at once. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "collective/layout.h"

typedef struct extent {
  uintptr_t start;
  uintptr_t end;
  int rank;
  int item;
  bool is_written;
} extent;

static int by_start(const void *a, const void *b) {
  uintptr_t first = ((const extent *)a)->start;
  uintptr_t second = ((const extent *)b)->start;
  return (first > second) - (first < second);
}

static void sort(extent *extents, int count) {
  if (count > 2 * PDVI_FEW_BUFFERS) {
    qsort(extents, (size_t)count, sizeof *extents, by_start);
    return;
  }
  for (int next = 1; next < count; next++) {
    extent moved = extents[next];
    int at = next;
    for (; at && extents[at - 1].start > moved.start; at--) extents[at] = extents[at - 1];
    extents[at] = moved;
  }
}

/* How many elements after its input an output in place starts. */
static int64_t in_place_offset(const pdvi_roll *roll, int rank, int index) {
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  if (entry->kind == PDV_REDUCESCATTER)
    return pdvi_share_of(pdvi_entry_item(entry, index)->count, rank, roll->size).first;
  int64_t offset = 0;
  for (int from = 0; entry->kind == PDV_ALLGATHER && from < rank; from++)
    offset -= pdvi_rows_sent(roll, from, rank, index).count;
  return offset;
}

/* Adds the item's one extent if it is in place, and otherwise up to two. */
static pdv_error *add_extents(const pdvi_roll *roll, int rank, int index, const pdvi_label *label,
                              extent *extents, int *count) {
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  const pdvi_item *item = pdvi_entry_item(entry, index);
  int64_t needed = pdvi_output_rows(roll, rank, index);
  if (needed > item->capacity) {
    int replica = pdvi_roll_replica(roll, rank);
    return pdvi_error_located(
        PDV_INVALID_ARGUMENT, replica,
        "%s: replica %d has room for %" PRId64 " elements in buffers[%d].out, "
        "but gets %" PRId64,
        pdvi_format_label(label).text, replica, item->capacity, index, needed);
  }
  uintptr_t size = pdv_dtype_size(item->dtype);
  uintptr_t from = (uintptr_t)item->in.host;
  uintptr_t to = (uintptr_t)item->out.host;
  extent in = {from, from + (uintptr_t)item->count * size, rank, index, false};
  extent out = {to, to + (uintptr_t)needed * size, rank, index, true};
  if (in.start < out.end && out.start < in.end && entry->kind != PDV_ALLTOALL &&
      to == from + (uintptr_t)in_place_offset(roll, rank, index) * size) {
    out.start = in.start < out.start ? in.start : out.start;
    out.end = in.end > out.end ? in.end : out.end;
  } else if (item->count) {
    extents[(*count)++] = in;
  }
  if (needed) extents[(*count)++] = out;
  return NULL;
}

static pdv_error *overlap(const pdvi_roll *roll, const pdvi_label *label, const extent *written,
                          const extent *other) {
  int replica = pdvi_roll_replica(roll, written->rank);
  return pdvi_error_located(
      PDV_INVALID_ARGUMENT, replica,
      "%s: buffers[%d].out of replica %d overlaps buffers[%d].%s of replica %d, "
      "and is not in place",
      pdvi_format_label(label).text, written->item, replica, other->item,
      other->is_written ? "out" : "in", pdvi_roll_replica(roll, other->rank));
}

static pdv_error *find_overlap(const pdvi_roll *roll, const pdvi_label *label, extent *extents,
                               int count) {
  sort(extents, count);
  const extent *read = NULL; /* of each sort so far, the one that reaches furthest */
  const extent *written = NULL;
  for (const extent *at = extents; at < extents + count; at++) {
    if (written && at->start < written->end) return overlap(roll, label, written, at);
    if (at->is_written && read && at->start < read->end) return overlap(roll, label, at, read);
    if (at->is_written) written = at;
    if (!at->is_written && (!read || at->end > read->end)) read = at;
  }
  return NULL;
}

pdv_error *pdvi_check_buffers(const pdvi_roll *roll, int item_count, const pdvi_label *label,
                              pdvi_recycler *records) {
  extent few[2 * PDVI_FEW_BUFFERS];
  int buffers = roll->size * item_count;
  extent *extents = buffers <= PDVI_FEW_BUFFERS
                        ? few
                        : pdvi_bytes_new(records, 2 * (size_t)buffers * sizeof(extent));
  if (!extents) return pdvi_out_of_memory();
  int count = 0;
  pdv_error *error = NULL;
  for (int rank = 0; rank < roll->size; rank++)
    for (int i = 0; !error && pdvi_roll_at(roll, rank)->has_buffers && i < item_count; i++)
      error = add_extents(roll, rank, i, label, extents, &count);
  if (!error) error = find_overlap(roll, label, extents, count);
  if (extents != few) pdvi_bytes_free(extents);
  return error;
}
