/* Partial runs. Each piece walks back from what it asks for, stops at the steps that have run, and
 * runs what it has found. So all the pieces together meet each step once. */
#include <inttypes.h>

#include "graph/live.h"
#include "graph/nodes.h"
#include "graph/runner.h"
#include "graph/session_signature.h"
#include "graph/session_step.h"
#include "runtime/frame.h"

/* The run's *items* are its feeds, its fetches, its targets and then its plan's steps. Each is
 * claimed by one piece. */
typedef enum item_kind { FEED, FETCH, TARGET, STEP, ITEM_KINDS } item_kind;

typedef struct partial_run {
  pdvi_arena arena;
  pdvi_binding *binding; /* a reference */
  pdvi_frame *frame;     /* a reference, from the first piece on */
  pdvi_run run;          /* each slot holds a reference */
  int *makers;           /* by slot: a step, or PDVI_NONE */
  int *uses;             /* by slot: steps and fetches that are still to come */
  int *target_steps;     /* by target; PDVI_NONE for a source */
  int first[ITEM_KINDS + 1];
  bool *is_claimed; /* by item */
  int *claims;      /* items, in the order of their claims */
  int claim_count;
  int unclaimed_ends; /* feeds and fetches */
  pdvi_step **steps;  /* of the piece that is running */
  pdv_scope *running; /* that piece's; under the session's lock */
} partial_run;

void pdvi_partial_run_destroy(void *run) {
  partial_run *partial = run;
  if (!partial) return;
  if (partial->run.slots) pdvi_tensors_release(partial->run.slots, partial->run.plan->slot_count);
  pdvi_frame_release(partial->frame);
  pdvi_binding_release(partial->binding);
  pdvi_arena_free(&partial->arena);
  pdvi_free(partial);
}

static void use_slot(partial_run *partial, int slot) {
  if (--partial->uses[slot] == 0) pdvi_tensors_release(&partial->run.slots[slot], 1);
}

static void use_inputs(void *partial, const pdvi_step *step, int64_t started,
                       pdv_tensor *const *tensors) {
  (void)started;
  (void)tensors;
  for (int i = 0; i < step->input_count; i++) use_slot(partial, step->inputs[i]);
}

static bool allocate(partial_run *partial) {
  const pdvi_subgraph *subgraph = partial->binding->subgraph;
  const pdvi_plan *plan = subgraph->plans[PDVI_FOR_PIECES];
  const int counts[] = {plan->feed_count, plan->fetch_count, subgraph->targets.count,
                        plan->step_count};
  for (int i = 0; i < ITEM_KINDS; i++) partial->first[i + 1] = partial->first[i] + counts[i];
  partial->unclaimed_ends = partial->first[TARGET];
  pdvi_arena *arena = &partial->arena;
  partial->run = (pdvi_run){.plan = plan, .observer = use_inputs, .observer_arg = partial};
  return (partial->run.slots = pdvi_arena_take(arena, plan->slot_count, sizeof(pdv_tensor *))) &&
         (partial->makers = pdvi_arena_take(arena, plan->slot_count, sizeof(int))) &&
         (partial->uses = pdvi_arena_take(arena, plan->slot_count, sizeof(int))) &&
         (partial->target_steps = pdvi_arena_take(arena, counts[TARGET], sizeof(int))) &&
         (partial->is_claimed = pdvi_arena_take(arena, partial->first[ITEM_KINDS], sizeof(bool))) &&
         (partial->claims = pdvi_arena_take(arena, partial->first[ITEM_KINDS], sizeof(int))) &&
         (partial->steps = pdvi_arena_take(arena, plan->step_count, sizeof(pdvi_step *)));
}

