/* Gives each device's steps a partition, and joins partitions by edges: a send right after the step
 * that makes a value, and a recv before its first use elsewhere. Each partition keeps the plan's
 * one order and a send never waits, so they cannot deadlock. */
#include "graph/draft.h"

typedef struct edge {
  struct edge *next; /* from the same step */
  pdvi_step *send;
  int value; /* PDVI_NONE if it only orders */
  int to;    /* a partition */
  int copy;  /* the value there */
} edge;

typedef struct partitioner {
  pdvi_draft *draft;
  int *made_by;        /* by value: a step */
  edge **edges;        /* by the step that they leave */
  int last_stateful;   /* a step */
  int *last_reader;    /* by partition: the last step since then that takes a variable */
  pdvi_step_list list; /* without the sends */
} partitioner;

static int partition_on(pdvi_plan *plan, pdv_device *device) {
  int index = 0;
  while (index < plan->partition_count && plan->partitions[index].device != device) index++;
  if (index == plan->partition_count) plan->partitions[plan->partition_count++].device = device;
  return index;
}

/* The run's own device comes first, as it may be one that only the caller's thread can use. */
static bool find_partitions(pdvi_draft *draft) {
  pdvi_plan *plan = draft->plan;
  bool is_split = plan->flags & PDVI_PLAN_PARTITIONED && plan->has_devices;
  pdvi_partition *found =
      pdvi_arena_take(&draft->scratch, is_split ? plan->step_count : 1, sizeof *found);
  if (!found) return false;
  plan->partitions = found;
  plan->partition_count = !is_split;
  for (int at = 0; is_split && at < plan->step_count; at++)
    if (!plan->steps[at]->device) plan->partition_count = 1;
  for (int at = 0; is_split && at < plan->step_count; at++)
    plan->steps[at]->partition = partition_on(plan, plan->steps[at]->device);
  plan->partitions = pdvi_arena_copy(&plan->arena, found, plan->partition_count, sizeof *found);
  return plan->partitions;
}

static pdvi_step *new_end(pdvi_draft *draft, pdvi_step end, int value) {
  end.device = draft->plan->partitions[end.partition].device;
  end.edge = draft->plan->edge_count;
  *(end.kind == PDVI_STEP_SEND ? &end.input_count : &end.output_count) = value != PDVI_NONE;
  pdvi_step *step = pdvi_draft_new_step(draft, end);
  if (step && value != PDVI_NONE) step->inputs[0] = value; /* or, with no input, its output */
  return step;
}

/* Finds or makes the edge from step `from`, and then its recv is next in the list. */
static edge *connect(partitioner *p, int from, int value, int to) {
  for (edge *known = p->edges[from]; known; known = known->next)
    if (known->to == to && (known->value == value || value == PDVI_NONE)) return known;
  pdvi_draft *draft = p->draft;
  edge *made = pdvi_arena_take(&draft->scratch, 1, sizeof *made);
  int copy =
      value == PDVI_NONE
          ? PDVI_NONE
          : pdvi_draft_add_value(draft, (pdvi_draft_value){.dtype = draft->values[value].dtype});
  if (!made || (copy == PDVI_NONE && value != PDVI_NONE)) return NULL;
  int source = draft->plan->steps[from]->partition;
  pdvi_step *send = new_end(draft, (pdvi_step){PDVI_STEP_SEND, .partition = source}, value);
  pdvi_step *recv = new_end(draft, (pdvi_step){PDVI_STEP_RECV, .partition = to}, copy);
  if (!send || !pdvi_step_list_add(&p->list, recv)) return NULL;
  draft->plan->edge_count++;
  *made = (edge){p->edges[from], send, value, to, copy};
  return p->edges[from] = made;
}

static bool order_after(partitioner *p, int earlier, const pdvi_step *step) {
  return earlier == PDVI_NONE || p->draft->plan->steps[earlier]->partition == step->partition ||
         connect(p, earlier, PDVI_NONE, step->partition);
}

static bool bring_input(partitioner *p, pdvi_step *step, int index) {
  int value = step->inputs[index];
  int maker = p->made_by[value];
  if (maker == PDVI_NONE || p->draft->plan->steps[maker]->partition == step->partition) return true;
  /* A copy of a variable is no variable, and a part may itself have parts. */
  if (p->draft->values[value].is_variable ||
      p->draft->plan->steps[maker]->op->role == PDVI_UNPACKS) {
    p->draft->values[value].is_pinned = true;
    return order_after(p, maker, step);
  }
  const edge *way = connect(p, maker, value, step->partition);
  if (!way) return false;
  step->inputs[index] = way->copy;
  step->is_constant = false;
  return true;
}

