/* The first pass: a step for each node that the fetches and targets need, in the graph's order. */
#include "base/error.h"
#include "graph/draft.h"

typedef enum node_state { UNNEEDED, NEEDED, ON_THE_PATH, DONE } node_state;

typedef struct pruner {
  pdvi_draft *draft;
  const pdvi_graph *graph;
  int *drafted;      /* by the graph's value: the draft's */
  int *replacement;  /* by the graph's value; NULL without rewires */
  uint8_t *states;   /* by node */
  pdvi_step **steps; /* by node */
  struct visit {
    int node;
    int next; /* among its inputs, and then its controls */
  } * path;
  pdvi_step_list list;
} pruner;

static int source_of(const pruner *p, int value) {
  return p->replacement && p->replacement[value] != PDVI_NONE ? p->replacement[value] : value;
}

static bool is_fed(const pruner *p, int value) {
  return p->drafted[value] != PDVI_NONE && p->drafted[value] < p->draft->plan->feed_count;
}

static int node_giving(const pruner *p, int value) {
  value = source_of(p, value);
  return is_fed(p, value) ? PDVI_NONE : p->graph->values[value].node;
}

/* A placeholder that has been fed has nothing left to run. */
static int unless_fed(const pruner *p, int index) {
  const pdvi_node *node = p->graph->nodes[index];
  return !node->op && is_fed(p, node->first_output) ? PDVI_NONE : index;
}

static int dependency(const pruner *p, const pdvi_node *node, int index) {
  return index < node->input_count ? node_giving(p, node->inputs[index])
                                   : unless_fed(p, node->controls[index - node->input_count]);
}

static void need(pruner *p, int node, int *waiting) {
  if (node == PDVI_NONE || p->states[node] != UNNEEDED) return;
  p->states[node] = NEEDED;
  p->path[(*waiting)++].node = node;
}

static void mark_needed(pruner *p, const pdvi_plan_request *request) {
  int waiting = 0;
  for (int i = 0; i < request->fetch_count; i++)
    need(p, node_giving(p, request->fetches[i]), &waiting);
  for (int i = 0; i < request->target_count; i++)
    need(p, unless_fed(p, request->targets[i]), &waiting);
  while (waiting) {
    const pdvi_node *node = p->graph->nodes[p->path[--waiting].node];
    for (int i = 0; i < node->input_count + node->control_count; i++)
      need(p, dependency(p, node, i), &waiting);
  }
}

static int draft_value(pruner *p, int value, bool is_given, const pdvi_node *bound) {
  const pdvi_value *known = &p->graph->values[value];
  pdvi_draft_value made = {.dtype = known->dtype,
                           .is_variable = known->is_variable,
                           .is_given = is_given,
                           .bound = bound};
  int index = pdvi_draft_add_value(p->draft, made);
  if (p->drafted[value] == PDVI_NONE) p->drafted[value] = index;
  return index;
}

static pdv_error *add_source(pruner *p, const pdvi_node *node) {
  if (!node->tensor)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "the placeholder \"%.200s\" is needed, but not fed",
                         node->name ? node->name : "");
  return draft_value(p, node->first_output, true, node) == PDVI_NONE ? pdvi_out_of_memory() : NULL;
}

static bool add_controls(pruner *p, pdvi_step *step) {
  const pdvi_node *node = step->node;
  if (!node->control_count) return true;
  step->controls =
      pdvi_arena_take(&p->draft->plan->arena, node->control_count, sizeof *step->controls);
  for (int i = 0; step->controls && i < node->control_count; i++) {
    pdvi_step *control = p->steps[node->controls[i]];
    if (!control) continue; /* a source */
    control->is_control = true;
    step->controls[step->control_count++] = control;
  }
  return step->controls;
}

