#include "graph/tape.h"

#include <string.h>

#include "base/error.h"
#include "ops/gradients.h"
#include "runtime/context.h"
#include "runtime/executor.h"

static bool is_followed(const pdvi_tape *tape, int value) {
  return value != PDVI_NONE && !pdvi_producer(tape->recording.graph, value)->tensor &&
         pdvi_is_float(tape->recording.graph->values[value].dtype);
}

int pdvi_tape_find(const pdvi_tape *tape, const pdv_tensor *handle) {
  int value = PDVI_NONE;
  do value = pdvi_recording_value_after(&tape->recording, handle, value);
  while (value != PDVI_NONE && !is_followed(tape, value));
  return value;
}

static bool passes_values_on(const pdvi_request *request) {
  const pdvi_op *op = request->op;
  if (request->output_count <= 0) return op && strcmp(op->def.name, "send") == 0;
  return !op || (op->role != PDVI_MAKES_VARIABLE && op->def.gradient != pdvi_no_gradient);
}

static bool is_of_interest(const pdvi_tape *tape, const pdvi_request *request) {
  if (!tape->recording.graph || !request->inputs || request->input_count > PDV_MAX_INPUTS ||
      !passes_values_on(request))
    return false;
  for (int i = 0; i < request->input_count; i++)
    if (is_followed(tape, pdvi_recording_latest(&tape->recording, request->inputs[i]))) return true;
  return false;
}

/* Unpacking a part again gives the same handle, which must stay one value. */
static bool is_unpacked_again(const pdvi_tape *tape, const pdvi_request *request) {
  if (!request->op || request->op->role != PDVI_UNPACKS || !request->attrs) return false;
  int value = pdvi_recording_latest(&tape->recording, request->outputs[0]);
  const pdvi_node *node = value == PDVI_NONE ? NULL : pdvi_producer(tape->recording.graph, value);
  return node && node->op == request->op && node->attrs[0].i == request->attrs[0].i &&
         tape->recording.handles[node->inputs[0]] == request->inputs[0];
}

/* An op's rule runs where it did. A function may return an input, which can be anywhere. */
static pdv_device *place_of(const pdvi_tape *tape, const pdv_scope *scope,
                            const pdvi_request *request) {
  if (tape->recording.base.is_symbolic || !request->output_count ||
      (scope->device && request->op && request->op->role == PDVI_RUNS_OPS))
    return scope->device;
  return request->outputs[0]->device;
}

static pdv_error *note(pdvi_tape *tape, const pdv_scope *scope, const pdvi_request *request) {
  if (is_unpacked_again(tape, request)) return NULL;
  pdvi_request noted = *request;
  if (!request->op) {
    pdvi_arena *arena = &tape->recording.graph->arena;
    pdvi_op *stand_in = pdvi_arena_take(arena, 1, sizeof *stand_in);
    if (!stand_in || !(stand_in->def.name = pdvi_arena_copy_text(arena, request->name)))
      return pdvi_out_of_memory();
    noted.op = stand_in;
  }
  return pdvi_recording_add_op(&tape->recording, &noted, place_of(tape, scope, request));
}

/* The value is lent by the tape. */
static pdv_error *note_read(pdvi_tape *tape, pdv_scope *scope, pdv_tensor *variable,
                            pdv_tensor **out_value) {
  pdv_tensor *value = NULL;
  pdvi_request request = {.op = pdvi_registry_find(&scope->context->registry, "read"),
                          .name = "read",
                          .inputs = &variable,
                          .input_count = 1,
                          .outputs = &value,
                          .output_count = 1};
  pdv_error *error = pdvi_offer(tape->recording.base.below, scope, &request, pdvi_execute_job);
  if (!error) error = note(tape, scope, &request);
  *out_value = value;
  pdv_tensor_release(value);
  return error;
}

/* A rule needs each variable as the op saw it. */
static pdv_error *snapshot(pdvi_tape *tape, pdv_scope *scope, const pdvi_request *request,
                           pdv_tensor **out_inputs) {
  pdvi_op_role role = request->op ? request->op->role : PDVI_UNKNOWN_OP;
  bool keeps_variables =
      role == PDVI_READS_VARIABLE || role == PDVI_UNPACKS || role == PDVI_CROSSES_DEVICES;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < request->input_count; i++) {
    pdv_tensor *input = out_inputs[i] = request->inputs[i];
    if (keeps_variables || !input || !input->is_variable) continue;
    int first = 0;
    while (request->inputs[first] != input) first++;
    if (first < i)
      out_inputs[i] = out_inputs[first];
    else
      error = note_read(tape, scope, input, &out_inputs[i]);
  }
  return error;
}

/* Writes go to copies of the variables, and collectives are repeated by all. */
static bool can_repeat(const pdvi_op *op) {
  if (!op) return false;
  const char *name = op->def.name;
  if (!pdvi_op_is_stateful(op) || op->def.updated_inputs || strcmp(name, "assert") == 0)
    return true;
  return op->def.flags & PDV_OP_COLLECTIVE && strcmp(name, "send") != 0 &&
         strcmp(name, "recv") != 0 && strcmp(name, "join") != 0;
}

