#include "graph/runner.h"

#include <string.h>

#include "base/error.h"
#include "graph/folded.h"
#include "graph/live.h"
#include "graph/workers.h"
#include "ops/chain.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/host_data.h"
#include "runtime/recorder.h"
#include "runtime/tracing.h"
#include "runtime/turns.h"
#include "trace/program.h"

/* What an edge carries when it only orders. It is static, so releasing it does nothing. */
static pdv_tensor signal_only;

/* One thread's way through a partition. */
typedef struct cursor {
  pdv_scope *scope;
  pdvi_run *run;
  pdv_device *home;     /* the run's device, or NULL for the scope's pattern */
  pdv_tensor **tensors; /* a step's inputs, and then its outputs */
} cursor;

static pdv_error *send(pdvi_run *run, const pdvi_step *step, pdv_tensor *const *inputs) {
  atomic_store(&run->edges[step->edge],
               step->input_count ? pdv_tensor_retain(inputs[0]) : &signal_only);
  pdvi_wake(&run->edges[step->edge]);
  return NULL;
}

static pdv_error *receive(cursor *at, const pdvi_step *step, pdv_tensor **outputs) {
  _Atomic(pdv_tensor *) *edge = &at->run->edges[step->edge];
  pdvi_waiter waiter = pdvi_waiter_at(edge, false);
  pdv_error *error = NULL;
  while (!error && !atomic_load(edge)) error = pdvi_scope_pause(at->scope, &waiter);
  if (error) return error;
  pdv_tensor *sent = atomic_exchange(edge, NULL);
  if (step->output_count) error = pdv_execute(at->scope, "identity", &sent, 1, NULL, 0, outputs, 1);
  pdv_tensor_release(sent);
  return error;
}

static pdvi_request request_of(const pdvi_step *step, pdv_tensor **tensors) {
  return (pdvi_request){.op = step->op,
                        .name = step->op->def.name,
                        .inputs = tensors,
                        .input_count = step->input_count,
                        .attrs = step->attrs,
                        .attr_count = step->attr_count,
                        .outputs = tensors ? tensors + step->input_count : NULL,
                        .output_count = step->output_count,
                        .has_captures = true,
                        .donated = step->donated,
                        .captures_key = step->node ? step->node->captures_key : 0};
}

static pdv_error *execute(cursor *at, const pdvi_step *step) {
  pdv_tensor **outputs = at->tensors + step->input_count;
  if (step->kind == PDVI_STEP_SEND) return send(at->run, step, at->tensors);
  if (step->kind == PDVI_STEP_RECV) return receive(at, step, outputs);
  if (step->op->role == PDVI_CONSTANT)
    return pdvi_execute_constant(at->scope, step->node->tensor, outputs);
  pdvi_request request = request_of(step, at->tensors);
  if (at->scope->recorder) request.donated = 0;
  return pdvi_execute(at->scope, &request);
}

/* Each covered op must be one that the device would run with its own built-in kernel. */
static bool can_chain(const cursor *at, pdvi_step *const *steps) {
  const pdvi_step *chain = steps[0];
  pdv_device *device = at->scope->device;
  if (at->run->observer || !device || pdvi_device_is_custom(device) || device->proxy) return false;
  const pdv_array *arrays[PDVI_CHAIN_LINKS + 1];
  for (int i = 0; i < chain->input_count; i++) {
    pdv_tensor *input = at->tensors[i];
    if (input->device != device)
      pdv_error_release(pdvi_scope_resolve(at->scope, input, "", &input));
    if (input->device != device || pdvi_tensor_state(input) != PDVI_READY) return false;
    arrays[i] = &input->array;
  }
  for (int i = 0; i <= chain->covered; i++) {
    const pdvi_kernel *kernel =
        pdvi_op_kernel(steps[i]->op, device->type_id, at->tensors[0]->array.dtype);
    if (!kernel || kernel->def.priority) return false;
  }
  return pdvi_chain_fits(arrays, chain->input_count);
}

static void release_slots(pdv_tensor **slots, const pdvi_step *step) {
  for (int i = 0; i < step->release_count; i++) pdvi_tensors_release(&slots[step->released[i]], 1);
}

