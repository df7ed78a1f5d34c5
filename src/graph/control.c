/* An op's inputs are any condition, the arguments, what its first function has captured, and what
 * its second has. Callers leave the captures out, and they are added here. */
#include "graph/control.h"

#include <string.h>

#include <pardev/gradient.h>
#include <pardev/variable.h>

#include "base/text.h"
#include "graph/body.h"
#include "graph/runner.h"
#include "graph/tape.h"
#include "runtime/attrs.h"
#include "runtime/executor.h"
#include "runtime/frame.h"
#include "runtime/recorder.h"
#include "runtime/turns.h"

#define REFUSE(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

typedef enum control_kind { CALL, COND, WHILE } control_kind;

/* The attributes that name each one's functions. */
static const pdv_attr_def function_attrs[][2] = {
    [CALL] = {{"function", PDV_ATTR_TEXT, true}},
    [COND] = {{"if_true", PDV_ATTR_TEXT, true}, {"if_false", PDV_ATTR_TEXT, true}},
    [WHILE] = {{"test", PDV_ATTR_TEXT, true}, {"body", PDV_ATTR_TEXT, true}}};

static control_kind kind_of(const char *op) {
  return op[0] == 'w' ? WHILE : op[1] == 'o' ? COND : CALL;
}

static int function_count(control_kind kind) { return kind == CALL ? 1 : 2; }

static int first_argument(control_kind kind) { return kind == COND; }

static int captures_of(const pdvi_function *function) {
  return function ? function->capture_count : 0;
}

/* A recorded `cond` may name a branch that is yet to be added, which is how one recurses. */
static const pdvi_function *model_of(const pdvi_body *body) {
  return body->functions[0] ? body->functions[0] : body->functions[1];
}

/* Where feed `index` of function `which` is among the op's inputs. */
static int input_for(control_kind kind, const pdvi_body *body, int which, int index) {
  bool is_capture = index >= body->functions[which]->parameter_count;
  return first_argument(kind) + index + (is_capture && which ? captures_of(body->functions[0]) : 0);
}

static pdv_error *check_feeds(const pdv_call *call, control_kind kind, int which) {
  const pdvi_body *body = pdvi_body_of(call);
  const pdvi_function *function = body->functions[which];
  int given = call->job->input_count - first_argument(kind) - captures_of(body->functions[0]) -
              captures_of(body->functions[1]);
  if (given != function->parameter_count)
    return REFUSE("\"%s\" takes %d inputs, not %d", function->name, function->parameter_count,
                  given);
  for (int i = 0; i < function->parameter_count + function->capture_count; i++) {
    const pdvi_value *wanted = pdvi_function_feed(function, i);
    const pdv_tensor *input = call->tensors[input_for(kind, body, which, i)];
    if (input->array.dtype != wanted->dtype || (wanted->is_variable && !input->is_variable))
      return REFUSE("input %d of \"%s\" must be a %s %s, not a %s %s", i, function->name,
                    pdv_dtype_name(wanted->dtype), wanted->is_variable ? "variable" : "tensor",
                    pdv_dtype_name(input->array.dtype), input->is_variable ? "variable" : "tensor");
  }
  return NULL;
}

static pdv_error *check_results(pdv_call *call, control_kind kind, int which) {
  const pdvi_function *function = pdvi_body_of(call)->functions[which];
  if (kind == WHILE && which == 0)
    return function->result_count == 1 && pdvi_function_result(function, 0) == PDV_BOOL
               ? NULL
               : REFUSE("the test \"%s\" must return one bool", function->name);
  if (function->result_count != call->job->output_count)
    return REFUSE("\"%s\" has %d results, not %d", function->name, function->result_count,
                  call->job->output_count);
  for (int i = 0; i < function->result_count; i++) {
    pdv_dtype dtype = pdvi_function_result(function, i);
    if (kind == WHILE &&
        (i >= function->parameter_count || pdvi_function_feed(function, i)->is_variable))
      return REFUSE("result %d of \"%s\" has no plain input to replace", i, function->name);
    pdv_dtype wanted = kind == WHILE ? pdvi_function_feed(function, i)->dtype
                                     : pdvi_function_result(model_of(pdvi_body_of(call)), i);
    if (dtype != wanted)
      return REFUSE("result %d of \"%s\" is %s, but must be %s", i, function->name,
                    pdv_dtype_name(dtype), pdv_dtype_name(wanted));
    pdv_call_set_dtype(call, i, dtype);
  }
  return NULL;
}

