/* From a request to a checked job, and from the job to its results. */
#include "runtime/job.h"

#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "runtime/attrs.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/recorder.h"
#include "runtime/scope.h"
#include "runtime/split_writes.h"
#include "runtime/turns.h"

enum { LONGEST_OP_NAME = 1024 };

static const pdvi_op unknown_op = {.def = {.name = "",
                                           .max_inputs = PDV_MAX_INPUTS,
                                           .output_count = PDV_ANY_COUNT,
                                           .flags = PDV_OP_STATEFUL},
                                   .role = PDVI_UNKNOWN_OP};

pdv_error *pdvi_request_check_attrs(const pdvi_request *request) {
  if ((unsigned)request->attr_count > PDV_MAX_ATTRS)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "attr_count is outside 0 to %d", PDV_MAX_ATTRS);
  if (request->attr_count && !request->attrs)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "attrs is NULL");
  const pdvi_op *op = request->op;
  bool takes_any = !op || (op->role == PDVI_RUNS_OPS && !op->def.attr_count);
  return pdvi_attrs_check(takes_any ? NULL : &op->def, request->attrs, request->attr_count);
}

pdv_error *pdvi_request_check_form(const pdvi_request *request) {
  const pdvi_op *op = request->op ? request->op : &unknown_op;
  const pdv_op_def *def = &op->def;
  if (request->input_count < def->min_inputs || request->input_count > def->max_inputs)
    return def->min_inputs == def->max_inputs
               ? pdv_error_new(PDV_INVALID_ARGUMENT, "it takes %d inputs, not %d", def->min_inputs,
                               request->input_count)
               : pdv_error_new(PDV_INVALID_ARGUMENT, "it takes %d to %d inputs, not %d",
                               def->min_inputs, def->max_inputs, request->input_count);
  if (request->output_count != def->output_count && def->output_count != PDV_ANY_COUNT)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "it has %d outputs, not %d", def->output_count,
                         request->output_count);
  if ((unsigned)request->output_count > PDV_MAX_OUTPUTS)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "output_count is outside 0 to %d", PDV_MAX_OUTPUTS);
  if ((request->input_count && !request->inputs) || (request->output_count && !request->outputs))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "inputs or out_tensors is NULL");
  return request->attr_count || def->attr_count ? pdvi_request_check_attrs(request) : NULL;
}

/* One record: the job, its root call, the inputs as given, the attributes, and any unknown name. */
static pdvi_job *new_job(pdv_scope *scope, const pdvi_request *request, const pdvi_op *op) {
  size_t call_end = pdvi_round_to_line(sizeof(pdvi_job)) +
                    pdvi_call_bytes(request->input_count + request->output_count);
  size_t inputs_end = call_end + (size_t)request->input_count * sizeof(pdv_tensor *);
  size_t attrs_end = inputs_end + (size_t)request->attr_count * sizeof(pdv_attr);
  size_t name_bytes = request->op ? 0 : strlen(request->name) + 1;
  pdvi_job *job = pdvi_record_new(scope->runner->records, attrs_end + name_bytes);
  if (!job) return NULL;
  char *record = (char *)job;
  const pdv_call *within = scope->within;
  job->op = op;
  job->scope = scope;
  job->reporter = NULL;
  job->deadline = scope->deadline;
  job->input_count = (int16_t)request->input_count;
  job->output_count = (int16_t)request->output_count;
  job->replica_count = (int16_t)(within ? within->job->replica_count : 0);
  job->attr_count = (int8_t)request->attr_count;
  job->copy_policy = (uint8_t)scope->copy_policy;
  job->attrs = (const pdv_attr *)(record + inputs_end);
  job->inputs = (pdv_tensor **)(record + call_end);
  job->meeting = within && within->in_team ? within->job->meeting : NULL;
  job->name = name_bytes ? memcpy(record + attrs_end, request->name, name_bytes) : op->def.name;
  job->clock = 0;
  atomic_init(&job->failed, false);
  atomic_init(&job->wrote, false);
  job->owns_meeting = job->met = job->holds_inputs = job->holds_device = job->abandoned = false;
  job->donated = request->donated;
  job->callback.arg = request->callback ? request->callback->arg : NULL; /* for a dtype rule */
  job->callback.release = NULL;
  job->fleet = within ? within->job->fleet : NULL;
  job->request = NULL;
  job->fanned_out = NULL;
  job->bound_for = NULL;
  job->shares_core = false;
  if (request->attr_count) memcpy(record + inputs_end, request->attrs, attrs_end - inputs_end);

  pdv_call *call = pdvi_job_call(job);
  pdvi_call_init(call, job, NULL, within ? within->replica : 0, within && within->in_team);
  call->executor = scope->runner;
  for (int i = 0; i < request->output_count; i++) pdvi_call_outputs(call)[i] = NULL;
  return job;
}

