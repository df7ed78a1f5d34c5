/* A plan as the registry of programs shows it: its slots, taken apart into the buffers that pass
 * through them. A chain is no step of its own here. */
#include <string.h>

#include "graph/draft.h"
#include "runtime/context.h"
#include "trace/program.h"

typedef struct lister {
  pdvi_program *program;
  int *buffer_in; /* by slot */
  int count;
} lister;

static const char *name_of(const pdvi_node *node) { return node && node->name ? node->name : ""; }

static int buffers_of(const pdvi_step *step) {
  return step->kind == PDVI_STEP_CHAIN ? 0 : step->output_count;
}

static pdvi_program *allocate(const pdvi_plan *plan, const pdvi_plan_request *request) {
  int count = pdvi_first_folded_slot(plan);
  size_t text_bytes = 0;
  for (int i = 0; i < plan->feed_count; i++)
    text_bytes += strlen(name_of(pdvi_producer(plan->graph, request->feeds[i]))) + 1;
  for (int i = 0; i < plan->bound_count; i++) text_bytes += strlen(name_of(plan->bound[i])) + 1;
  for (int at = 0; at < plan->step_count; at++) {
    const pdvi_step *step = plan->steps[at];
    count += buffers_of(step);
    text_bytes += strlen(pdvi_step_op_name(step)) + strlen(name_of(step->node)) + 2;
  }
  return pdvi_program_new(plan->kind, plan->name, count, text_bytes);
}

static void add_buffer(lister *list, pdv_planned_buffer buffer) {
  if (buffer.slot != PDVI_NONE) list->buffer_in[buffer.slot] = list->count;
  list->program->buffers[list->count++] = buffer;
}

static void add_given(lister *list, const pdvi_node *node) {
  add_buffer(list,
             (pdv_planned_buffer){.op = "input",
                                  .node = pdvi_program_keep_text(list->program, name_of(node)),
                                  .slot = list->count,
                                  .first_step = PDVI_NONE,
                                  .last_step = PDVI_NONE,
                                  .reuses = PDVI_NONE});
}

/* `chain_start` is the first step of the chain that this one is in, or else this one. */
static void add_step(lister *list, const pdvi_step *step, int chain_start) {
  pdvi_program *program = list->program;
  int at = program->view.step_count++;
  for (int i = 0; i < step->release_count; i++) {
    pdv_planned_buffer *ended = &program->buffers[list->buffer_in[step->released[i]]];
    ended->last_step = at;
    ended->is_fused = ended->first_step >= chain_start;
  }
  pdv_planned_buffer made = {
      .op = pdvi_program_keep_text(program, pdvi_step_op_name(step)),
      .node = pdvi_program_keep_text(program, name_of(step->node)),
      .first_step = at,
      .partition = step->partition,
      .reuses =
          step->donated ? list->buffer_in[step->inputs[__builtin_ctz(step->donated)]] : PDVI_NONE};
  for (int i = 0; i < step->output_count; i++) {
    made.slot = step->outputs[i];
    made.last_step = made.slot == PDVI_NONE ? at : PDVI_NONE;
    add_buffer(list, made);
    made.reuses = PDVI_NONE;
  }
}

bool pdvi_draft_register(pdvi_draft *draft, const pdvi_plan_request *request) {
  pdvi_plan *plan = draft->plan;
  pdvi_program *program = plan->program = allocate(plan, request);
  lister list = {program, pdvi_draft_indexes(draft, plan->slot_count), 0};
  if (!program || !list.buffer_in) return false;
  for (int i = 0; i < plan->feed_count; i++)
    add_given(&list, pdvi_producer(plan->graph, request->feeds[i]));
  for (int i = 0; i < plan->bound_count; i++) add_given(&list, plan->bound[i]);
  for (int at = 0; at < plan->step_count;) {
    int count = plan->steps[at]->kind == PDVI_STEP_CHAIN ? plan->steps[at++]->covered : 1;
    for (int first = program->view.step_count; count--;) add_step(&list, plan->steps[at++], first);
  }
  for (pdv_planned_buffer *at = program->buffers; at < program->buffers + list.count; at++)
    if (at->last_step == PDVI_NONE) at->last_step = program->view.step_count;
  program->view.slot_count = plan->slot_count;
  program->view.partition_count = plan->partition_count;
  pdvi_program_enter(program, draft->context->tracer);
  return true;
}
