#include "graph/plan.h"

#include <string.h>

#include "base/error.h"
#include "graph/draft.h"
#include "graph/folded.h"
#include "trace/program.h"

int pdvi_draft_add_value(pdvi_draft *draft, pdvi_draft_value value) {
  pdvi_draft_value *values =
      pdvi_grow(draft->values, &draft->value_capacity, draft->value_count + 1, sizeof *values);
  if (!values) return PDVI_NONE;
  draft->values = values;
  values[draft->value_count] = value;
  return draft->value_count++;
}

pdvi_step *pdvi_draft_new_step(pdvi_draft *draft, pdvi_step step) {
  pdvi_plan *plan = draft->plan;
  int width = step.input_count + step.output_count;
  pdvi_step *made = pdvi_arena_take(&plan->arena, 1, sizeof step + (size_t)width * sizeof(int));
  if (!made) return NULL;
  *made = step;
  made->position = PDVI_NONE;
  made->inputs = (int *)(made + 1);
  made->outputs = made->inputs + step.input_count;
  if (width > plan->widest) plan->widest = width;
  return made;
}

int *pdvi_draft_indexes(pdvi_draft *draft, int count) {
  int *indexes = pdvi_arena_take(&draft->scratch, count, sizeof *indexes);
  for (int i = 0; indexes && i < count; i++) indexes[i] = PDVI_NONE;
  return indexes;
}

bool pdvi_step_list_add(pdvi_step_list *list, pdvi_step *step) {
  pdvi_step **steps =
      step ? pdvi_grow(list->steps, &list->capacity, list->count + 1, sizeof *steps) : NULL;
  if (!steps) return false;
  list->steps = steps;
  steps[list->count++] = step;
  return true;
}

bool pdvi_draft_commit(pdvi_draft *draft, pdvi_step_list *list, bool is_whole) {
  pdvi_free(is_whole ? draft->plan->steps : list->steps);
  if (!is_whole) return false;
  draft->plan->steps = list->steps;
  draft->plan->step_count = list->count;
  return true;
}

/* A variable's identity matters, so one is never made only once. */
static bool is_constant(const pdvi_draft *draft, const pdvi_step *step) {
  if (pdvi_op_is_stateful(step->op) || step->op->role == PDVI_MAKES_VARIABLE) return false;
  for (int i = 0; i < step->input_count; i++)
    if (!draft->values[step->inputs[i]].is_constant) return false;
  return true;
}

/* Constants are folded by running them, once for each device and replica. Nothing else would give
 * that device's bits, or that replica's share or random numbers. */
static void mark_constants(pdvi_draft *draft) {
  const pdvi_plan *plan = draft->plan;
  for (int at = 0; at < plan->step_count; at++) {
    pdvi_step *step = plan->steps[at];
    step->is_constant = is_constant(draft, step);
    for (int i = 0; step->is_constant && i < step->output_count; i++)
      draft->values[step->outputs[i]].is_constant = true;
  }
}

static bool optimise(pdvi_draft *draft) {
  unsigned flags = draft->plan->flags;
  if (flags & PDVI_PLAN_VERBATIM) return true;
  mark_constants(draft);
  return (!(flags & PDVI_PLAN_LOCKSTEP) || pdvi_draft_bucket(draft)) && pdvi_draft_fuse(draft);
}

pdv_error *pdvi_plan_create(pdv_context *context, const pdvi_plan_request *request,
                            pdvi_plan **out_plan) {
  pdvi_plan *plan = pdvi_allocate(sizeof *plan);
  if (!plan) return pdvi_out_of_memory();
  *plan = (pdvi_plan){.graph = pdvi_graph_retain(request->graph),
                      .kind = request->kind,
                      .flags = request->flags,
                      .feed_count = request->feed_count,
                      .fetch_count = request->fetch_count};
  plan->name = pdvi_arena_copy_text(&plan->arena, request->name);
  pdvi_draft draft = {.context = context, .plan = plan};
  pdv_error *error = plan->name ? pdvi_draft_prune(&draft, request) : pdvi_out_of_memory();
  if (!error &&
      !(optimise(&draft) && pdvi_draft_partition(&draft) && pdvi_draft_assign_slots(&draft) &&
        pdvi_folded_create(plan) && pdvi_draft_register(&draft, request)))
    error = pdvi_out_of_memory();
  pdvi_arena_free(&draft.scratch);
  pdvi_free(draft.values);
  if (error) pdvi_plan_destroy(plan);
  *out_plan = error ? NULL : plan;
  return error;
}

void pdvi_plan_destroy(pdvi_plan *plan) {
  if (!plan) return;
  pdvi_program_retire(plan->program);
  pdvi_folded_destroy(plan);
  pdvi_free(plan->steps);
  pdvi_arena_free(&plan->arena);
  pdvi_graph_release(plan->graph);
  pdvi_free(plan);
}

const char *pdvi_step_op_name(const pdvi_step *step) {
  return step->op ? step->op->def.name : step->kind == PDVI_STEP_SEND ? "send" : "recv";
}