static pdv_error *take_inputs(pdvi_job *job, const pdvi_request *request) {
  pdv_call *call = pdvi_job_call(job);
  pdv_scope *scope = job->scope;
  for (int i = 0; i < request->input_count; i++) {
    pdv_tensor *input = request->inputs[i];
    bool is_plain = input && input->device && input->device->context == scope->context &&
                    !(scope->is_replica && input->device->depth);
    pdv_error *error =
        is_plain ? NULL : pdvi_scope_resolve(scope, input, pdv_call_input_name(call, i), &input);
    if (error) return error;
    /* Others may hold the whole, though only the whole holds this replica's part. */
    if (!is_plain && pdvi_has_bit(job->donated, i)) job->donated -= (uint8_t)(1U << i);
    if (pdvi_has_bit(job->op->def.updated_inputs, i) && !input->is_variable)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "%s must be a variable",
                           pdv_call_input_name(call, i));
    job->inputs[i] = call->tensors[i] = input;
  }
  return NULL;
}

static pdv_error *make_outputs(pdvi_job *job) {
  pdv_call *call = pdvi_job_call(job);
  bool is_known = job->op->role != PDVI_UNKNOWN_OP;
  pdv_dtype dtype = job->input_count && is_known ? job->inputs[0]->array.dtype : PDV_NO_DTYPE;
  for (int i = 0; i < job->output_count; i++) {
    pdv_tensor *output = pdvi_tensor_new(call->executor->records, NULL, dtype, 0);
    if (!output) return pdvi_out_of_memory();
    output->is_variable = job->op->role == PDVI_MAKES_VARIABLE;
    pdvi_call_outputs(call)[i] = output;
  }
  return NULL;
}

static pdv_error *check_one_dtype(const pdv_call *call) {
  for (int i = 1; i < call->job->input_count; i++) {
    pdv_dtype first = call->tensors[0]->array.dtype;
    pdv_dtype other = call->tensors[i]->array.dtype;
    if (other != first)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is %s, but %s is %s; cast one of them",
                           pdv_call_input_name(call, 0), pdv_dtype_name(first),
                           pdv_call_input_name(call, i), pdv_dtype_name(other));
  }
  return NULL;
}

static pdv_error *check_allowed_dtype(const pdv_call *call) {
  uint32_t allowed = call->job->op->def.dtypes;
  if (allowed & PDV_DTYPE_BIT(pdvi_call_dtype(call))) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is %s, but must be one of %s",
                       call->job->input_count ? pdv_call_input_name(call, 0) : "dtype",
                       pdv_dtype_name(pdvi_call_dtype(call)), pdvi_format_dtypes(allowed).text);
}

static pdv_error *settle_dtypes(pdvi_job *job) {
  pdv_call *call = pdvi_job_call(job);
  const pdv_op_def *def = &job->op->def;
  if (job->op->role == PDVI_UNKNOWN_OP) return NULL;
  pdv_error *error = job->input_count ? check_allowed_dtype(call) : NULL;
  if (!error) error = def->dtype_rule ? def->dtype_rule(call) : check_one_dtype(call);
  for (int i = 0; !error && i < job->output_count; i++)
    if ((unsigned)pdvi_call_outputs(call)[i]->array.dtype - PDV_BOOL > PDV_FLOAT64 - PDV_BOOL)
      error = pdv_error_new(PDV_INTERNAL, "its dtype rule gave output %d no dtype", i);
  return error || job->input_count ? error : check_allowed_dtype(call);
}

pdvi_job *pdvi_job_outermost(pdvi_job *job) {
  while (job->scope->within) job = job->scope->within->job;
  return job;
}

bool pdvi_job_depends_on_order(const pdvi_job *job) {
  if (job->op->def.flags & PDV_OP_STATEFUL) return true;
  for (int i = 0; i < job->input_count; i++)
    if (job->inputs[i]->is_variable) return true;
  return false;
}

