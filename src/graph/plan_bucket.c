/* Merges a run of allreduces into one `grouped`, which gives each the bits of a call of its own,
 * and starts each allreduce as soon as its inputs are made. */
#include <string.h>

#include "graph/draft.h"
#include "runtime/attrs.h"
#include "runtime/context.h"

/* Sizes are not known here. This many spread a meeting's cost, and a model's first buckets are
 * still reduced while their gradients are in the cache. */
enum { BUCKET_TENSORS = 32 };

typedef struct bucketer {
  pdvi_draft *draft;
  const pdvi_op *allreduce;
  const pdvi_op *grouped;
  pdvi_step *members[BUCKET_TENSORS];
  int member_count;
  int bucket;              /* counts them */
  int *waits_for;          /* by value: the bucket whose result it depends on */
  pdvi_step_list deferred; /* pure steps that depend on the open bucket */
  pdvi_step_list list;
} bucketer;

static bool depends_on_bucket(const bucketer *b, const pdvi_step *step) {
  for (int i = 0; i < step->input_count; i++)
    if (b->waits_for[step->inputs[i]] == b->bucket) return true;
  return false;
}

static void note_dependent(bucketer *b, const pdvi_step *step) {
  for (int i = 0; i < step->output_count; i++) b->waits_for[step->outputs[i]] = b->bucket;
}

static bool can_join(const bucketer *b, const pdvi_step *step) {
  const pdvi_step *first = b->members[0];
  return b->member_count < BUCKET_TENSORS && step->device == first->device &&
         step->input_count == first->input_count &&
         (step->input_count == 1 || step->inputs[1] == first->inputs[1]) &&
         step->attr_count == first->attr_count &&
         pdvi_attrs_equal(step->attrs, first->attrs, step->attr_count) &&
         !depends_on_bucket(b, step);
}

static pdvi_step *merge(bucketer *b) {
  const pdvi_step *first = b->members[0];
  int count = b->member_count;
  pdv_attr *attrs = pdvi_arena_take(&b->draft->plan->arena, first->attr_count + 1, sizeof *attrs);
  pdvi_step *merged =
      pdvi_draft_new_step(b->draft, (pdvi_step){.op = b->grouped,
                                                .device = first->device,
                                                .attrs = attrs,
                                                .attr_count = first->attr_count + 1,
                                                .input_count = count + first->input_count - 1,
                                                .output_count = count});
  if (!attrs || !merged) return NULL;
  attrs[0] = (pdv_attr){"collective", PDV_ATTR_TEXT, .text = "allreduce"};
  memcpy(attrs + 1, first->attrs, (size_t)first->attr_count * sizeof *attrs);
  for (int i = 0; i < count; i++) {
    merged->inputs[i] = b->members[i]->inputs[0];
    merged->outputs[i] = b->members[i]->outputs[0];
  }
  if (first->input_count > 1) merged->inputs[count] = first->inputs[1];
  return merged;
}

static bool close_bucket(bucketer *b) {
  if (!b->member_count) return true;
  bool is_whole = pdvi_step_list_add(&b->list, b->member_count > 1 ? merge(b) : b->members[0]);
  for (int i = 0; is_whole && i < b->deferred.count; i++)
    is_whole = pdvi_step_list_add(&b->list, b->deferred.steps[i]);
  b->member_count = b->deferred.count = 0;
  b->bucket++;
  return is_whole;
}

/* NCCL's order of combining may depend on what else is in the call. */
static bool is_mergeable(const bucketer *b, const pdvi_step *step) {
  return step->op == b->allreduce && !pdvi_attrs_find(step->attrs, step->attr_count, "any_order");
}

static bool take(bucketer *b, pdvi_step *step) {
  if (!pdvi_op_is_stateful(step->op)) {
    if (!depends_on_bucket(b, step)) return pdvi_step_list_add(&b->list, step);
    note_dependent(b, step);
    return pdvi_step_list_add(&b->deferred, step);
  }
  if (!is_mergeable(b, step)) return close_bucket(b) && pdvi_step_list_add(&b->list, step);
  if (b->member_count && !can_join(b, step) && !close_bucket(b)) return false;
  b->members[b->member_count++] = step;
  note_dependent(b, step);
  return true;
}

/* Each allreduce goes right behind the last step that it must follow: a maker of one of its inputs,
 * or the stateful step before it. A *place* is the number of steps that were ahead of it. */
static bool hoist(const bucketer *b) {
  pdvi_draft *draft = b->draft;
  const pdvi_plan *plan = draft->plan;
  int *made_by = pdvi_draft_indexes(draft, draft->value_count); /* a place */
  int *first = pdvi_draft_indexes(draft, plan->step_count + 1); /* by place, a list of steps */
  int *last = pdvi_draft_indexes(draft, plan->step_count + 1);
  int *next = pdvi_draft_indexes(draft, plan->step_count);
  if (!made_by || !first || !last || !next) return false;
  for (int at = 0, stateful = 0; at < plan->step_count; at++) {
    const pdvi_step *step = plan->steps[at];
    int place = step->op == b->allreduce || step->op == b->grouped ? stateful : at + 1;
    for (int i = 0; i < step->input_count; i++)
      if (made_by[step->inputs[i]] > place) place = made_by[step->inputs[i]];
    for (int i = 0; i < step->output_count; i++) made_by[step->outputs[i]] = place;
    if (pdvi_op_is_stateful(step->op)) stateful = place;
    *(last[place] == PDVI_NONE ? &first[place] : &next[last[place]]) = at;
    last[place] = at;
  }
  pdvi_step_list list = {0};
  bool is_whole = true;
  for (int place = 0; place <= plan->step_count; place++)
    for (int at = first[place]; is_whole && at != PDVI_NONE; at = next[at])
      is_whole = pdvi_step_list_add(&list, plan->steps[at]);
  return pdvi_draft_commit(draft, &list, is_whole);
}

bool pdvi_draft_bucket(pdvi_draft *draft) {
  const pdvi_plan *plan = draft->plan;
  /* Whoever gives control inputs has chosen the order. */
  for (int at = 0; at < plan->step_count; at++)
    if (plan->steps[at]->control_count) return true;
  bucketer b = {.draft = draft,
                .allreduce = pdvi_registry_find(&draft->context->registry, "allreduce"),
                .grouped = pdvi_registry_find(&draft->context->registry, "grouped"),
                .waits_for = pdvi_draft_indexes(draft, draft->value_count)};
  bool is_whole = b.waits_for;
  for (int at = 0; is_whole && at < plan->step_count; at++) is_whole = take(&b, plan->steps[at]);
  is_whole = is_whole && close_bucket(&b);
  pdvi_free(b.deferred.steps);
  return pdvi_draft_commit(draft, &b.list, is_whole) && hoist(&b);
}