static pdv_error *add_step(pruner *p, int index) {
  const pdvi_node *node = p->graph->nodes[index];
  if (!node->op) return add_source(p, node);
  pdvi_step *step = pdvi_draft_new_step(p->draft, (pdvi_step){.op = node->op,
                                                              .node = node,
                                                              .device = node->device,
                                                              .attrs = node->attrs,
                                                              .attr_count = node->attr_count,
                                                              .input_count = node->input_count,
                                                              .output_count = node->output_count});
  if (!pdvi_step_list_add(&p->list, step) || !add_controls(p, step)) return pdvi_out_of_memory();
  p->steps[index] = step;
  p->draft->plan->has_devices |= node->device != NULL;
  for (int i = 0; i < node->input_count; i++)
    step->inputs[i] = p->drafted[source_of(p, node->inputs[i])];
  for (int i = 0; i < node->output_count; i++)
    if ((step->outputs[i] = draft_value(p, node->first_output + i, false, NULL)) == PDVI_NONE)
      return pdvi_out_of_memory();
  return NULL;
}

/* Only a rewire can make a node depend on a later one. */
static pdv_error *add_with_ancestors(pruner *p, int last) {
  int depth = 0;
  p->path[depth++] = (struct visit){last, 0};
  p->states[last] = ON_THE_PATH;
  while (depth) {
    struct visit *at = &p->path[depth - 1];
    const pdvi_node *node = p->graph->nodes[at->node];
    if (at->next == node->input_count + node->control_count) {
      pdv_error *error = add_step(p, at->node);
      if (error) return error;
      p->states[at->node] = DONE;
      depth--;
      continue;
    }
    int earlier = dependency(p, node, at->next++);
    if (earlier == PDVI_NONE || p->states[earlier] == DONE) continue;
    if (p->states[earlier] == ON_THE_PATH)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "the rewiring makes a cycle through \"%.200s\"",
                           node->name ? node->name : "");
    p->states[earlier] = ON_THE_PATH;
    p->path[depth++] = (struct visit){earlier, 0};
  }
  return NULL;
}

static bool prepare(pruner *p, const pdvi_plan_request *request) {
  pdvi_draft *draft = p->draft;
  const pdvi_graph *graph = p->graph;
  p->drafted = pdvi_draft_indexes(draft, graph->value_count);
  p->states = pdvi_arena_take(&draft->scratch, graph->node_count, sizeof *p->states);
  p->steps = pdvi_arena_take(&draft->scratch, graph->node_count, sizeof *p->steps);
  p->path = pdvi_arena_take(&draft->scratch, graph->node_count, sizeof *p->path);
  draft->plan->fetches = pdvi_arena_take(&draft->plan->arena, request->fetch_count, sizeof(int));
  if (!p->drafted || !p->states || !p->steps || !p->path || !draft->plan->fetches) return false;
  if (request->rewire_count && !(p->replacement = pdvi_draft_indexes(draft, graph->value_count)))
    return false;
  for (int i = 0; i < request->rewire_count; i++)
    p->replacement[request->rewires[i].value] = request->rewires[i].replacement;
  for (int i = 0; i < request->feed_count; i++)
    if (draft_value(p, request->feeds[i], true, NULL) == PDVI_NONE) return false;
  return true;
}

pdv_error *pdvi_draft_prune(pdvi_draft *draft, const pdvi_plan_request *request) {
  pruner p = {.draft = draft, .graph = request->graph};
  if (!prepare(&p, request)) return pdvi_out_of_memory();
  mark_needed(&p, request);
  pdv_error *error = NULL;
  for (int node = 0; !error && node < p.graph->node_count; node++)
    if (p.states[node] == NEEDED) error = add_with_ancestors(&p, node);
  for (int i = 0; !error && i < request->fetch_count; i++) {
    draft->plan->fetches[i] = p.drafted[source_of(&p, request->fetches[i])];
    draft->values[draft->plan->fetches[i]].is_pinned = true;
  }
  pdvi_draft_commit(draft, &p.list, !error);
  return error;
}