static bool keep_order(partitioner *p, int at, bool takes_variable) {
  const pdvi_plan *plan = p->draft->plan;
  const pdvi_step *step = plan->steps[at];
  bool is_stateful = pdvi_op_is_stateful(step->op);
  if (!is_stateful && !takes_variable) return true;
  bool is_whole = order_after(p, p->last_stateful, step);
  for (int i = 0; is_whole && is_stateful && i < plan->partition_count; i++) {
    is_whole = order_after(p, p->last_reader[i], step);
    p->last_reader[i] = PDVI_NONE;
  }
  *(is_stateful ? &p->last_stateful : &p->last_reader[step->partition]) = at;
  return is_whole;
}

/* A chain has the inputs of the steps that it covers, so their recvs come before it. Their order
 * with variables is the chain's too, and is settled by the last of them. */
static bool take(partitioner *p, int at) {
  pdvi_draft *draft = p->draft;
  pdvi_step *step = draft->plan->steps[at];
  step->position = at;
  for (int i = 0; i < step->control_count; i++)
    if (!order_after(p, step->controls[i]->position, step)) return false;
  bool takes_variable = false;
  for (int i = 0; i < step->input_count; i++) {
    takes_variable |= draft->values[step->inputs[i]].is_variable;
    if (!bring_input(p, step, i)) return false;
    step->is_constant &= draft->values[step->inputs[i]].is_constant;
  }
  for (int i = 0; i < step->output_count; i++) {
    p->made_by[step->outputs[i]] = at;
    draft->values[step->outputs[i]].is_constant = step->is_constant;
  }
  return keep_order(p, at, takes_variable) && pdvi_step_list_add(&p->list, step);
}

/* Sends go after their step, or after the last step that its chain covers. */
static bool add_sends(partitioner *p) {
  const pdvi_plan *plan = p->draft->plan;
  pdvi_step_list list = {0};
  bool is_whole = true;
  int sent = 0;
  for (int i = 0, at = 0, held_until = 0; is_whole && i < p->list.count; i++) {
    pdvi_step *step = p->list.steps[i];
    is_whole = pdvi_step_list_add(&list, step);
    if (step->kind == PDVI_STEP_RECV) continue;
    if (step->kind == PDVI_STEP_CHAIN) held_until = at + step->covered;
    if (at++ < held_until) continue;
    for (; sent < at && sent < plan->step_count; sent++)
      for (const edge *way = p->edges[sent]; is_whole && way; way = way->next)
        is_whole = pdvi_step_list_add(&list, way->send);
  }
  return pdvi_draft_commit(p->draft, &list, is_whole);
}

static bool add_edges(pdvi_draft *draft) {
  const pdvi_plan *plan = draft->plan;
  partitioner p = {.draft = draft,
                   .made_by = pdvi_draft_indexes(draft, draft->value_count),
                   .edges = pdvi_arena_take(&draft->scratch, plan->step_count, sizeof *p.edges),
                   .last_stateful = PDVI_NONE,
                   .last_reader = pdvi_draft_indexes(draft, plan->partition_count)};
  bool is_whole = p.made_by && p.edges && p.last_reader;
  for (int at = 0; is_whole && at < plan->step_count; at++) is_whole = take(&p, at);
  is_whole = is_whole && add_sends(&p);
  pdvi_free(p.list.steps);
  return is_whole;
}

static bool deal_steps(pdvi_plan *plan) {
  for (int at = 0; at < plan->step_count; at++)
    plan->partitions[plan->steps[at]->partition].step_count++;
  for (int i = 0; i < plan->partition_count; i++) {
    pdvi_partition *partition = &plan->partitions[i];
    partition->steps = pdvi_arena_take(&plan->arena, partition->step_count, sizeof(pdvi_step *));
    if (!partition->steps) return false;
    partition->step_count = 0;
  }
  for (int at = 0; at < plan->step_count; at++) {
    pdvi_partition *partition = &plan->partitions[plan->steps[at]->partition];
    partition->steps[partition->step_count++] = plan->steps[at];
    plan->steps[at]->position = at;
  }
  return true;
}

bool pdvi_draft_partition(pdvi_draft *draft) {
  return find_partitions(draft) && (draft->plan->partition_count == 1 || add_edges(draft)) &&
         deal_steps(draft->plan);
}