static void store_outputs(pdv_tensor **slots, const pdvi_step *step, pdv_tensor *const *outputs) {
  for (int i = 0; i < step->output_count; i++) {
    if (step->outputs[i] == PDVI_NONE)
      pdv_tensor_release(outputs[i]);
    else
      slots[step->outputs[i]] = outputs[i];
  }
}

/* An error from inside a call has its place already. */
static pdv_error *place_error(const pdvi_plan *plan, const pdvi_step *step, pdv_error *error) {
  const char *node = step->node ? step->node->name : NULL;
  if (step->op && step->op->role == PDVI_RUNS_OPS && !node) return error;
  pdv_error *placed = pdvi_error_located(pdv_error_code(error), pdv_error_replica(error),
                                         "%s (in %s%.200s%s%s \"%s\")", pdv_error_message(error),
                                         node ? "node \"" : "", node ? node : "",
                                         node ? "\" of " : "", plan->kind, plan->name);
  return placed == pdvi_out_of_memory() ? error : pdvi_error_first(placed, error);
}

/* A replica numbers its collectives, and so does a process of a fleet. */
static void skip_steps(pdv_scope *scope, pdvi_step *const *steps, int count) {
  bool is_replica = pdvi_scope_is_in_team(scope);
  if (!is_replica && pdvi_scope_is_symbolic(scope)) return;
  for (int i = 0; i < count; i++) {
    const pdvi_op *op = steps[i]->op;
    if (!op || !(op->def.flags & PDV_OP_COLLECTIVE)) continue;
    if (!is_replica) {
      pdv_device *device = steps[i]->device ? steps[i]->device : scope->device;
      pdvi_skip_turn_on(scope, device, op, scope->error);
      continue;
    }
    pdvi_request request = request_of(steps[i], NULL);
    pdv_error_release((op->perform ? op->perform : pdvi_execute_job)(scope, &request));
    if (op->perform && scope->root->error) return; /* the replica has lost its place */
  }
}

void pdvi_skip_plan(pdv_scope *scope, const pdvi_plan *plan) {
  skip_steps(scope, plan->steps, plan->step_count);
}

static void go_to(cursor *at, pdv_device *device) {
  if (at->scope->device != device) pdvi_scope_place(at->scope, device, &at->scope->pattern);
}

/* Runs steps[0], and says how many steps that has dealt with. */
static pdv_error *run_step(cursor *at, pdvi_step *const *steps, int *out_count) {
  const pdvi_step *step = steps[0];
  pdvi_run *run = at->run;
  *out_count = 1;
  if (step->is_constant && run->has_folded) return NULL;
  go_to(at, step->device ? step->device : at->home);
  pdv_tensor **outputs = at->tensors + step->input_count;
  for (int i = 0; i < step->input_count; i++) at->tensors[i] = run->slots[step->inputs[i]];
  for (int i = 0; i < step->output_count; i++) outputs[i] = NULL;
  if (step->kind == PDVI_STEP_CHAIN) {
    if (!can_chain(at, steps)) return NULL;
    *out_count += step->covered;
  }
  int64_t started = run->observer ? pdvi_now() : 0;
  pdv_error *error = execute(at, step);
  if (error) return place_error(run->plan, step, error);
  if (run->observer) run->observer(run->observer_arg, step, started, at->tensors);
  for (int i = 0; i < *out_count; i++) release_slots(run->slots, steps[i]);
  store_outputs(run->slots, step, outputs);
  return NULL;
}

static void trace_plan(const pdv_scope *scope, const pdvi_plan *plan, int64_t began) {
  pdvi_trace_slice slice = {
      .kind = PDVI_SLICE_PROGRAM, .name = plan->name, .value = plan->program->view.id};
  pdvi_trace_in_scope(scope, slice, began);
}