static pdv_error *check_dtypes(pdv_call *call) {
  control_kind kind = kind_of(call->job->name);
  if (kind == COND && call->tensors[0]->array.dtype != PDV_BOOL)
    return REFUSE("condition is %s, but must be bool",
                  pdv_dtype_name(call->tensors[0]->array.dtype));
  pdv_error *error = NULL;
  for (int which = 0; !error && which < function_count(kind); which++) {
    if (!pdvi_body_of(call)->functions[which]) continue;
    error = check_feeds(call, kind, which);
    if (!error) error = check_results(call, kind, which);
  }
  return error;
}

/* Runs one of the body's functions on the op's `inputs`. */
static pdv_error *run_function(pdv_scope *scope, control_kind kind, const pdvi_body *body,
                               int which, pdv_tensor *const *inputs, pdv_tensor **out_results) {
  pdvi_function *function = body->functions[which];
  int count = function->parameter_count + function->capture_count;
  unsigned flags = pdvi_plan_flags_for(scope);
  if (kind == CALL && body->is_lockstep) flags |= PDVI_PLAN_LOCKSTEP;
  pdv_tensor **feeds = pdvi_bytes_new(scope->runner->records, (size_t)count * sizeof *feeds);
  pdvi_run run = {.feeds = feeds};
  pdv_error *error =
      feeds ? pdvi_function_plan(scope->context, function, flags, &run.plan) : pdvi_out_of_memory();
  for (int i = 0; !error && i < count; i++) {
    feeds[i] = inputs[input_for(kind, body, which, i)];
    if (feeds[i]->is_variable && !pdvi_function_feed(function, i)->is_variable)
      feeds[i] = pdv_read(scope, feeds[i]);
    error = pdv_error_retain(pdv_scope_error(scope));
  }
  if (!error)
    error = pdvi_run_plan(scope, &run, out_results);
  else if (function->may_meet)
    pdvi_scope_fail_replica(scope, error);
  pdvi_bytes_free(feeds);
  return error;
}

static pdv_error *read_condition(pdv_scope *scope, pdv_tensor *condition, bool *out_holds) {
  int rank = 0;
  int64_t dims[PDV_MAX_RANK];
  pdv_error *error = pdvi_scope_resolve(scope, condition, "condition", &condition);
  if (!error) error = pdv_tensor_wait(condition, scope);
  if (!error) error = pdv_tensor_shape(condition, &rank, dims);
  for (int axis = 0; !error && axis < rank; axis++)
    if (dims[axis] != 1)
      error = REFUSE("the condition must have one element, not shape %s",
                     pdvi_format_shape(rank, dims).text);
  uint8_t byte = 0;
  if (!error) error = pdv_tensor_read(condition, &byte, sizeof byte);
  *out_holds = byte;
  return error;
}

static pdv_error *run_call(pdv_scope *scope, const pdvi_body *body, const pdvi_request *request) {
  return run_function(scope, CALL, body, 0, request->inputs, request->outputs);
}

static pdv_error *run_cond(pdv_scope *scope, const pdvi_body *body, const pdvi_request *request) {
  bool holds = false;
  pdv_error *error = read_condition(scope, request->inputs[0], &holds);
  if (error && pdvi_body_may_meet(body)) pdvi_scope_fail_replica(scope, error);
  return error ? error : run_function(scope, COND, body, !holds, request->inputs, request->outputs);
}

