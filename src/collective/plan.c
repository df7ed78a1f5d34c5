#include "collective/plan.h"

#include <inttypes.h>
#include <string.h>

#include <pardev/combine.h>

#include "base/error.h"
#include "base/text.h"

typedef struct difference {
  enum { NONE, KIND, COUNT, DTYPE, SHAPE, PRESCALE, POSTSCALE, REDUCTION, ORDER, ROOT } in;
  int item;
} difference;

pdvi_label_text pdvi_format_label(const pdvi_label *label) {
  pdvi_label_text formatted;
  pdvi_text text = pdvi_text_in(formatted.text, sizeof formatted.text);
  if (label->name)
    pdvi_text_add(&text, "%s \"%s\"", label->op, label->name);
  else
    pdvi_text_add(&text, "%s, call %" PRIu64, label->op, label->number + 1);
  return formatted;
}

/* A vector's length is its count, which spares reading the line that holds its dims. */
static bool same_shape(const pdvi_item *a, const pdvi_item *b, bool rows_may_differ) {
  if (a->rank != b->rank || (!rows_may_differ && a->count != b->count)) return false;
  for (int axis = rows_may_differ; a->rank > 1 && axis < a->rank; axis++)
    if (a->dims[axis] != b->dims[axis]) return false;
  return true;
}

static difference compare(const pdvi_entry *a, const pdvi_entry *b) {
  if (a->kind != b->kind) return (difference){KIND, 0};
  if (a->item_count != b->item_count) return (difference){COUNT, 0};
  for (int i = 0; i < a->item_count; i++) {
    const pdvi_item *first = pdvi_entry_item(a, i);
    const pdvi_item *second = pdvi_entry_item(b, i);
    if (first->dtype != second->dtype) return (difference){DTYPE, i};
    if (!same_shape(first, second, pdvi_kind_gathers(a->kind))) return (difference){SHAPE, i};
  }
  if (a->prescale != b->prescale) return (difference){PRESCALE, 0};
  if (a->postscale != b->postscale) return (difference){POSTSCALE, 0};
  if (a->reduction != b->reduction || a->is_weighted != b->is_weighted ||
      a->mean_over_all != b->mean_over_all)
    return (difference){REDUCTION, 0};
  if (a->any_order != b->any_order) return (difference){ORDER, 0};
  return (difference){a->root != b->root ? ROOT : NONE, 0};
}

static void describe(pdvi_text *text, const pdvi_roll *roll, int rank, difference what) {
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  const pdvi_item *item = pdvi_entry_item(entry, what.item);
  pdvi_text_add(text, "replica %d has ", pdvi_roll_replica(roll, rank));
  switch (what.in) {
  case KIND: pdvi_text_add(text, "op %s", pdvi_kind_name(entry->kind)); break;
  case COUNT: pdvi_text_add(text, "%d inputs", entry->item_count); break;
  case DTYPE: pdvi_text_add(text, "dtype %s", pdv_dtype_name(item->dtype)); break;
  case SHAPE:
    pdvi_text_add(text, "shape %s", pdvi_format_shape(item->rank, item->dims).text);
    break;
  case PRESCALE: pdvi_text_add(text, "prescale %.17g", entry->prescale); break;
  case POSTSCALE: pdvi_text_add(text, "postscale %.17g", entry->postscale); break;
  case ORDER: pdvi_text_add(text, "any_order %s", entry->any_order ? "true" : "false"); break;
  case ROOT: pdvi_text_add(text, "root %d", pdvi_roll_replica(roll, entry->root)); break;
  default:
    pdvi_text_add(text, "reduction %s%s%s", entry->is_weighted ? "weighted " : "",
                  pdvi_reduction_name(entry->reduction), entry->mean_over_all ? " over all" : "");
  }
  if ((what.in == DTYPE || what.in == SHAPE) && entry->item_count > 1)
    pdvi_text_add(text, " for input %d", what.item);
}

static int count_agreeing(const pdvi_roll *roll, int rank) {
  int count = 0;
  for (int other = 0; other < roll->size; other++)
    count += compare(pdvi_roll_at(roll, rank), pdvi_roll_at(roll, other)).in == NONE;
  return count;
}

