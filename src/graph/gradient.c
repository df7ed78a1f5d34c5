/* Walking a tape backwards. The rules run as ordinary ops, so in a recording they are recorded, and
 * an outer tape notes them in turn. */
#include <pardev/pardev.h>

#include "base/error.h"
#include "custom_device/pack.h"
#include "graph/late_rule.h"
#include "graph/tape.h"
#include "runtime/context.h"
#include "runtime/executor.h"

typedef struct walk {
  pdv_scope *scope; /* owns all that is made on the way */
  pdvi_recording tape;
  pdvi_arena arena;
  bool *leads_to_x; /* by value */
  bool *is_shared;  /* by value; replicated or sharded, so its gradient is yet to be added up */
  pdv_tensor **gradients; /* by value; the sum so far, or NULL */
} walk;

typedef struct question {
  pdv_tensor *const *ys;
  pdv_tensor *const *upstreams; /* NULL for ones; a y whose own is NULL does not count */
  int y_count;
  pdv_tensor *const *xs; /* any may be NULL, and then its gradient is too */
  int x_count;
  bool wants_totals; /* for xs that the replicas share, rather than each one's part in that */
} question;

static void *take(walk *w, int count, size_t size) {
  void *memory = pdvi_arena_take(&w->arena, count, size);
  if (!memory) pdv_scope_fail(w->scope, pdvi_out_of_memory());
  return memory;
}

/* In a replica's scope, that of its part. NULL in a recording. */
static pdv_device *device_of(const walk *w, pdv_tensor *tensor) {
  if (pdvi_scope_is_symbolic(w->scope)) return NULL;
  pdv_error_release(pdvi_scope_resolve(w->scope, tensor, "", &tensor));
  return tensor->device;
}

static void go_to(walk *w, pdv_device *device) {
  if (device != w->scope->device) pdvi_scope_place(w->scope, device, &pdvi_any_name);
}

/* No op runs on a composite device, so its tensors are added part by part. */
static pdv_tensor *add(walk *w, pdv_tensor *a, pdv_tensor *b) {
  pdv_device *device = device_of(w, a);
  if (device) go_to(w, device);
  if (!device || !pdvi_device_is_composite(device)) return pdv_add(w->scope, a, b);
  pdv_tensor **parts = take(w, device->component_count, sizeof *parts);
  for (int i = 0; parts && i < device->component_count; i++) {
    pdv_tensor *part = pdv_unpack(w->scope, a, i);
    parts[i] = add(w, part, pdv_unpack(w->scope, b, i));
  }
  go_to(w, device);
  return pdv_pack(w->scope, parts, device->component_count);
}

static pdv_tensor *bring_to(walk *w, pdv_tensor *gradient, pdv_device *device);

/* In the order of an allreduce's tree, so that a replica's scope gets the same bits. */
static pdv_tensor *add_parts(walk *w, pdv_tensor *whole, int first, int count, pdv_device *device) {
  if (count == 1) return bring_to(w, pdv_unpack(w->scope, whole, first), device);
  int half = 1;
  while (2 * half < count) half *= 2;
  pdv_tensor *left = add_parts(w, whole, first, half, device);
  return add(w, left, add_parts(w, whole, first + half, count - half, device));
}

static bool has_several_replicas(const pdv_device *device) {
  return pdv_device_replica_count(device) > 1;
}

/* Some of the parts are in other processes. */
static pdv_tensor *add_over_fleet(walk *w, pdv_tensor *whole, pdv_device *at) {
  go_to(w, at);
  pdv_scope_set_group(w->scope, 0);
  pdv_tensor *total = pdv_allreduce(w->scope, whole, PDV_SUM);
  for (; has_several_replicas(at); at = at->components[0]) total = pdv_unpack(w->scope, total, 0);
  return total;
}