/* The caller holds the lock. */
static void survey(partial_run *partial, const pdvi_sketch *sketch) {
  const pdvi_plan *plan = partial->run.plan;
  pdvi_set targets = partial->binding->subgraph->targets;
  for (int i = 0; i < plan->slot_count; i++) partial->makers[i] = PDVI_NONE;
  for (int i = 0; i < targets.count; i++) partial->target_steps[i] = PDVI_NONE;
  for (int i = 0; i < plan->fetch_count; i++) partial->uses[plan->fetches[i]]++;
  for (int i = 0; i < plan->bound_count; i++)
    partial->run.slots[plan->feed_count + i] = pdv_tensor_retain(plan->bound[i]->tensor);
  for (int at = 0; at < plan->step_count; at++) {
    const pdvi_step *step = plan->steps[at];
    for (int i = 0; i < step->input_count; i++) partial->uses[step->inputs[i]]++;
    for (int i = 0; i < step->output_count; i++)
      if (step->outputs[i] != PDVI_NONE) partial->makers[step->outputs[i]] = at;
    int node = PDVI_NONE;
    pdv_error_release(pdvi_find_node(sketch, step->node->name, &node));
    int target = pdvi_set_find(targets, node);
    if (target != PDVI_NONE) partial->target_steps[target] = at;
  }
}

static pdv_error *begin(pdvi_session *session, const pdv_signature *whole, int64_t *out_id) {
  partial_run *partial = pdvi_allocate_zeroed(sizeof *partial);
  if (!partial) return pdvi_out_of_memory();
  pdv_error *error = pdvi_session_bind(session, whole, PDVI_FOR_PIECES, &partial->binding);
  if (!error && !allocate(partial)) error = pdvi_out_of_memory();
  if (!error) {
    pthread_mutex_lock(&session->lock);
    survey(partial, session->sketch);
    if (!pdvi_roster_add(&session->partial_runs, partial, out_id)) error = pdvi_out_of_memory();
    pthread_mutex_unlock(&session->lock);
  }
  if (error) pdvi_partial_run_destroy(partial);
  return error;
}

pdv_error *pdv_partial_run_begin(pdv_context *context, pdv_session session,
                                 const pdv_signature *whole, int64_t *out_run) {
  if (!out_run) return pdvi_null_argument(__func__, "out_run");
  *out_run = PDVI_NONE;
  pdvi_visit visit = {0};
  pdv_signature wanted;
  pdv_error *error = pdvi_signature_read(whole, &wanted);
  if (!error) error = pdvi_session_enter(context, session, &visit);
  if (!error) error = begin(visit.session, &wanted, out_run);
  return pdvi_session_leave(&visit, __func__, error);
}

/* False if it has been already. */
static bool claim(partial_run *partial, item_kind kind, int index) {
  int item = partial->first[kind] + index;
  if (partial->is_claimed[item]) return false;
  partial->is_claimed[item] = true;
  partial->claims[partial->claim_count++] = item;
  partial->unclaimed_ends -= kind < TARGET;
  return true;
}

static void drop_claims(partial_run *partial, int kept) {
  while (partial->claim_count > kept) {
    int item = partial->claims[--partial->claim_count];
    partial->is_claimed[item] = false;
    partial->unclaimed_ends += item < partial->first[TARGET];
  }
}

static pdv_error *claim_names(partial_run *partial, const pdvi_sketch *sketch, item_kind kind,
                              const char *const *names, int count) {
  static const char *const nouns[] = {"feed", "fetch", "target"};
  const pdvi_subgraph *subgraph = partial->binding->subgraph;
  const pdvi_set declared[] = {subgraph->feeds, subgraph->fetches, subgraph->targets};
  for (int i = 0; i < count; i++) {
    int member = PDVI_NONE;
    pdv_error *error =
        (kind == TARGET ? pdvi_find_node : pdvi_find_value)(sketch, names[i], &member);
    if (error && pdv_error_code(error) != PDV_NOT_FOUND) return error;
    pdv_error_release(error);
    int index = pdvi_set_find(declared[kind], member);
    if (index == PDVI_NONE)
      return PDVI_REFUSE("\"%.200s\" was not declared as a %s", names[i], nouns[kind]);
    if (!claim(partial, kind, index))
      return PDVI_REFUSE("the %s \"%.200s\" has been used already", nouns[kind], names[i]);
  }
  return NULL;
}