void pdvi_job_hold_inputs(pdvi_job *job) {
  for (int i = 0; !job->holds_inputs && i < job->input_count; i++) pdvi_ref(&job->inputs[i]->refs);
  job->holds_inputs = true;
}

void pdvi_job_replace_input(pdvi_job *job, int index, pdv_tensor *input) {
  pdvi_job_hold_inputs(job);
  pdv_tensor_release(job->inputs[index]);
  job->inputs[index] = pdvi_job_call(job)->tensors[index] = input;
}

pdv_error *pdvi_job_cancellation(const pdvi_job *job, bool waiting) {
  if (waiting && atomic_load(&job->failed))
    return pdv_error_new(PDV_CANCELLED, "cancelled, because another replica failed");
  if (job->reporter && job->ticket < atomic_load(&job->reporter->cancelled_before))
    return pdv_error_new(PDV_CANCELLED, "the executor was cancelled");
  return pdvi_scope_cancellation(job->scope, waiting);
}

static void clear_call(pdv_call *call, bool has_tallies, pdvi_recycler *own) {
  if (has_tallies) pdvi_tallies_free(call);
  if (call->children) {
    /* A child's error is its parent's too, so sound leaves hold nothing and are left untouched. */
    bool hold_more = call->error || has_tallies || call->device->depth > 1;
    for (int i = 0; hold_more && i < call->children->count; i++)
      clear_call(pdvi_call_child(call, i), has_tallies, own);
    pdvi_record_free_to(own, call->children);
  }
  if (call->error) pdv_error_release(call->error);
}

void pdvi_job_destroy(pdvi_job *job) {
  pdv_call *call = pdvi_job_call(job);
  pdvi_recycler *own = job->reporter || job->abandoned ? NULL : job->scope->runner->records;
  if (job->owns_meeting) job->meeting->table->destroy(job->meeting, own);
  clear_call(call, pdvi_op_has_callback(job->op), own);
  if (job->callback.release) job->callback.release(job->callback.arg);
  for (int i = 0; i < job->output_count; i++) pdv_tensor_release(pdvi_call_outputs(call)[i]);
  for (int i = 0; job->holds_inputs && i < job->input_count; i++)
    pdv_tensor_release(job->inputs[i]);
  if (job->holds_device) pdv_device_release(call->device);
  if (job->request) pdvi_record_free(job->request);
  pdvi_record_free_to(own, job);
}

static pdv_error *make_job(pdv_scope *scope, const pdvi_request *request, pdvi_job **out_job) {
  const pdvi_op *op = request->op ? request->op : &unknown_op;
  if (!request->op && strnlen(request->name, LONGEST_OP_NAME) == LONGEST_OP_NAME)
    return pdvi_error_located(PDV_NOT_FOUND, -1, "no op is named \"%.60s...\"", request->name);
  pdv_error *error = pdvi_request_check_form(request);
  if (error) return error;
  pdvi_job *job = new_job(scope, request, op);
  if (!job) return pdvi_out_of_memory();
  error = take_inputs(job, request);
  if (!error) error = make_outputs(job);
  if (!error) error = settle_dtypes(job);
  if (error) {
    pdvi_job_destroy(job);
    return error;
  }
  *out_job = job;
  return NULL;
}

pdv_error *pdvi_request_outline(pdv_scope *scope, const pdvi_request *request) {
  pdvi_job *job = NULL;
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  error = make_job(scope, request, &job);
  if (!job) return pdvi_error_locate(error, request->name, NULL, -1);
  for (int i = 0; i < job->output_count; i++)
    request->outputs[i] = pdv_tensor_retain(pdvi_call_outputs(pdvi_job_call(job))[i]);
  pdvi_job_destroy(job);
  return NULL;
}

pdv_error *pdvi_job_make_unattended(pdv_scope *scope, const pdvi_op *op, pdvi_job **out_job) {
  pdv_error *error = pdvi_scope_check(scope);
  if (!error) error = make_job(scope, &(pdvi_request){.op = op, .name = op->def.name}, out_job);
  if (error) return error;
  pdvi_job *job = *out_job;
  pdvi_job_call(job)->device = pdv_device_retain(scope->device);
  pdvi_ref(&scope->refs);
  job->holds_device = job->abandoned = true;
  job->clock = atomic_fetch_add(&scope->context->update_clock, 1) + 1;
  return NULL;
}