/* A tensor that several replicas took gets the sum of their gradients. */
static pdv_tensor *bring_to(walk *w, pdv_tensor *gradient, pdv_device *device) {
  pdv_device *at = device_of(w, gradient);
  if (!at || at == device) return gradient;
  if (!has_several_replicas(at)) return pdv_copy(w->scope, gradient, device);
  return at->fleet ? bring_to(w, add_over_fleet(w, gradient, at), device)
                   : add_parts(w, gradient, 0, at->component_count, device);
}

/* Whether each replica finds a gradient of its own for the tensor. */
static bool is_per_replica(const pdv_scope *scope, const pdv_tensor *tensor) {
  return pdvi_scope_is_symbolic(scope) || scope->within || has_several_replicas(tensor->device);
}

static void accumulate(walk *w, int value, pdv_tensor *gradient) {
  gradient = bring_to(w, gradient, device_of(w, w->tape.handles[value]));
  w->gradients[value] = w->gradients[value] ? add(w, w->gradients[value], gradient) : gradient;
}

static pdv_tensor *zeros_for(walk *w, pdv_tensor *tensor) {
  go_to(w, device_of(w, tensor));
  return pdvi_zeros_like(w->scope, tensor);
}

/* Replicas that run on their own cannot tell what the others' ys depend on. A send is the one op
 * that is noted without an output. */
static bool may_reach_another_y(const walk *w, const pdvi_node *node) {
  if (!node->op || !(node->op->def.flags & PDV_OP_COLLECTIVE) || node->op->role == PDVI_RUNS_OPS)
    return false;
  return !node->output_count || pdvi_scope_is_in_team(w->scope);
}

static bool is_on_the_way(const walk *w, const pdvi_node *node) {
  bool reaches_y = may_reach_another_y(w, node);
  for (int i = 0; i < node->output_count; i++)
    reaches_y |= w->gradients[node->first_output + i] != NULL;
  for (int i = 0; reaches_y && i < node->input_count; i++)
    if (w->leads_to_x[node->inputs[i]]) return true;
  return false;
}

static bool spreads(const pdvi_op *op) {
  return op->role == PDVI_ORDINARY_OP && op->def.flags & PDV_OP_IMPORTS;
}

static bool shares_its_inputs(const walk *w, const pdvi_node *node) {
  bool shares = spreads(node->op);
  for (int i = 0; i < node->output_count; i++) shares |= w->is_shared[node->first_output + i];
  return shares;
}

static void collect(walk *w, const pdvi_node *node, const pdv_backward *backward) {
  bool shares = shares_its_inputs(w, node);
  for (int i = 0; i < node->input_count && !pdv_scope_error(w->scope); i++) {
    pdv_tensor *gradient = backward->gradients[i];
    if (!gradient || !backward->is_wanted[i]) continue;
    w->is_shared[node->inputs[i]] |= shares && is_per_replica(w->scope, backward->inputs[i]);
    if (!pdv_scope_fail(w->scope, pdvi_check_gradient_dtype(backward, i)))
      accumulate(w, node->inputs[i], gradient);
  }
}

static void step_back(walk *w, const pdvi_node *node) {
  const pdv_op_def *def = &node->op->def;
  if (!def->gradient) {
    pdv_scope_fail(w->scope,
                   pdv_error_new(PDV_UNIMPLEMENTED, "the op %s has no gradient", def->name));
    return;
  }
  pdvi_arena mark = w->arena;
  pdv_tensor **inputs = take(w, 2 * node->input_count + node->output_count, sizeof *inputs);
  bool *is_wanted = take(w, node->input_count, sizeof *is_wanted);
  if (!inputs || !is_wanted) return;
  pdv_tensor **upstreams = inputs + 2 * node->input_count;
  pdv_tensor *const *outputs = &w->tape.handles[node->first_output];
  for (int i = 0; i < node->input_count; i++) {
    inputs[i] = w->tape.handles[node->inputs[i]];
    is_wanted[i] = w->leads_to_x[node->inputs[i]];
  }
  for (int i = 0; i < node->output_count; i++) {
    upstreams[i] = w->gradients[node->first_output + i];
    if (!upstreams[i] && pdvi_is_float(outputs[i]->array.dtype))
      upstreams[i] = zeros_for(w, outputs[i]);
  }
  pdv_backward backward = {
      sizeof backward,           def->name, node->attrs, node->attr_count, node->input_count,
      node->output_count,        inputs,    outputs,     upstreams,        is_wanted,
      inputs + node->input_count};
  go_to(w, node->device);
  pdv_scope_set_group(w->scope, 0);
  if (def->flags & PDV_OP_GRADIENT_READS_SHAPES)
    pdvi_apply_late_rule(w->scope, node->op, &backward);
  else
    def->gradient(w->scope, &backward);
  collect(w, node, &backward);
  pdvi_arena_rewind(&w->arena, mark);
}