pdv_error *pdvi_run_partition(pdv_scope *scope, pdvi_run *run, const pdvi_partition *partition) {
  size_t bytes = (size_t)run->plan->widest * sizeof(pdv_tensor *);
  cursor at = {scope, run, pdv_device_retain(scope->device),
               pdvi_bytes_new(scope->runner->records, bytes)};
  pdv_error *error = at.tensors ? NULL : pdvi_out_of_memory();
  int64_t began = pdvi_trace_clock();
  int done = 0;
  for (int count = 0; !error && done < partition->step_count; done += count) {
    error = run_step(&at, partition->steps + done, &count);
    if (error && run->lists_live_tensors)
      error = pdvi_list_live_tensors(error, run->plan, run->slots, partition->steps, done);
  }
  go_to(&at, at.home);
  if (error) {
    pdv_scope_fail(scope, pdv_error_retain(error));
    skip_steps(scope, partition->steps + done, partition->step_count - done);
  }
  if (began) trace_plan(scope, run->plan, began);
  pdv_device_release(at.home);
  pdvi_bytes_free(at.tensors);
  return error;
}

pdv_error *pdvi_value_now(pdv_scope *scope, pdv_tensor *tensor, pdv_tensor **out_value) {
  if (tensor->is_variable) return pdv_execute(scope, "read", &tensor, 1, NULL, 0, out_value, 1);
  *out_value = pdv_tensor_retain(tensor);
  return NULL;
}

static bool begin(pdv_scope *scope, pdvi_run *run) {
  const pdvi_plan *plan = run->plan;
  size_t bytes = (size_t)(plan->slot_count + plan->edge_count) * sizeof(pdv_tensor *);
  run->slots = pdvi_bytes_new(scope->runner->records, bytes);
  if (!run->slots) return false;
  memset(run->slots, 0, bytes);
  run->edges = (_Atomic(pdv_tensor *) *)(run->slots + plan->slot_count);
  pdv_tensor **slot = run->slots;
  for (int i = 0; i < plan->feed_count; i++) *slot++ = run->feeds[i];
  for (int i = 0; i < plan->bound_count; i++) *slot++ = plan->bound[i]->tensor;
  pdv_tensor *const *folded = run->observer ? NULL : pdvi_folded_find(plan, scope);
  for (int i = 0; folded && i < plan->folded_count; i++) *slot++ = folded[i];
  run->has_folded = folded;
  return true;
}

static void end(pdvi_run *run) {
  const pdvi_plan *plan = run->plan;
  int lent = pdvi_first_folded_slot(plan) + (run->has_folded ? plan->folded_count : 0);
  pdvi_tensors_release(run->slots + lent, plan->slot_count - lent);
  for (int i = 0; i < plan->edge_count; i++) pdv_tensor_release(atomic_load(&run->edges[i]));
  pdvi_bytes_free(run->slots);
}

pdv_error *pdvi_run_plan(pdv_scope *scope, pdvi_run *run, pdv_tensor **out_fetches) {
  const pdvi_plan *plan = run->plan;
  for (int i = 0; i < plan->fetch_count; i++) out_fetches[i] = NULL;
  if (!begin(scope, run)) {
    pdv_scope_fail(scope, pdvi_out_of_memory());
    pdvi_skip_plan(scope, plan);
    return pdvi_out_of_memory();
  }
  /* Placing nodes asks for the copies between them. */
  if (plan->has_devices) scope->copy_policy = PDV_COPY_SILENT;
  pdv_error *error = plan->partition_count > 1 ? pdvi_run_on_workers(scope, run)
                                               : pdvi_run_partition(scope, run, plan->partitions);
  if (!error && !run->has_folded)
    error = pdvi_folded_keep(plan, scope, run->slots + pdvi_first_folded_slot(plan));
  for (int i = 0; !error && i < plan->fetch_count; i++)
    error = pdvi_value_now(scope, run->slots[plan->fetches[i]], &out_fetches[i]);
  if (error) pdvi_tensors_release(out_fetches, plan->fetch_count);
  end(run);
  return error;
}

/* Another thread could not stand in for a replica. */
unsigned pdvi_plan_flags_for(const pdv_scope *scope) {
  if (scope->recorder) return PDVI_PLAN_VERBATIM;
  bool is_alone =
      !pdvi_scope_is_in_team(scope) && !(scope->device && pdvi_device_is_custom(scope->device));
  return is_alone ? PDVI_PLAN_PARTITIONED : 0;
}