/* Keeps a replica's collectives and variables in step with the other replicas'. */
static void account_for_replica(pdv_scope *scope, const pdvi_request *request, bool is_made,
                                bool met, pdv_error *error) {
  pdv_call *within = scope->within;
  if (!request->op || scope->root->is_closed || !within->in_team) return;
  pdvi_meeting *meeting = within->job->meeting;
  if (meeting && request->op->def.flags & PDV_OP_COLLECTIVE && !request->op->perform) {
    if (error && !met) meeting->table->skip(meeting, scope, request, error);
    /* A device that runs the op again in a scope of its own has used up the outer op's turn. */
    pdvi_job_note_met(within->job);
  }
  uint32_t updated = is_made && scope->is_replica ? request->op->def.updated_inputs : 0;
  for (; updated; updated &= updated - 1) {
    pdv_tensor *variable = request->inputs[__builtin_ctz(updated)];
    if (error)
      pdvi_tally_failed_write(within, variable);
    else
      pdvi_tally_writes(within, variable, 1);
  }
}

pdv_error *pdvi_execute_job(pdv_scope *scope, const pdvi_request *request) {
  pdvi_yield(PDVI_STEP);
  pdv_error *error = pdvi_scope_check(scope);
  bool met = false;
  bool is_made = false;
  if (!error) {
    pdvi_job *job = NULL;
    error = make_job(scope, request, &job);
    is_made = !error;
    if (!error && request->callback) {
      job->callback = *request->callback;
      request->callback->release = NULL;
    }
    if (!error) error = pdvi_job_run(job, request->outputs, &met);
    if (error) {
      bool in_team = pdvi_scope_is_in_team(scope);
      error = pdvi_error_locate(error, request->name, NULL, in_team ? scope->within->replica : -1);
    }
  }
  if (scope && scope->within) account_for_replica(scope, request, is_made, met, error);
  /* An op that performs itself does its own accounts, until a job takes its callback over. */
  if (error && !met && request->op && !(request->op->perform && !is_made))
    pdvi_skip_turn(scope, request, error);
  pdvi_yield(PDVI_STEP);
  return error;
}

pdv_error *pdvi_execute(pdv_scope *scope, const pdvi_request *request) {
  if (request->op && request->op->perform) return request->op->perform(scope, request);
  return pdvi_offer(scope ? scope->recorder : NULL, scope, request, pdvi_execute_job);
}

static const pdvi_op *find_op(const pdv_scope *scope, const char *name) {
  return scope && scope->context ? pdvi_registry_find(&scope->context->registry, name) : NULL;
}

pdv_error *pdv_execute(pdv_scope *scope, const char *op, pdv_tensor *const *inputs, int input_count,
                       const pdv_attr *attrs, int attr_count, pdv_tensor **out_tensors,
                       int output_count) {
  for (int i = 0; out_tensors && i < output_count && i < PDV_MAX_OUTPUTS; i++)
    out_tensors[i] = NULL;
  if (!op) return pdvi_null_argument(__func__, "op");
  pdvi_request request = {.op = find_op(scope, op),
                          .name = op,
                          .inputs = inputs,
                          .input_count = input_count,
                          .attrs = attrs,
                          .attr_count = attr_count,
                          .outputs = out_tensors,
                          .output_count = output_count};
  return pdvi_execute(scope, &request);
}

pdv_tensor *pdv_apply(pdv_scope *scope, const char *op, pdv_tensor *const *inputs, int input_count,
                      const pdv_attr *attrs, int attr_count) {
  if (!op) return pdv_scope_fail(scope, pdvi_null_argument(__func__, "op"));
  pdv_tensor *output = NULL;
  pdvi_request request = {.op = find_op(scope, op),
                          .name = op,
                          .inputs = inputs,
                          .input_count = input_count,
                          .attrs = attrs,
                          .attr_count = attr_count,
                          .outputs = &output,
                          .output_count = 1};
  if (request.op && !request.op->def.output_count) request.output_count = 0;
  pdv_error *error = pdvi_execute(scope, &request);
  return pdvi_scope_result(scope, error, output);
}

void pdvi_apply_many(pdv_scope *scope, const char *op, pdv_tensor *const *inputs, int input_count,
                     const pdv_attr *attrs, int attr_count, pdv_tensor **outputs,
                     int output_count) {
  pdv_error *error =
      pdv_execute(scope, op, inputs, input_count, attrs, attr_count, outputs, output_count);
  pdvi_scope_results(scope, error, outputs,
                     output_count < PDV_MAX_OUTPUTS ? output_count : PDV_MAX_OUTPUTS);
}