static void mark_what_leads_to_xs(walk *w, const int *xs, int count) {
  const pdvi_graph *graph = w->tape.graph;
  for (int i = 0; i < count; i++)
    if (xs[i] != PDVI_NONE) w->leads_to_x[xs[i]] = true;
  for (int at = 0; at < graph->node_count; at++) {
    const pdvi_node *node = graph->nodes[at];
    bool depends = false;
    for (int i = 0; i < node->input_count; i++) depends |= w->leads_to_x[node->inputs[i]];
    for (int i = node->first_output; depends && i < node->first_output + node->output_count; i++)
      w->leads_to_x[i] = pdvi_is_float(graph->values[i].dtype);
  }
}

static void seed(walk *w, const question *q) {
  for (int i = 0; i < q->y_count; i++) {
    int value = pdvi_recording_latest(&w->tape, q->ys[i]);
    if (value == PDVI_NONE || !w->leads_to_x[value] || (q->upstreams && !q->upstreams[i])) continue;
    go_to(w, device_of(w, q->ys[i]));
    accumulate(w, value, q->upstreams ? q->upstreams[i] : pdv_full_like(w->scope, q->ys[i], 1));
  }
}

/* `home` is the device of the scope that asked. */
static void add_up_shared(walk *w, int value, pdv_device *home) {
  pdv_device *device = device_of(w, w->gradients[value]);
  go_to(w, device && !w->scope->within ? device : home);
  pdv_scope_set_group(w->scope, 0);
  pdv_tensor *total = pdv_allreduce(w->scope, w->gradients[value], PDV_SUM);
  w->gradients[value] = bring_to(w, total, device);
  w->is_shared[value] = false;
}

static void answer(walk *w, const question *q, const int *xs, pdv_tensor **out_gradients) {
  const pdvi_graph *graph = w->tape.graph;
  w->leads_to_x = take(w, graph->value_count, sizeof *w->leads_to_x);
  w->gradients = take(w, graph->value_count, sizeof *w->gradients);
  w->is_shared = take(w, graph->value_count, sizeof *w->is_shared);
  if (!w->leads_to_x || !w->gradients || !w->is_shared) return;
  mark_what_leads_to_xs(w, xs, q->x_count);
  seed(w, q);
  for (int at = graph->node_count; at-- && !pdv_scope_error(w->scope);)
    if (is_on_the_way(w, graph->nodes[at])) step_back(w, graph->nodes[at]);
  for (int i = 0; i < q->x_count && !pdv_scope_error(w->scope); i++) {
    pdv_tensor *x = xs[i] == PDVI_NONE ? NULL : w->tape.handles[xs[i]];
    if (x && q->wants_totals && w->is_shared[xs[i]])
      add_up_shared(w, xs[i], w->scope->parent->device);
    out_gradients[i] = x && w->gradients[xs[i]] ? w->gradients[xs[i]] : x ? zeros_for(w, x) : NULL;
  }
}

/* If the walk would have met the other replicas, one that leaves it out is no longer in step. */
static void abandon(pdv_scope *scope, const pdvi_graph *graph, pdv_error *error) {
  for (int at = 0; at < graph->node_count; at++) {
    const pdvi_op *op = graph->nodes[at]->op;
    if (op && (op->def.flags & PDV_OP_COLLECTIVE || spreads(op))) {
      pdvi_scope_fail_replica(scope, error);
      return;
    }
  }
}