/* Each turn has a scope of its own, so that a long loop holds no more than a short one. */
static pdv_error *run_turn(pdv_scope *parent, const pdvi_body *body, const pdvi_request *request,
                           pdv_tensor **state, bool *out_goes_on) {
  pdv_scope *scope = pdv_scope_nest(parent);
  pdv_tensor *condition = NULL;
  pdv_error *error = pdv_scope_poll(scope);
  if (!error) error = run_function(scope, WHILE, body, 0, state, &condition);
  if (!error) error = read_condition(scope, condition, out_goes_on);
  pdv_tensor_release(condition);
  if (!error && *out_goes_on) error = run_function(scope, WHILE, body, 1, state, request->outputs);
  for (int i = 0; !error && *out_goes_on && i < request->output_count; i++) {
    pdv_tensor_release(state[i]);
    state[i] = request->outputs[i];
    request->outputs[i] = NULL;
  }
  pdv_error_release(pdv_scope_close(scope));
  return error;
}

static pdv_error *run_while(pdv_scope *scope, const pdvi_body *body, const pdvi_request *request) {
  int carried = request->output_count;
  pdv_tensor **state =
      pdvi_bytes_new(scope->runner->records, (size_t)request->input_count * sizeof *state);
  pdv_error *error = state ? NULL : pdvi_out_of_memory();
  for (int i = 0; state && i < request->input_count; i++) {
    state[i] = i < carried ? NULL : request->inputs[i];
    if (!error && i < carried) error = pdvi_value_now(scope, request->inputs[i], &state[i]);
  }
  for (bool goes_on = true; !error && goes_on;)
    error = run_turn(scope, body, request, state, &goes_on);
  for (int i = 0; !error && i < carried; i++) request->outputs[i] = pdv_tensor_retain(state[i]);
  if (state) pdvi_tensors_release(state, carried);
  pdvi_bytes_free(state);
  if (error && pdvi_body_may_meet(body)) pdvi_scope_fail_replica(scope, error);
  return error;
}

/* Returns the name of one that is missing, or NULL. */
static const char *look_up(pdv_context *context, control_kind kind, const pdv_attr *attrs,
                           int attr_count, pdvi_body *body) {
  const char *missing = NULL;
  for (int i = 0; i < function_count(kind); i++) {
    const char *name = pdvi_attrs_find(attrs, attr_count, function_attrs[kind][i].name)->text;
    if (!(body->functions[i] = pdvi_library_find(context, name))) missing = name;
  }
  return missing;
}

static pdv_error *find_functions(pdv_scope *scope, const pdvi_request *request, pdvi_body *body) {
  control_kind kind = kind_of(request->name);
  const char *missing = look_up(scope->context, kind, request->attrs, request->attr_count, body);
  bool can_wait = kind == COND && model_of(body) && pdvi_scope_is_symbolic(scope);
  return missing && !can_wait ? pdvi_no_such_function(missing) : NULL;
}

static uint64_t captures_key_of(const pdvi_body *body) {
  uint64_t key = 0;
  for (int i = 0; i < PDVI_COUNT_OF(body->functions); i++)
    key = pdvi_mix_captures(key, body->functions[i] ? body->functions[i]->captures_key : 0);
  return key | 1;
}

/* A recorded op has the captures of that time among its inputs. They would not do for a function
 * that has been added under the same name since, unless it has captured the same. */
static pdv_error *match_captures(const pdvi_body *body, pdvi_request *request) {
  uint64_t key = captures_key_of(body);
  if (!request->captures_key) request->captures_key = key;
  if (request->captures_key == key) return NULL;
  const pdvi_function *first = model_of(body);
  const pdvi_function *last = body->functions[1] ? body->functions[1] : first;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "\"%s%s%s\" captures other tensors than it did when this op was recorded; "
                       "record it again, or pass them as inputs",
                       first->name, last == first ? "" : "\" or \"",
                       last == first ? "" : last->name);
}