/* An op that runs others is noted whole, so those are kept from the tape. */
static pdv_error *pass_on(pdvi_recorder *self, pdv_scope *scope, const pdvi_request *request,
                          pdvi_perform_fn *perform) {
  if (!request->op || request->op->role != PDVI_RUNS_OPS)
    return pdvi_offer(self->below, scope, request, perform);
  pdvi_recorder *top = scope->recorder;
  scope->recorder = self->below;
  pdv_error *error = pdvi_offer(self->below, scope, request, perform);
  scope->recorder = top;
  return error;
}

static pdv_error *record(pdvi_recorder *self, pdv_scope *scope, const pdvi_request *request,
                         pdvi_perform_fn *perform) {
  pdvi_tape *tape = (pdvi_tape *)self;
  if (tape->is_rerun && tape->recording.graph && !can_repeat(request->op))
    return pdvi_error_located(
        PDV_UNIMPLEMENTED, -1,
        "the gradient of a cond or while runs it again, which would repeat %s", request->name);
  if (pdv_scope_error(scope) || !is_of_interest(tape, request))
    return pass_on(self, scope, request, perform);
  pdvi_request noted = *request;
  pdv_tensor **inputs =
      pdvi_bytes_new(scope->runner->records, (size_t)request->input_count * sizeof *inputs);
  noted.inputs = inputs;
  pdv_error *unnoted = inputs ? snapshot(tape, scope, request, inputs) : pdvi_out_of_memory();
  /* The op goes ahead even so, since the other replicas may be waiting in it. */
  pdv_error *error = pass_on(self, scope, request, perform);
  if (!error && !unnoted) unnoted = note(tape, scope, &noted);
  if (!error && unnoted) pdvi_tensors_release(request->outputs, request->output_count);
  pdvi_bytes_free(inputs);
  return pdvi_error_first(error, unnoted);
}

static void destroy(pdvi_recorder *self) {
  pdvi_recording_clear((pdvi_recording *)self);
  pdvi_bytes_free(self);
}

static pdvi_tape *live_tape(pdvi_recorder *recorder) {
  while (recorder && !(recorder->record == record && ((pdvi_recording *)recorder)->graph))
    recorder = recorder->below;
  return (pdvi_tape *)recorder;
}

pdvi_tape *pdvi_tape_of(const pdv_scope *scope) { return live_tape(scope->recorder); }

bool pdvi_tape_sees_inside(const pdv_scope *scope, bool is_call) {
  const pdvi_tape *tape = pdvi_tape_of(scope);
  return tape && (is_call || tape->is_rerun);
}

/* A scope adds to a tape of its own, and puts a new one over any that it has inherited. */
static pdvi_tape *own_tape(pdv_scope *scope) {
  pdvi_tape *tape = pdvi_tape_of(scope);
  if (tape && tape->owner == scope) return tape;
  /* Those that a nested scope has ended would pile up. */
  while (scope->recorder && scope->recorder->record == record &&
         !((pdvi_recording *)scope->recorder)->graph)
    pdvi_scope_set_recorder(scope, pdvi_recorder_retain(scope->recorder->below));
  if (!(tape = pdvi_bytes_new(scope->runner->records, sizeof *tape))) return NULL;
  pdvi_recorder base = {.is_symbolic = pdvi_scope_is_symbolic(scope),
                        .below = scope->recorder,
                        .record = record,
                        .destroy = destroy};
  if (!pdvi_recording_init(&tape->recording, base, scope->runner->records)) {
    pdvi_bytes_free(tape);
    return NULL;
  }
  tape->owner = scope;
  tape->is_rerun = false;
  scope->recorder = &tape->recording.base;
  return tape;
}

pdv_error *pdvi_tape_watch(pdv_scope *scope, pdv_tensor *const *xs, int count) {
  if (count < 0 || (count && !xs))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "count is negative, or xs is NULL");
  pdvi_tape *tape = own_tape(scope);
  pdv_error *error = tape ? NULL : pdvi_out_of_memory();
  for (int i = 0; !error && i < count; i++) {
    error = pdvi_scope_resolve(scope, xs[i], "one of xs", &(pdv_tensor *){NULL});
    if (!error && !pdvi_is_float(xs[i]->array.dtype))
      error = pdv_error_new(PDV_INVALID_ARGUMENT, "xs[%d] is %s, but only floats have gradients", i,
                            pdv_dtype_name(xs[i]->array.dtype));
    if (!error && pdvi_tape_find(tape, xs[i]) == PDVI_NONE)
      error = pdvi_recording_add_leaf(&tape->recording, (pdvi_node){0}, xs[i]);
  }
  return error;
}

void pdv_watch(pdv_scope *scope, pdv_tensor *const *xs, int count) {
  pdv_error *error = pdvi_scope_check(scope);
  if (!error && (error = pdvi_tape_watch(scope, xs, count)))
    error = pdvi_error_locate(error, __func__, NULL, -1);
  pdv_scope_fail(scope, error);
}
