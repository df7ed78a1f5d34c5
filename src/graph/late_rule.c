/* The op takes the forward op's inputs, outputs and upstreams, and gives the wanted gradients. Its
 * attributes are that op's, and then two of its own. */
#include "graph/late_rule.h"

#include <string.h>

#include "base/text.h"
#include "custom_device/pack.h"
#include "graph/body.h"
#include "graph/tape.h"
#include "ops/shapes.h"
#include "runtime/executor.h"

enum { OWN_ATTRS = 2 };

/* The first names the op. The second has its counts, and then a bit for each wanted input. Inputs
 * beyond those bits are wanted if they are floats. */
enum { INPUT_COUNT, OUTPUT_COUNT, FIRST_MASK, MASKED_INPUTS = 64 * (PDV_MAX_RANK - FIRST_MASK) };

static bool has_gradient(const pdv_attr *layout, int index, const pdv_tensor *input) {
  if (index >= MASKED_INPUTS) return pdvi_is_float(input->array.dtype);
  return (uint64_t)layout->ints[FIRST_MASK + index / 64] >> index % 64 & 1U;
}

static pdv_error *check_dtypes(pdv_call *call) {
  const pdvi_job *job = call->job;
  const pdv_attr *own =
      job->attr_count >= OWN_ATTRS ? &job->attrs[job->attr_count - OWN_ATTRS] : NULL;
  bool is_good = own && own[0].type == PDV_ATTR_TEXT && own[1].type == PDV_ATTR_INTS &&
                 own[1].count == PDV_MAX_RANK;
  const pdvi_op *op =
      is_good ? pdvi_registry_find(&job->scope->context->registry, own[0].text) : NULL;
  int64_t inputs = op ? own[1].ints[INPUT_COUNT] : 0;
  int64_t outputs = op ? own[1].ints[OUTPUT_COUNT] : 0;
  is_good = op && op->def.gradient && (uint64_t)inputs <= PDV_MAX_INPUTS && outputs > 0 &&
            outputs <= PDV_MAX_OUTPUTS && inputs + 2 * outputs == job->input_count;
  int count = 0;
  for (int i = 0; is_good && i < inputs; i++)
    if (has_gradient(&own[1], i, call->tensors[i]))
      pdv_call_set_dtype(call, count++, call->tensors[i]->array.dtype);
  pdvi_request forward = {.op = op,
                          .inputs = call->tensors,
                          .input_count = (int)inputs,
                          .attrs = job->attrs,
                          .attr_count = job->attr_count - OWN_ATTRS,
                          .outputs = call->tensors,
                          .output_count = (int)outputs};
  if (is_good && count == job->output_count) return pdvi_request_check_form(&forward);
  return pdv_error_new(PDV_INVALID_ARGUMENT, "only pdv_gradients can make this op");
}

pdv_error *pdvi_check_gradient_dtype(const pdv_backward *backward, int index) {
  pdv_dtype given = backward->gradients[index]->array.dtype;
  pdv_dtype wanted = backward->inputs[index]->array.dtype;
  if (given == wanted) return NULL;
  return pdv_error_new(PDV_INTERNAL, "the gradient rule of %s gave a %s for input %d, a %s",
                       backward->op, pdv_dtype_name(given), index, pdv_dtype_name(wanted));
}

static pdv_error *check_gradient(const pdv_backward *backward, int index) {
  pdv_array input;
  pdv_array gradient;
  pdv_error *error = pdvi_check_gradient_dtype(backward, index);
  if (!error) error = pdv_tensor_shape(backward->inputs[index], &input.rank, input.dims);
  if (!error) error = pdv_tensor_shape(backward->gradients[index], &gradient.rank, gradient.dims);
  if (error || pdvi_has_shape(&gradient, input.rank, input.dims)) return error;
  return pdv_error_new(PDV_INTERNAL,
                       "the gradient rule of %s gave shape %s for input %d, of shape %s",
                       backward->op, pdvi_format_shape(gradient.rank, gradient.dims).text, index,
                       pdvi_format_shape(input.rank, input.dims).text);
}

static pdv_error *run_rule(pdv_scope *scope, const pdvi_body *body, const pdvi_request *request) {
  (void)body;
  const pdv_attr *own = &request->attrs[request->attr_count - OWN_ATTRS];
  const pdvi_op *op = pdvi_registry_find(&scope->context->registry, own[0].text);
  int inputs = (int)own[1].ints[INPUT_COUNT];
  int outputs = (int)own[1].ints[OUTPUT_COUNT];
  size_t tensor_count = (size_t)request->input_count + inputs;
  pdv_tensor **tensors = pdvi_bytes_new(scope->runner->records,
                                        tensor_count * sizeof *tensors + inputs * sizeof(bool));
  if (!tensors) return pdvi_out_of_memory();
  pdv_tensor **gradients = tensors + request->input_count;
  bool *is_wanted = (bool *)(tensors + tensor_count);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < request->input_count; i++) {
    error = pdvi_scope_resolve(scope, request->inputs[i], "an input", &tensors[i]);
    if (!error && i >= inputs + outputs && !pdvi_is_float(tensors[i]->array.dtype))
      tensors[i] = NULL;
  }
  for (int i = 0; i < inputs; i++) {
    gradients[i] = NULL;
    is_wanted[i] = has_gradient(&own[1], i, request->inputs[i]);
  }
  pdv_backward backward = {
      sizeof backward, op->def.name, request->attrs,   request->attr_count - OWN_ATTRS, inputs,
      outputs,         tensors,      tensors + inputs, tensors + inputs + outputs,      is_wanted,
      gradients};
  if (!error) op->def.gradient(scope, &backward);
  for (int i = 0, count = 0; !error && i < inputs; i++) {
    if (!is_wanted[i]) continue;
    if (gradients[i] && !pdv_scope_error(scope)) error = check_gradient(&backward, i);
    pdv_tensor *gradient = gradients[i] ? gradients[i] : pdvi_zeros_like(scope, tensors[i]);
    request->outputs[count++] = pdv_tensor_retain(gradient);
  }
  if (!error) error = pdv_error_retain(pdv_scope_error(scope));
  if (error) pdvi_tensors_release(request->outputs, request->output_count);
  pdvi_bytes_free(tensors);
  return error;
}