static pdv_error *add_captures(pdv_scope *scope, const pdvi_body *body, pdvi_request *request,
                               pdv_tensor ***out_list) {
  int added = captures_of(body->functions[0]) + captures_of(body->functions[1]);
  int count = request->input_count;
  if (!added || request->has_captures) return NULL;
  pdv_tensor **list =
      pdvi_bytes_new(scope->runner->records, (size_t)(count + added) * sizeof *list);
  if (!list) return pdvi_out_of_memory();
  if (count) memcpy(list, request->inputs, (size_t)count * sizeof *list);
  for (int which = 0; which < PDVI_COUNT_OF(body->functions); which++) {
    const pdvi_function *function = body->functions[which];
    for (int i = 0; i < captures_of(function); i++)
      list[count++] = pdvi_function_capture(function, i);
  }
  request->inputs = *out_list = list;
  request->input_count = count;
  request->has_captures = true;
  return NULL;
}

/* A replica's scope would copy a plain tensor, but a parallel scope refuses one. */
static pdv_error *perform_on_device(pdv_scope *scope, const pdvi_request *request) {
  const pdvi_body *body = request->callback->arg;
  control_kind kind = kind_of(request->name);
  bool is_parallel = scope->device && scope->device->has_team;
  for (int which = 0; is_parallel && which < function_count(kind); which++) {
    const pdvi_function *function = body->functions[which];
    for (int i = 0; i < function->parameter_count + function->capture_count; i++) {
      int index = input_for(kind, body, which, i);
      const pdv_tensor *input = index < request->input_count ? request->inputs[index] : NULL;
      if (!function->must_be_parallel[i] || !input || !input->device ||
          pdvi_device_is_custom(input->device) || pdvi_tensor_poison(input))
        continue;
      return REFUSE("%s %d of \"%s\" is on %s, not on this parallel device; use pdv_replicate to "
                    "give every replica a copy, or pdv_shard to split it",
                    i < function->parameter_count ? "input" : "captured tensor",
                    i < function->parameter_count ? i : i - function->parameter_count,
                    function->name, input->device->short_name.text);
    }
  }
  /* Planned now, or each replica would do it. */
  pdv_error *error = is_parallel && kind == CALL
                         ? pdvi_function_plan(scope->context, body->functions[0],
                                              PDVI_PLAN_LOCKSTEP, &(const pdvi_plan *){NULL})
                         : NULL;
  return error ? error : pdvi_body_perform(scope, request);
}

/* Nothing of it has run. A call's collectives are known, and so can still take their numbers; how
 * many a branch or a loop would have made is not. */
static void keep_in_step(pdv_scope *parent, control_kind kind, const pdvi_body *body,
                         pdv_error *error) {
  if (!parent->within || (body && model_of(body) && !pdvi_body_may_meet(body))) return;
  if (kind != CALL || !body || !body->functions[0] || parent->call_depth >= PDV_MAX_CALL_DEPTH) {
    pdvi_scope_fail_replica(parent, error);
    return;
  }
  pdv_scope *scope = pdv_scope_nest(parent);
  if (scope->context) scope->call_depth++;
  pdv_scope_fail(scope, pdv_error_retain(error));
  pdvi_skip_plan(scope, atomic_load(&body->functions[0]->plans[0]));
  pdv_error_release(pdv_scope_close(scope));
}

static pdv_error *perform(pdv_scope *scope, const pdvi_request *given) {
  static pdvi_body_fn *const bodies[] = {[CALL] = run_call, [COND] = run_cond, [WHILE] = run_while};
  control_kind kind = kind_of(given->name);
  if (scope->within && scope->root->is_closed) return pdvi_scope_check(scope);
  pdvi_request request = *given;
  pdvi_callback callback = {0};
  pdv_tensor **inputs = NULL;
  pdv_error *error = pdvi_context_check_process(scope->context);
  /* The functions come first, since even an op that is refused must account for them. */
  if (!error) error = pdvi_request_check_attrs(&request);
  if (!error) error = pdvi_body_attach(scope, bodies[kind], &request, &callback);
  pdvi_body *body = callback.arg;
  if (!error) error = find_functions(scope, &request, body);
  error = pdvi_error_first(pdvi_scope_check(scope), error);
  if (!error) error = pdvi_request_check_form(&request);
  if (!error) error = match_captures(body, &request);
  if (!error) error = add_captures(scope, body, &request, &inputs);
  if (!error) {
    if (!pdvi_frame_of(scope)) body->step = pdvi_new_step_id(scope->context);
    error = pdvi_tape_sees_inside(scope, kind == CALL)
                ? pdvi_body_run_here(scope, &request)
                : pdvi_offer(scope->recorder, scope, &request, perform_on_device);
  }
  /* A job that has taken the body may have freed it. */
  bool has_started = body && (!callback.release || body->has_started);
  if (error && !has_started) keep_in_step(scope, kind, body, error);
  if (error && !has_started) pdvi_skip_turn(scope, given, error);
  pdvi_body_detach(&callback);
  pdvi_bytes_free(inputs);
  return error ? pdvi_error_locate(error, request.name, NULL, -1) : NULL;
}