/* One call's share of a run. Its claims begin with its feeds and its fetches, in its own order. */
typedef struct turn {
  pdv_signature names;
  partial_run *partial; /* once it has that to itself */
  int first_claim;
  bool has_started;
} turn;

/* The caller holds the lock. */
static pdv_error *take_turn(const pdvi_visit *visit, int64_t id, turn *own) {
  const pdvi_session *session = visit->session;
  const pdv_signature *names = &own->names;
  partial_run *partial = pdvi_roster_find(&session->partial_runs, id);
  if (!partial)
    return PDVI_REFUSE("partial run %" PRId64 " %s", id,
                       pdvi_roster_has_issued(&session->partial_runs, id) ? "has ended"
                                                                          : "was never begun");
  if (names->rewire_count) return PDVI_REFUSE("rewires belong where a partial run is begun");
  if (partial->running)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "another piece of partial run %" PRId64 " is running", id);
  partial->running = visit->scope;
  own->partial = partial;
  own->first_claim = partial->claim_count;
  pdv_error *error = claim_names(partial, session->sketch, FEED, names->feeds, names->feed_count);
  if (!error)
    error = claim_names(partial, session->sketch, FETCH, names->fetches, names->fetch_count);
  if (!error)
    error = claim_names(partial, session->sketch, TARGET, names->targets, names->target_count);
  return error;
}

static pdv_error *need_slot(partial_run *partial, int slot) {
  if (partial->makers[slot] != PDVI_NONE) claim(partial, STEP, partial->makers[slot]);
  if (slot >= partial->first[FETCH] || partial->is_claimed[slot]) return NULL;
  pdvi_port port = partial->binding->subgraph->ports[slot];
  return PDVI_REFUSE("the piece needs \"%.200s:%d\", which has not been fed yet", port.node->name,
                     port.output);
}

static pdv_error *claim_needs(partial_run *partial, int item) {
  const pdvi_plan *plan = partial->run.plan;
  if (item < partial->first[FETCH]) return NULL;
  if (item < partial->first[TARGET])
    return need_slot(partial, plan->fetches[item - partial->first[FETCH]]);
  if (item < partial->first[STEP]) {
    int target_step = partial->target_steps[item - partial->first[TARGET]];
    if (target_step != PDVI_NONE) claim(partial, STEP, target_step);
    return NULL;
  }
  const pdvi_step *step = plan->steps[item - partial->first[STEP]];
  for (int i = 0; i < step->control_count; i++) claim(partial, STEP, step->controls[i]->position);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < step->input_count; i++) error = need_slot(partial, step->inputs[i]);
  return error;
}

static pdv_error *prepare(pdv_scope *scope, const turn *own, pdv_tensor *const *inputs) {
  partial_run *partial = own->partial;
  if (!partial->frame) partial->frame = pdvi_frame_new(scope, pdvi_new_step_id(scope->context));
  if (!partial->frame) return pdvi_out_of_memory();
  const pdvi_subgraph *subgraph = partial->binding->subgraph;
  for (int i = 0; !partial->unclaimed_ends && i < subgraph->targets.count; i++)
    claim(partial, TARGET, i);
  pdv_error *error = NULL;
  for (int at = own->first_claim; !error && at < partial->claim_count; at++)
    error = claim_needs(partial, partial->claims[at]);
  const int *slots = partial->claims + own->first_claim;
  for (int i = 0; !error && i < own->names.feed_count; i++) {
    pdv_tensor *feed = NULL;
    error = pdvi_step_take_feed(scope, subgraph->ports[slots[i]], inputs[i], &feed);
    if (!error) partial->run.slots[slots[i]] = pdv_tensor_retain(feed);
    for (int j = 0; error && j < i; j++) pdvi_tensors_release(&partial->run.slots[slots[j]], 1);
  }
  return error;
}