/* Takes the recording from the tape, whose scopes then pass their ops straight on. */
static void end_tape(pdv_scope *scope, pdvi_tape *tape, pdvi_recording *out_recording) {
  *out_recording = tape->recording;
  tape->recording.graph = NULL;
  if (scope->recorder == &tape->recording.base)
    pdvi_scope_set_recorder(scope, pdvi_recorder_retain(tape->recording.base.below));
}

/* `out_gradients` may be `xs`. They become handles of the scope, unless there is an error. */
static pdv_error *differentiate(pdv_scope *scope, const question *q, pdv_tensor **out_gradients) {
  pdvi_tape *tape = pdvi_tape_of(scope);
  if (!tape)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "nothing is watched: pdv_watch comes before the ops, and again after each "
                         "gradient");
  walk w = {.arena.records = scope->runner->records};
  int *xs = pdvi_arena_take(&w.arena, q->x_count, sizeof *xs);
  pdv_error *error = xs ? NULL : pdvi_out_of_memory();
  for (int i = 0; !error && i < q->x_count; i++)
    if ((xs[i] = pdvi_tape_find(tape, q->xs[i])) == PDVI_NONE && q->xs[i])
      error = pdv_error_new(PDV_INVALID_ARGUMENT,
                            "xs[%d] is not watched, nor computed from what is", i);
  if (!error) {
    end_tape(scope, tape, &w.tape);
    w.scope = pdv_scope_nest(scope);
    pdv_scope_set_copy_policy(w.scope, PDV_COPY_SILENT);
    if (!pdv_scope_error(w.scope)) answer(&w, q, xs, out_gradients);
    for (int i = 0; i < q->x_count && !pdv_scope_error(w.scope); i++)
      out_gradients[i] = pdvi_scope_result(scope, NULL, pdv_tensor_retain(out_gradients[i]));
    /* Letting queued ops free these would make the memory in use depend on timing. */
    for (int i = 0; scope->executor && i < w.scope->handle_count; i++)
      pdvi_scope_result(scope, NULL, pdv_tensor_retain(w.scope->handles[i]));
    if ((error = pdv_scope_close(w.scope))) abandon(scope, w.tape.graph, error);
  }
  pdvi_recording_clear(&w.tape);
  pdvi_arena_free(&w.arena);
  return error;
}

static pdv_error *check_question(pdv_scope *scope, pdv_tensor *y, const char *y_name,
                                 pdv_tensor *const *xs, int count, pdv_tensor *const *gradients) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  if (count < 0 || (count && (!xs || !gradients)))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "count is negative, or xs or out_gradients is NULL");
  for (int i = 0; i < count; i++)
    if (!xs[i]) return pdv_error_new(PDV_INVALID_ARGUMENT, "xs[%d] is NULL", i);
  error = pdvi_scope_resolve(scope, y, y_name, &y);
  if (error || pdvi_is_float(y->array.dtype)) return error;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is %s, but only floats have gradients", y_name,
                       pdv_dtype_name(y->array.dtype));
}

static void refuse(pdv_scope *scope, const char *caller, pdv_error *error,
                   pdv_tensor **out_gradients, int count) {
  if (!error) return;
  error = pdvi_error_locate(error, caller, NULL, -1);
  const pdvi_tape *unwalked = scope ? pdvi_tape_of(scope) : NULL;
  if (unwalked) abandon(scope, unwalked->recording.graph, error);
  pdvi_scope_results(scope, error, out_gradients, count);
}

void pdv_gradients(pdv_scope *scope, pdv_tensor *y, pdv_tensor *const *xs, int count,
                   pdv_tensor **out_gradients) {
  pdv_error *error = check_question(scope, y, "y", xs, count, out_gradients);
  if (!error)
    error = differentiate(scope, &(question){&y, NULL, 1, xs, count, true}, out_gradients);
  refuse(scope, __func__, error, out_gradients, count);
}