bool pdvi_control_wants_variable(const char *op, const pdvi_body *body, int input) {
  control_kind kind = kind_of(op);
  bool wants = false;
  for (int which = 0; which < function_count(kind); which++) {
    const pdvi_function *function = body->functions[which];
    int index = input - first_argument(kind);
    if (which && index >= function->parameter_count) {
      index -= captures_of(body->functions[0]);
      if (index < function->parameter_count) continue;
    }
    if (index >= 0 && index < function->parameter_count + function->capture_count)
      wants |= pdvi_function_feed(function, index)->is_variable;
  }
  return wants;
}

bool pdvi_control_find_callees(pdv_context *context, const pdvi_node *node,
                               pdvi_function *out_callees[2]) {
  pdvi_body body = {0};
  bool are_sound = true;
  /* The op that runs a gradient rule has the attributes of the op that it is the rule of. */
  for (control_kind kind = CALL; node->op->role == PDVI_RUNS_OPS && kind <= WHILE; kind++) {
    bool names_them = true;
    for (int i = 0; i < function_count(kind); i++)
      names_them &= !!pdvi_attrs_find(node->attrs, node->attr_count, function_attrs[kind][i].name);
    if (!names_them) continue;
    are_sound = !look_up(context, kind, node->attrs, node->attr_count, &body) &&
                (!node->captures_key || node->captures_key == captures_key_of(&body));
    break;
  }
  memcpy(out_callees, body.functions, sizeof body.functions);
  return are_sound;
}

void pdvi_control_mark_computed_on(pdv_context *context, const pdvi_node *node, bool *by_value) {
  if (node->op->perform != perform) return;
  control_kind kind = kind_of(node->op->def.name);
  pdvi_body body = {0};
  look_up(context, kind, node->attrs, node->attr_count, &body);
  for (int which = 0; which < function_count(kind); which++) {
    const pdvi_function *function = body.functions[which];
    for (int i = 0; function && i < function->parameter_count + function->capture_count; i++) {
      int index = input_for(kind, &body, which, i);
      if (function->must_be_parallel[i] && index < node->input_count)
        by_value[node->inputs[index]] = true;
    }
  }
  pdvi_body_release_functions(&body);
}

/* Runs the op again, on copies of the variables as they were, under a tape that sees inside it. */
static void rerun_for_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdvi_request request = {
      .name = backward->op, .attrs = backward->attrs, .attr_count = backward->attr_count};
  control_kind kind = kind_of(backward->op);
  pdvi_body body = {0};
  size_t count = (size_t)backward->input_count;
  pdv_tensor **inputs = pdvi_bytes_new(scope->runner->records, count * sizeof *inputs);
  pdv_error *error = inputs ? find_functions(scope, &request, &body) : pdvi_out_of_memory();
  if (!error) memcpy(inputs, backward->inputs, count * sizeof *inputs);
  for (int which = 0; !error && which < function_count(kind); which++) {
    const pdvi_function *function = body.functions[which];
    for (int i = 0; i < function->parameter_count + function->capture_count; i++) {
      size_t index = (size_t)input_for(kind, &body, which, i);
      if (index >= count || !pdvi_function_feed(function, i)->is_variable ||
          inputs[index]->is_variable)
        continue;
      pdv_tensor *copy = pdv_variable(scope, inputs[index]);
      for (size_t j = 0; j < count; j++)
        if (backward->inputs[j] == backward->inputs[index]) inputs[j] = copy;
    }
  }
  pdv_scope_fail(scope, error);
  if (!error) pdvi_tape_rerun(scope, backward, inputs);
  pdvi_body_release_functions(&body);
  pdvi_bytes_free(inputs);
}

