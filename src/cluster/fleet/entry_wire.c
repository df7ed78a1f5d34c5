/* An entry as the other processes see it: all but where its data is. */
#include <math.h>

#include "cluster/fleet/ballot.h"
#include "collective/layout.h"

enum { WEIGHTED = 1, OVER_ALL = 2, ANY_ORDER = 4, STAGED = 8, SCALED = 16, SPLIT = 32 };

static size_t staged_bytes(const pdvi_entry *entry) {
  if (!entry->is_staged || !entry->item_count) return 0;
  return (size_t)entry->item.count * pdv_dtype_size(entry->item.dtype);
}

void pdvi_put_entry(pdvi_writer *writer, const pdvi_entry *entry, int size) {
  pdvi_put_u8(writer, entry->kind);
  pdvi_put_i32(writer, entry->root);
  if (pdvi_entry_is_joined(entry)) return;
  bool is_scaled = entry->prescale != 1 || entry->postscale != 1 || entry->weight != 1;
  bool is_split = entry->kind == PDV_ALLTOALL && entry->annex;
  pdvi_put_u8(writer, entry->reduction);
  pdvi_put_u8(writer, (uint8_t)(entry->is_weighted * WEIGHTED | entry->mean_over_all * OVER_ALL |
                                entry->any_order * ANY_ORDER | entry->is_staged * STAGED |
                                is_scaled * SCALED | is_split * SPLIT));
  pdvi_put_i32(writer, entry->item_count);
  if (is_scaled) {
    pdvi_put_f64(writer, entry->prescale);
    pdvi_put_f64(writer, entry->postscale);
    pdvi_put_f64(writer, entry->weight);
  }
  for (int i = 0; i < entry->item_count; i++) {
    const pdvi_item *item = pdvi_entry_item(entry, i);
    pdvi_put_form(writer, item->dtype, item->rank, item->dims);
  }
  if (is_split) pdvi_put_bytes(writer, entry->annex->split_ends, (size_t)size * sizeof(int64_t));
  pdvi_put_bytes(writer, entry->staged, staged_bytes(entry));
}

static void get_options(pdvi_reader *reader, pdvi_entry *entry, int flags) {
  entry->is_weighted = flags & WEIGHTED;
  entry->mean_over_all = flags & OVER_ALL;
  entry->any_order = flags & ANY_ORDER;
  entry->is_staged = flags & STAGED;
  int least = entry->kind != PDVI_BARRIER;
  entry->item_count = pdvi_get_between(
      reader, least,
      entry->kind == PDV_ALLTOALL || entry->is_staged || !least ? least : PDV_MAX_INPUTS);
  entry->prescale = flags & SCALED ? pdvi_get_f64(reader) : 1;
  entry->postscale = flags & SCALED ? pdvi_get_f64(reader) : 1;
  entry->weight = flags & SCALED ? pdvi_get_f64(reader) : 1;
  pdvi_reader_expect(reader, entry->reduction <= PDV_ADASUM && isfinite(entry->weight) &&
                                 (entry->is_weighted ? entry->weight >= 0 : entry->weight == 1) &&
                                 (entry->kind == PDV_ALLTOALL || !(flags & SPLIT)));
}

static bool add_annex(pdvi_named_call *call, pdvi_entry *entry, int split_count) {
  size_t bytes = sizeof(pdvi_annex) + (size_t)entry->item_count * sizeof(pdvi_item) +
                 (size_t)split_count * sizeof(int64_t);
  pdvi_annex *annex = entry->annex = pdvi_record_new(call->circle->link->records, bytes);
  if (!annex) return false;
  annex->split_ends = (int64_t *)(annex->items + entry->item_count);
  annex->block.next = call->block.next;
  call->block.next = &annex->block;
  return true;
}

static void get_items(pdvi_reader *reader, pdvi_entry *entry) {
  bool needs_rows = entry->kind != PDV_ALLREDUCE && entry->kind != PDV_BROADCAST;
  for (int i = 0; i < entry->item_count && !reader->failed; i++) {
    pdvi_item *item = pdvi_entry_item(entry, i);
    item->count = pdvi_get_form(reader, &item->dtype, &item->rank, item->dims);
    item->in = item->out = (pdvi_span){0};
    pdvi_reader_expect(reader, item->rank || !needs_rows);
  }
}

static void get_splits(pdvi_reader *reader, pdvi_entry *entry, int size) {
  int64_t before = 0;
  for (int rank = 0; rank < size; rank++) {
    int64_t end = entry->annex->split_ends[rank] = pdvi_get_i64(reader);
    pdvi_reader_expect(reader, end >= before);
    before = end;
  }
  if (!reader->failed) pdvi_reader_expect(reader, before == pdvi_item_rows(entry->annex->items));
}

bool pdvi_get_entry(pdvi_reader *reader, pdvi_named_call *call, int rank) {
  pdvi_entry *entry = &call->requests[rank].entry;
  int size = call->roll.size;
  uint8_t kind = pdvi_get_u8(reader);
  int root = pdvi_get_between(reader, 0, kind == PDVI_JOIN ? INT32_MAX : size - 1);
  pdvi_entry_set_joined(entry, (uint32_t)root);
  if (kind == PDVI_JOIN) return true;
  if (!pdvi_reader_expect(reader, kind < PDVI_KINDS && call->title.sort != PDVI_JOIN_CALL))
    return true;
  entry->kind = kind;
  entry->reduction = pdvi_get_u8(reader);
  int flags = pdvi_get_u8(reader);
  get_options(reader, entry, flags);
  if (reader->failed) return true;
  if ((entry->item_count > 1 || flags & SPLIT) && !add_annex(call, entry, flags & SPLIT ? size : 0))
    return false;
  get_items(reader, entry);
  if (flags & SPLIT) get_splits(reader, entry, size);
  if (reader->failed || !entry->is_staged) return true;
  pdvi_reader_expect(reader, !pdvi_kind_gathers(kind) && entry->reduction != PDV_ADASUM);
  size_t bytes = reader->failed ? 0 : staged_bytes(entry);
  const void *staged =
      pdvi_reader_expect(reader, bytes <= PDVI_STAGED_BYTES) ? pdvi_get_bytes(reader, bytes) : NULL;
  if (staged) memcpy(entry->staged, staged, bytes);
  return true;
}
