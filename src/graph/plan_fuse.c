/* Finds chains of elementwise steps in which each result has one use, and puts a `chain` step ahead
 * of each. Whether it can take their place depends on shapes and on the device, so they stay. */
#include "graph/draft.h"
#include "ops/chain.h"
#include "runtime/context.h"

typedef struct link {
  int formula;  /* PDVI_NONE for a step that cannot be in a chain */
  int previous; /* the step whose result it takes */
  int length;   /* of the chain that ends with it */
  int epoch;    /* how many stateful steps come before it */
  bool is_continued;
} link;

enum { SEVERAL = -2 };

typedef struct fuser {
  pdvi_draft *draft;
  link *links;  /* by step */
  int *made_by; /* by value: a step */
  int *used_by; /* the same, or SEVERAL */
} fuser;

static int formula_of(const pdvi_draft *draft, const pdvi_step *step) {
  if (step->control_count || step->is_control) return PDVI_NONE; /* a chain would move it */
  if (step->is_constant || !(step->op->def.flags & PDV_OP_ELEMENTWISE) || !step->output_count)
    return PDVI_NONE;
  return pdvi_chain_formula(step->op->def.name, draft->values[step->outputs[0]].dtype);
}

static void find_uses(fuser *f) {
  const pdvi_plan *plan = f->draft->plan;
  for (int at = 0; at < plan->step_count; at++) {
    const pdvi_step *step = plan->steps[at];
    for (int i = 0; i < step->input_count; i++) {
      int *user = &f->used_by[step->inputs[i]];
      *user = *user == PDVI_NONE || *user == at ? at : SEVERAL;
    }
    for (int i = 0; i < step->output_count; i++) f->made_by[step->outputs[i]] = at;
  }
}

/* The earlier step is put off until the later one, which must not take it past a write. */
static bool can_continue(const fuser *f, int value, int at) {
  int maker = f->made_by[value];
  if (maker == PDVI_NONE || f->used_by[value] != at || f->draft->values[value].is_pinned)
    return false;
  const link *earlier = &f->links[maker];
  pdvi_step *const *steps = f->draft->plan->steps;
  return earlier->formula != PDVI_NONE && earlier->length < PDVI_CHAIN_LINKS &&
         earlier->epoch == f->links[at].epoch && steps[maker]->device == steps[at]->device;
}

static void find_links(fuser *f) {
  const pdvi_plan *plan = f->draft->plan;
  for (int at = 0, epoch = 0; at < plan->step_count; at++) {
    const pdvi_step *step = plan->steps[at];
    link *own = &f->links[at];
    epoch += pdvi_op_is_stateful(step->op);
    *own = (link){formula_of(f->draft, step), PDVI_NONE, 1, epoch, false};
    for (int i = 0; own->formula != PDVI_NONE && own->length == 1 && i < step->input_count; i++) {
      if (!can_continue(f, step->inputs[i], at)) continue;
      own->previous = f->made_by[step->inputs[i]];
      own->length = f->links[own->previous].length + 1;
      f->links[own->previous].is_continued = true;
    }
  }
}

/* Says where the link's operands come from, and adds the one that is new to the chain's inputs. */
static pdvi_chain_side add_operand(pdvi_step *chain, const pdvi_step *step, int so_far) {
  if (step->input_count == 1 || step->inputs[0] == step->inputs[1]) return PDVI_CHAIN_ALONE;
  bool is_left = step->inputs[0] == so_far;
  chain->inputs[chain->input_count++] = step->inputs[is_left];
  return is_left ? PDVI_CHAIN_LEFT : PDVI_CHAIN_RIGHT;
}

static bool add_chain(fuser *f, int last, pdvi_step_list *list) {
  pdvi_plan *plan = f->draft->plan;
  int length = f->links[last].length;
  int members[PDVI_CHAIN_LINKS] = {0};
  for (int i = length, at = last; i--; at = f->links[at].previous) members[i] = at;
  pdv_attr *attrs = pdvi_arena_take(&plan->arena, 2, sizeof *attrs);
  pdvi_step *chain = pdvi_draft_new_step(
      f->draft, (pdvi_step){.kind = PDVI_STEP_CHAIN,
                            .op = pdvi_registry_find(&f->draft->context->registry, "chain"),
                            .device = plan->steps[last]->device,
                            .attrs = attrs,
                            .attr_count = 2,
                            .input_count = length + 1,
                            .output_count = 1,
                            .covered = length});
  if (!attrs || !pdvi_step_list_add(list, chain)) return false;
  attrs[0] = (pdv_attr){"formulas", PDV_ATTR_INTS, .count = length};
  attrs[1] = (pdv_attr){"sides", PDV_ATTR_INTS, .count = length};
  int so_far = chain->inputs[0] = plan->steps[members[0]]->inputs[0];
  chain->input_count = 1;
  for (int i = 0; i < length; i++) {
    pdvi_step *step = plan->steps[members[i]];
    attrs[0].ints[i] = f->links[members[i]].formula;
    attrs[1].ints[i] = add_operand(chain, step, so_far);
    so_far = step->outputs[0];
    if (!pdvi_step_list_add(list, step)) return false;
  }
  chain->outputs[0] = so_far;
  return true;
}

bool pdvi_draft_fuse(pdvi_draft *draft) {
  const pdvi_plan *plan = draft->plan;
  fuser f = {draft, pdvi_arena_take(&draft->scratch, plan->step_count, sizeof *f.links),
             pdvi_draft_indexes(draft, draft->value_count),
             pdvi_draft_indexes(draft, draft->value_count)};
  if (!f.links || !f.made_by || !f.used_by) return false;
  find_uses(&f);
  find_links(&f);
  pdvi_step_list list = {0};
  bool is_whole = true;
  for (int at = 0; is_whole && at < plan->step_count; at++) {
    if (f.links[at].is_continued) continue;
    is_whole = f.links[at].length > 1 ? add_chain(&f, at, &list)
                                      : pdvi_step_list_add(&list, plan->steps[at]);
  }
  return pdvi_draft_commit(draft, &list, is_whole);
}