static const pdv_op_def ops[] = {
    [CALL] = {.name = "call", .summary = "A function's results", .inputs = {"inputs"}},
    [COND] = {.name = "cond",
              .summary = "The results of one of two functions",
              .inputs = {"condition", "inputs"},
              .min_inputs = 1},
    [WHILE] = {.name = "while",
               .summary =
                   "The first inputs, after body has replaced them for as long as test holds",
               .inputs = {"inputs"}}};

pdv_error *pdvi_control_register(pdv_context *context) {
  pdv_error *error = NULL;
  for (control_kind kind = CALL; !error && kind <= WHILE; kind++) {
    pdv_op_def op = ops[kind];
    op.max_inputs = PDV_MAX_INPUTS;
    op.output_count = PDV_ANY_COUNT;
    op.attrs = function_attrs[kind];
    op.attr_count = function_count(kind);
    op.flags = PDV_OP_COLLECTIVE | PDV_OP_IMPORTS | PDV_OP_GRADIENT_READS_SHAPES;
    op.dtype_rule = check_dtypes;
    op.gradient = rerun_for_gradient;
    error = pdvi_op_define_performed(context, op, PDVI_RUNS_OPS, perform);
  }
  return error;
}

/* A name that is too long is left without its NUL, which the op refuses. */
static void apply(pdv_scope *scope, control_kind kind, const char *const names[2],
                  pdv_tensor *const *inputs, int input_count, pdv_tensor **outputs,
                  int output_count) {
  pdv_attr attrs[2];
  for (int i = 0; i < function_count(kind); i++) {
    attrs[i] = (pdv_attr){.type = PDV_ATTR_TEXT};
    memcpy(attrs[i].name, function_attrs[kind][i].name, strlen(function_attrs[kind][i].name));
    if (names[i]) memcpy(attrs[i].text, names[i], strnlen(names[i], sizeof attrs[i].text));
  }
  pdvi_apply_many(scope, ops[kind].name, inputs, input_count, attrs, function_count(kind), outputs,
                  output_count);
}

/* With a copy of the inputs, after `condition` if the op has one: the outputs may be their array.
 */
static void apply_to_copy(pdv_scope *scope, control_kind kind, const char *const names[2],
                          pdv_tensor *condition, pdv_tensor *const *inputs, int input_count,
                          pdv_tensor **outputs, int output_count) {
  int first = first_argument(kind);
  bool is_list = (unsigned)input_count <= PDV_MAX_INPUTS && (inputs || !input_count);
  pdv_tensor **list = is_list ? pdvi_scope_list(scope, (size_t)first + input_count) : NULL;
  if (list && first) list[0] = condition;
  if (list && input_count) memcpy(list + first, inputs, (size_t)input_count * sizeof *list);
  apply(scope, kind, names, list, is_list ? first + input_count : input_count, outputs,
        output_count);
  pdvi_bytes_free(list);
}

void pdv_invoke(pdv_scope *scope, const char *function, pdv_tensor *const *inputs, int input_count,
                pdv_tensor **out_tensors, int output_count) {
  apply_to_copy(scope, CALL, (const char *[2]){function}, NULL, inputs, input_count, out_tensors,
                output_count);
}

void pdv_cond(pdv_scope *scope, pdv_tensor *condition, const char *if_true, const char *if_false,
              pdv_tensor *const *inputs, int input_count, pdv_tensor **out_tensors,
              int output_count) {
  apply_to_copy(scope, COND, (const char *[]){if_true, if_false}, condition, inputs, input_count,
                out_tensors, output_count);
}

void pdv_while(pdv_scope *scope, const char *test, const char *body, pdv_tensor *const *inputs,
               int input_count, pdv_tensor **out_tensors, int output_count) {
  apply_to_copy(scope, WHILE, (const char *[]){test, body}, NULL, inputs, input_count, out_tensors,
                output_count);
}