static pdv_error *perform(pdv_scope *scope, const pdvi_request *given) {
  pdvi_request request = *given;
  pdvi_callback callback = {0};
  pdv_error *error = pdvi_scope_check(scope);
  if (!error) error = pdvi_body_attach(scope, run_rule, &request, &callback);
  if (!error)
    error = pdvi_tape_sees_inside(scope, false)
                ? pdvi_body_run_here(scope, &request)
                : pdvi_offer(scope->recorder, scope, &request, pdvi_body_perform);
  pdvi_body_detach(&callback);
  if (error && pdvi_op_is_stateful(given->op)) pdvi_scope_fail_replica(scope, error);
  return error;
}

/* The op that it stands for may be one of these, whose attributes need other names. */
static pdv_attr own_attr(const char *name, int position, pdv_attr_type type) {
  pdv_attr attr = {.name = {'_', (char)('0' + position / 10), (char)('0' + position % 10), '_'},
                   .type = type};
  memcpy(attr.name + 4, name, strlen(name));
  return attr;
}

void pdvi_apply_late_rule(pdv_scope *scope, const pdvi_op *op, const pdv_backward *backward) {
  int inputs = backward->input_count;
  int outputs = backward->output_count;
  if (inputs + 2 * outputs > PDV_MAX_INPUTS) {
    pdv_scope_fail(scope, pdv_error_new(PDV_INVALID_ARGUMENT,
                                        "the gradient of %s needs its %d inputs, its %d outputs "
                                        "and their gradients, but an op takes at most %d tensors",
                                        op->def.name, inputs, outputs, PDV_MAX_INPUTS));
    return;
  }
  size_t attr_bytes = (size_t)(backward->attr_count + OWN_ATTRS) * sizeof(pdv_attr);
  pdv_attr *attrs = pdvi_bytes_new(
      scope->runner->records, attr_bytes + 2 * (size_t)(inputs + outputs) * sizeof(pdv_tensor *));
  if (!attrs) {
    pdv_scope_fail(scope, pdvi_out_of_memory());
    return;
  }
  pdv_tensor **tensors = (pdv_tensor **)((char *)attrs + attr_bytes);
  pdv_tensor **gradients = tensors + inputs + 2 * outputs;
  pdv_attr *own = attrs + backward->attr_count;
  if (backward->attr_count)
    memcpy(attrs, backward->attrs, (size_t)backward->attr_count * sizeof *attrs);
  own[0] = own_attr("op", backward->attr_count, PDV_ATTR_TEXT);
  memcpy(own[0].text, op->def.name, strnlen(op->def.name, sizeof own[0].text));
  own[1] = own_attr("layout", backward->attr_count + 1, PDV_ATTR_INTS);
  own[1].count = PDV_MAX_RANK;
  own[1].ints[INPUT_COUNT] = inputs;
  own[1].ints[OUTPUT_COUNT] = outputs;
  int count = 0;
  for (int i = 0; i < inputs; i++) {
    tensors[i] = backward->inputs[i];
    if (i < MASKED_INPUTS && backward->is_wanted[i])
      own[1].ints[FIRST_MASK + i / 64] |= (int64_t)(UINT64_C(1) << i % 64);
    count += has_gradient(&own[1], i, tensors[i]);
  }
  for (int i = 0; i < outputs; i++) {
    tensors[inputs + i] = backward->outputs[i];
    tensors[inputs + outputs + i] =
        backward->upstreams[i] ? backward->upstreams[i] : backward->outputs[i];
  }
  pdvi_apply_many(scope, op->def.flags & PDV_OP_COLLECTIVE ? "joint_backward" : "backward", tensors,
                  inputs + 2 * outputs, attrs, backward->attr_count + OWN_ATTRS, gradients, count);
  for (int i = 0; i < inputs; i++)
    if (has_gradient(&own[1], i, tensors[i])) backward->gradients[i] = *gradients++;
  pdvi_bytes_free(attrs);
}

static void rerun_rule(pdv_scope *scope, const pdv_backward *backward) {
  pdvi_tape_rerun(scope, backward, backward->inputs);
}

pdv_error *pdvi_late_rules_register(pdv_context *context) {
  pdv_op_def op = {.name = "backward",
                   .summary = "Runs a gradient rule that reads shapes; pdv_gradients makes it",
                   .inputs = {"tensors"},
                   .min_inputs = 1,
                   .max_inputs = PDV_MAX_INPUTS,
                   .output_count = PDV_ANY_COUNT,
                   .flags = PDV_OP_IMPORTS | PDV_OP_GRADIENT_READS_SHAPES,
                   .dtype_rule = check_dtypes,
                   .gradient = rerun_rule};
  pdv_error *error = pdvi_op_define_performed(context, op, PDVI_RUNS_OPS, perform);
  op.name = "joint_backward";
  op.summary = "The same as backward, for a rule that may meet the other replicas";
  op.flags |= PDV_OP_COLLECTIVE;
  return error ? error : pdvi_op_define_performed(context, op, PDVI_RUNS_OPS, perform);
}