/* Of two members that differ, the one with fewer allies is blamed. */
static pdv_error *mismatch(const pdvi_roll *roll, pdvi_label label, int first, int second) {
  bool first_is_odd = count_agreeing(roll, first) < count_agreeing(roll, second);
  int odd = first_is_odd ? first : second;
  int usual = first_is_odd ? second : first;
  difference what = compare(pdvi_roll_at(roll, odd), pdvi_roll_at(roll, usual));
  char message[512];
  pdvi_text text = pdvi_text_in(message, sizeof message);
  describe(&text, roll, odd, what);
  pdvi_text_add(&text, ", but ");
  describe(&text, roll, usual, what);
  label.op = pdvi_kind_name(pdvi_roll_at(roll, usual)->kind);
  return pdvi_error_located(PDV_FAILED_PRECONDITION, pdvi_roll_replica(roll, odd), "%s: %s",
                            pdvi_format_label(&label).text, message);
}

static pdv_error *check_has_source(const pdvi_roll *roll, const pdvi_plan *plan,
                                   const pdvi_label *label) {
  if (!plan->active)
    return pdvi_error_located(PDV_INVALID_ARGUMENT, -1, "%s: every replica's weight is 0",
                              pdvi_format_label(label).text);
  const pdvi_entry *leader = plan->leader;
  if (leader->kind != PDV_BROADCAST || !pdvi_entry_is_joined(pdvi_roll_at(roll, leader->root)))
    return NULL;
  int root = pdvi_roll_replica(roll, leader->root);
  return pdvi_error_located(PDV_FAILED_PRECONDITION, root,
                            "%s: the root, replica %d, has joined and has no value",
                            pdvi_format_label(label).text, root);
}

static bool is_among_siblings(const pdvi_roll *roll, const pdvi_entry *leader) {
  const pdv_device *first = pdvi_entry_sibling(leader);
  if (!first || roll->size > PDV_MAX_OPERANDS) return false;
  for (int rank = 0; rank < roll->size; rank++) {
    const pdvi_entry *entry = pdvi_roll_at(roll, rank);
    if (pdvi_entry_is_joined(entry)) continue;
    const pdv_device *device = pdvi_entry_sibling(entry);
    if (!device || !pdvi_devices_are_siblings(first, device)) return false;
    if (pdvi_kind_reduces(entry->kind) && !device->table.combine) return false;
  }
  return true;
}

pdv_error *pdvi_plan_match(const pdvi_roll *roll, pdvi_label label, pdvi_plan *out_plan) {
  pdvi_plan plan = {.all_staged = true, .all_on_host = true};
  int leader = -1;
  for (int rank = 0; rank < roll->size; rank++) {
    const pdvi_entry *entry = pdvi_roll_at(roll, rank);
    if (pdvi_entry_is_joined(entry)) {
      if (entry->root >= pdvi_roll_at(roll, plan.busiest)->root) plan.busiest = rank;
      continue;
    }
    if (leader < 0)
      plan.leader = pdvi_roll_at(roll, leader = rank);
    else if (compare(plan.leader, entry).in != NONE)
      return mismatch(roll, label, leader, rank);
    plan.active += entry->weight != 0;
    plan.all_staged &= entry->is_staged;
    plan.all_on_host &= entry->on_host;
    plan.any_buffers |= entry->has_buffers;
    plan.any_tensors |= !entry->has_buffers;
  }
  plan.among_siblings = !plan.all_on_host && is_among_siblings(roll, plan.leader);
  *out_plan = plan;
  if (!plan.leader) return NULL;
  label.op = pdvi_kind_name(plan.leader->kind);
  return check_has_source(roll, &plan, &label);
}

pdv_error *pdvi_plan_call(const pdvi_roll *roll, pdvi_label label, pdvi_recycler *records,
                          pdvi_plan *out_plan) {
  pdv_error *error = pdvi_plan_match(roll, label, out_plan);
  if (error || !out_plan->any_buffers) return error;
  label.op = pdvi_kind_name(out_plan->leader->kind);
  return pdvi_check_buffers(roll, out_plan->leader->item_count, &label, records);
}