/* In the plan's order, which is the one that stateful steps must keep. */
static pdv_error *run_steps(pdv_scope *scope, partial_run *partial, int first_claim) {
  const pdvi_plan *plan = partial->run.plan;
  pdvi_sort_indexes(partial->claims + first_claim, partial->claim_count - first_claim);
  pdvi_partition share = {.steps = partial->steps};
  for (int at = first_claim; at < partial->claim_count; at++)
    if (partial->claims[at] >= partial->first[STEP])
      share.steps[share.step_count++] = plan->steps[partial->claims[at] - partial->first[STEP]];
  scope->frame = pdvi_frame_retain(partial->frame);
  if (plan->has_devices) scope->copy_policy = PDV_COPY_SILENT; /* as in a whole run */
  pdv_error *error = pdvi_run_partition(scope, &partial->run, &share);
  return pdvi_list_live_tensors(error, plan, partial->run.slots, plan->steps, plan->step_count);
}

static pdv_error *run_piece(pdv_scope *scope, turn *own, pdv_tensor **outputs) {
  partial_run *partial = own->partial;
  int first_fetch = own->first_claim + own->names.feed_count;
  int fetch_count = own->names.fetch_count;
  own->has_started = true;
  pdv_error *error = run_steps(scope, partial, first_fetch + fetch_count);
  for (int i = 0; !error && i < fetch_count; i++) {
    int slot = partial->run.plan->fetches[partial->claims[first_fetch + i] - partial->first[FETCH]];
    error = pdvi_value_now(scope, partial->run.slots[slot], &outputs[i]);
    if (error) pdvi_tensors_release(outputs, i);
    use_slot(partial, slot);
  }
  return error;
}

static void end_turn(pdvi_session *session, int64_t id, const turn *own, bool has_failed) {
  partial_run *partial = own->partial;
  if (!own->has_started) drop_claims(partial, own->first_claim);
  pthread_mutex_lock(&session->lock);
  partial->running = NULL;
  if (own->has_started && (has_failed || !partial->unclaimed_ends))
    pdvi_roster_remove(&session->partial_runs, id);
  bool has_ended = !pdvi_roster_find(&session->partial_runs, id);
  pthread_mutex_unlock(&session->lock);
  if (has_ended) pdvi_partial_run_destroy(partial);
}

pdv_error *pdv_partial_run_continue(pdv_scope *scope, pdv_session session, int64_t run,
                                    const pdv_signature *piece, pdv_tensor *const *inputs,
                                    pdv_tensor **out_tensors) {
  pdvi_visit visit = {0};
  pdv_signature names;
  pdv_error *error = pdvi_signature_read(piece, &names);
  turn own = {.names = names};
  int output_count = error ? 0 : own.names.fetch_count;
  if (!error) error = pdvi_step_enter(scope, session, &visit);
  if (!error)
    error = pdvi_step_check_arrays(inputs, own.names.feed_count, out_tensors, output_count);
  if (!error) {
    pthread_mutex_lock(&visit.session->lock);
    error = take_turn(&visit, run, &own);
    pthread_mutex_unlock(&visit.session->lock);
  }
  if (!error) error = prepare(visit.scope, &own, inputs);
  if (!error) error = run_piece(visit.scope, &own, out_tensors);
  if (own.partial) end_turn(visit.session, run, &own, error != NULL);
  return pdvi_step_leave(scope, &visit, __func__, error, out_tensors, output_count);
}

pdv_error *pdv_partial_run_abandon(pdv_context *context, pdv_session session, int64_t run) {
  pdvi_visit visit = {0};
  pdv_error *error = pdvi_session_enter(context, session, &visit);
  if (!error) {
    pthread_mutex_lock(&visit.session->lock);
    partial_run *partial = pdvi_roster_remove(&visit.session->partial_runs, run);
    pdv_scope *running = partial ? partial->running : NULL;
    pdv_scope_cancel(running);
    pthread_mutex_unlock(&visit.session->lock);
    if (!running) pdvi_partial_run_destroy(partial);
  }
  return pdvi_session_leave(&visit, __func__, error);
}
