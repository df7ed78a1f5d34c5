/* Checking that the members of a group have made the same call. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "collective/entry.h"

typedef enum difference { NONE, KIND, DTYPE, SHAPE, REDUCTION } difference;

const char *pdvi_kind_name(pdvi_kind kind) {
  static const char *const names[] = {[PDVI_ALLREDUCE] = "allreduce"};
  return names[kind];
}

const char *pdvi_reduction_name(pdv_reduction reduction) {
  static const char *const names[] = {[PDV_SUM] = "sum", [PDV_MEAN] = "mean"};
  return (unsigned)reduction < PDVI_COUNT_OF(names) ? names[reduction] : NULL;
}

static bool same_shape(const pdvi_item *a, const pdvi_item *b) {
  return a->rank == b->rank && a->count == b->count &&
         (a->rank < 2 || memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0);
}

static difference compare(const pdvi_entry *a, const pdvi_entry *b) {
  if (a->kind != b->kind) return KIND;
  if (a->item.dtype != b->item.dtype) return DTYPE;
  if (!same_shape(&a->item, &b->item)) return SHAPE;
  return a->reduction != b->reduction || a->is_weighted != b->is_weighted ? REDUCTION : NONE;
}

static void describe(pdvi_text *text, const pdvi_entry *entry, difference what) {
  const pdvi_item *item = &entry->item;
  switch (what) {
  case KIND: pdvi_text_add(text, "op %s", pdvi_kind_name(entry->kind)); break;
  case DTYPE: pdvi_text_add(text, "dtype %s", pdv_dtype_name(item->dtype)); break;
  case SHAPE:
    pdvi_text_add(text, "shape %s", pdvi_format_shape(item->rank, item->dims).text);
    break;
  default:
    pdvi_text_add(text, "reduction %s%s", entry->is_weighted ? "weighted " : "",
                  pdvi_reduction_name(entry->reduction));
  }
}

static int count_agreeing(const pdvi_roll *roll, int rank) {
  int count = 0;
  for (int other = 0; other < roll->size; other++)
    count += compare(pdvi_roll_at(roll, rank), pdvi_roll_at(roll, other)) == NONE;
  return count;
}

/* Of two members that differ, the one with fewer allies is blamed. */
static pdv_error *mismatch(const pdvi_roll *roll, uint64_t number, int first, int second) {
  bool first_is_odd = count_agreeing(roll, first) < count_agreeing(roll, second);
  int odd = first_is_odd ? first : second;
  int usual = first_is_odd ? second : first;
  difference what = compare(pdvi_roll_at(roll, odd), pdvi_roll_at(roll, usual));
  char message[512];
  pdvi_text text = pdvi_text_in(message, sizeof message);
  pdvi_text_add(&text, "replica %d has ", odd);
  describe(&text, pdvi_roll_at(roll, odd), what);
  pdvi_text_add(&text, ", but replica %d has ", usual);
  describe(&text, pdvi_roll_at(roll, usual), what);
  return pdvi_error_located(PDV_FAILED_PRECONDITION, odd, "%s, call %" PRIu64 ": %s",
                            pdvi_kind_name(pdvi_roll_at(roll, usual)->kind), number + 1, message);
}

pdv_error *pdvi_plan_call(const pdvi_roll *roll, uint64_t number, pdvi_plan *out_plan) {
  pdvi_plan plan = {.leader = pdvi_roll_at(roll, 0), .all_staged = true, .all_on_host = true};
  for (int rank = 0; rank < roll->size; rank++) {
    const pdvi_entry *entry = pdvi_roll_at(roll, rank);
    if (rank && compare(plan.leader, entry) != NONE) return mismatch(roll, number, 0, rank);
    plan.active += !entry->is_weighted || entry->weight != 0;
    plan.all_staged &= entry->is_staged;
    plan.all_on_host &= entry->on_host;
  }
  *out_plan = plan;
  if (plan.active) return NULL;
  return pdvi_error_located(PDV_INVALID_ARGUMENT, -1,
                            "allreduce, call %" PRIu64 ": every replica's weight is 0", number + 1);
}
