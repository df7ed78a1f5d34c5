/* The buffer plan. A tensor is released at its last use, so its memory is the warmest in the cache
 * when the next step asks; an elementwise step may take it over at once. Its slot is used again. */
#include "graph/draft.h"

enum { DONATED_INPUTS = 8 };

typedef struct assigner {
  pdvi_draft *draft;
  int *slot_of;    /* by value */
  int *last_use;   /* by value: a step */
  int *spare;      /* by partition: the first of a list of slots */
  int *next_spare; /* by slot */
} assigner;

/* A chain's uses are those of the steps that it covers. */
static void find_last_uses(assigner *a) {
  pdvi_draft *draft = a->draft;
  const pdvi_plan *plan = draft->plan;
  for (int at = 0; at < plan->step_count; at++) {
    const pdvi_step *step = plan->steps[at];
    for (int i = 0; i < step->input_count; i++) {
      pdvi_draft_value *input = &draft->values[step->inputs[i]];
      input->is_folded |= input->is_constant && !step->is_constant;
      a->last_use[step->inputs[i]] = at;
    }
  }
}

static bool assign_lasting(assigner *a) {
  pdvi_draft *draft = a->draft;
  pdvi_plan *plan = draft->plan;
  for (int i = 0; i < draft->value_count; i++)
    if (draft->values[i].is_given) a->slot_of[i] = plan->slot_count++;
  plan->bound_count = plan->slot_count - plan->feed_count;
  plan->bound = pdvi_arena_take(&plan->arena, plan->bound_count, sizeof *plan->bound);
  if (!plan->bound) return false;
  for (int i = 0; i < draft->value_count; i++) {
    pdvi_draft_value *value = &draft->values[i];
    if (value->bound) plan->bound[a->slot_of[i] - plan->feed_count] = value->bound;
    value->is_folded |= value->is_constant && value->is_pinned;
    if (value->is_folded) a->slot_of[i] = plan->slot_count++;
  }
  plan->folded_count = plan->slot_count - pdvi_first_folded_slot(plan);
  for (int i = 0; i < draft->value_count; i++)
    if (draft->values[i].is_pinned && a->slot_of[i] == PDVI_NONE)
      a->slot_of[i] = plan->slot_count++;
  return true;
}

static bool ends_by(const assigner *a, int value, int at) {
  if (a->draft->plan->flags & PDVI_PLAN_PIECEMEAL) return false;
  const pdvi_draft_value *known = &a->draft->values[value];
  return !known->is_given && !known->is_folded && !known->is_pinned &&
         a->last_use[value] != PDVI_NONE && a->last_use[value] <= at;
}

static void note_donations(const assigner *a, pdvi_step *step, int until) {
  if (!step->op || !(step->op->def.flags & PDV_OP_ELEMENTWISE)) return;
  for (int i = 0; i < step->input_count && i < DONATED_INPUTS; i++)
    if (ends_by(a, step->inputs[i], until)) step->donated |= (uint8_t)(1U << i);
}

static bool release_inputs(assigner *a, pdvi_step *step, int at) {
  step->released = pdvi_arena_take(&a->draft->plan->arena, step->input_count, sizeof(int));
  if (!step->released) return false;
  for (int i = 0; i < step->input_count; i++) {
    int value = step->inputs[i];
    if (!ends_by(a, value, at)) continue;
    int slot = step->released[step->release_count++] = a->slot_of[value];
    a->next_spare[slot] = a->spare[step->partition];
    a->spare[step->partition] = slot;
    a->last_use[value] = PDVI_NONE; /* in case it is given twice */
  }
  return true;
}

static void assign_outputs(assigner *a, const pdvi_step *step) {
  int *spare = &a->spare[step->partition];
  for (int i = 0; i < step->output_count; i++) {
    int value = step->outputs[i];
    if (a->slot_of[value] != PDVI_NONE || a->last_use[value] == PDVI_NONE) continue;
    a->slot_of[value] = *spare == PDVI_NONE ? a->draft->plan->slot_count++ : *spare;
    if (*spare != PDVI_NONE) *spare = a->next_spare[*spare];
  }
}

static void to_slots(const assigner *a, int *values, int count) {
  for (int i = 0; i < count; i++) values[i] = a->slot_of[values[i]];
}

bool pdvi_draft_assign_slots(pdvi_draft *draft) {
  pdvi_plan *plan = draft->plan;
  assigner a = {draft, pdvi_draft_indexes(draft, draft->value_count),
                pdvi_draft_indexes(draft, draft->value_count),
                pdvi_draft_indexes(draft, plan->partition_count),
                pdvi_draft_indexes(draft, draft->value_count)};
  if (!a.slot_of || !a.last_use || !a.spare || !a.next_spare) return false;
  find_last_uses(&a);
  if (!assign_lasting(&a)) return false;
  for (int at = 0; at < plan->step_count; at++) {
    pdvi_step *step = plan->steps[at];
    bool is_chain = step->kind == PDVI_STEP_CHAIN;
    note_donations(&a, step, is_chain ? at + step->covered : at);
    if (is_chain) continue;
    if (!release_inputs(&a, step, at)) return false;
    assign_outputs(&a, step);
  }
  for (int at = 0; at < plan->step_count; at++) {
    to_slots(&a, plan->steps[at]->inputs, plan->steps[at]->input_count);
    to_slots(&a, plan->steps[at]->outputs, plan->steps[at]->output_count);
  }
  to_slots(&a, plan->fetches, plan->fetch_count);
  return true;
}