/* Counting the examples first costs a meeting, but spares a pass over the gradients, and on a GPU a
 * wait by the host. */
static pdv_tensor *share_of_each(pdv_scope *scope, pdv_tensor *losses) {
  pdv_tensor *total =
      pdv_cast(scope, pdv_allreduce(scope, pdv_size(scope, losses), PDV_SUM), PDV_FLOAT64);
  pdv_tensor *share = pdv_div(scope, pdv_full(scope, PDV_FLOAT64, 0, NULL, 1), total);
  return pdv_broadcast_like(scope, pdv_cast(scope, share, pdv_tensor_dtype(losses)), losses);
}

/* Adds up each replica's own, in few meetings. A parallel scope has done so for a plain tensor. */
static void add_over_replicas(pdv_scope *scope, pdv_tensor **sums, int count) {
  bool is_parallel = has_several_replicas(scope->device);
  for (int first = 0, end = 0; first < count; first = end) {
    while (end < count && end - first < PDV_MAX_INPUTS &&
           (!is_parallel || is_per_replica(scope, sums[end])))
      end++;
    if (end == first)
      end++;
    else
      pdv_collect(scope, &(pdv_collective){.size = sizeof(pdv_collective)}, sums + first,
                  end - first, sums + first);
  }
}

/* A replica that has failed still makes both calls, so that it stays in step with the others. */
pdv_tensor *pdv_mean_gradients(pdv_scope *scope, pdv_tensor *losses, pdv_tensor *const *xs,
                               int count, pdv_tensor **out_gradients) {
  refuse(scope, __func__, check_question(scope, losses, "losses", xs, count, out_gradients), NULL,
         0);
  pdv_tensor *shares = share_of_each(scope, losses);
  pdv_tensor **sums = pdvi_scope_list(scope, count + (size_t)1);
  if (!sums) {
    pdvi_scope_results(scope, pdvi_scope_check(scope), out_gradients, count);
    return pdv_allreduce(scope, losses, PDV_SUM);
  }
  question q = {&losses, &shares, 1, xs, count, false};
  refuse(scope, __func__, differentiate(scope, &q, sums), sums, count);
  sums[count] = pdv_sum_all(scope, pdv_mul(scope, losses, shares));
  add_over_replicas(scope, sums, count + 1);
  for (int i = 0; i < count; i++) out_gradients[i] = sums[i];
  pdv_tensor *mean = sums[count];
  pdvi_bytes_free(sums);
  return mean;
}

void pdvi_tape_rerun(pdv_scope *scope, const pdv_backward *backward, pdv_tensor *const *inputs) {
  int count = backward->input_count;
  pdv_tensor **xs = pdvi_scope_list(scope, (size_t)count + backward->output_count);
  pdv_error *error = xs ? pdvi_tape_watch(scope, NULL, 0) : pdvi_out_of_memory();
  pdvi_tape *tape = error ? NULL : pdvi_tape_of(scope);
  /* A tensor that is given twice gets its whole gradient once. */
  for (int i = 0; !error && i < count; i++) {
    if (!backward->is_wanted[i] || pdvi_tape_find(tape, inputs[i]) != PDVI_NONE) continue;
    xs[i] = inputs[i];
    error = pdvi_tape_watch(scope, &xs[i], 1);
  }
  if (!error) {
    tape->is_rerun = true;
    pdvi_request request = {.op = pdvi_registry_find(&scope->context->registry, backward->op),
                            .name = backward->op,
                            .inputs = inputs,
                            .input_count = count,
                            .attrs = backward->attrs,
                            .attr_count = backward->attr_count,
                            .outputs = xs + count,
                            .output_count = backward->output_count,
                            .has_captures = true};
    pdvi_scope_results(scope, pdvi_execute(scope, &request), xs + count, backward->output_count);
    question q = {xs + count, backward->upstreams, backward->output_count, xs, count, false};
    if (!pdv_scope_error(scope)) error = differentiate(scope, &q, backward->gradients);
  }
  pdv_scope_fail(scope, error);
  pdvi_bytes_free(xs);
}
