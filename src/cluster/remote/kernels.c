/* The kernels of a remote device. The op's rules have run here, so the worker need not be waited
 * for unless the scope is sync, the op is stateful, or only its kernel knows an output's shape. */
#include "cluster/remote/client.h"
#include "cluster/remote/crews.h"
#include "runtime/executor.h"
#include "runtime/transfer.h"

/* The built-in ops whose one kernel serves every device, through its table. They run here. */
static const char *const own_ops[PDVI_OWN_OPS] = {
    "identity", "reshape",       "stop_gradient", "replicate", "shard",     "variable",
    "read",     "assign",        "allreduce",     "grouped",   "allgather", "broadcast",
    "alltoall", "reducescatter", "barrier",       "join",      "send",      "recv"};

void pdvi_client_find_own_ops(pdvi_client *client) {
  for (int i = 0; i < PDVI_OWN_OPS; i++)
    client->own_ops[i] = pdvi_registry_find(&client->context->registry, own_ops[i]);
}

static const pdvi_kernel *own_kernel(const pdvi_op *op) {
  return pdvi_op_kernel(op, PDVI_ANY_TYPE, PDV_FLOAT32);
}

static pdv_error *check_sees_inputs(const pdv_call *call) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < call->job->input_count; i++) {
    const pdv_device *source = pdvi_call_given_input(call, i)->device;
    if (source != call->device)
      error = pdvi_outlet_check_sees(pdvi_outlet_of_device(call->device), source);
  }
  return error;
}

/* The runtime leaves the inputs of an op that imports them where they are. */
static pdv_error *import_inputs(pdv_call *call) {
  for (int i = 0; i < call->job->input_count; i++) {
    if (call->tensors[i]->device == call->device) continue;
    pdv_error *error =
        pdvi_clone(call->executor, call->tensors[i], call->device, &call->tensors[i]);
    if (error) return error;
    pdvi_call_keep(call, call->tensors[i]);
  }
  return NULL;
}

static void describe(pdv_call *call, pdvi_errand *errand) {
  const pdvi_job *job = call->job;
  errand->outlet = pdvi_outlet_of_device(call->device);
  errand->executor = call->executor;
  errand->limit = (pdvi_limit){.call = call};
  errand->order.op = job->name;
  errand->order.attrs = job->attrs;
  errand->order.attr_count = (uint8_t)job->attr_count;
  errand->order.input_count = job->input_count;
  errand->order.output_count = job->output_count;
  errand->order.crew = 0;
  errand->order.origin = (pdvi_origin){0};
  errand->inputs = call->tensors;
  errand->is_variable = NULL;
  errand->updated_inputs = job->op->def.updated_inputs;
  errand->outputs = pdvi_call_outputs(call);
  errand->out_writes = NULL;
  pdvi_errand_place(errand, call);
}

static bool may_queue(const pdv_call *call, const pdvi_job *outermost) {
  uint32_t flags = call->job->op->def.flags | outermost->op->def.flags;
  if (!outermost->reporter || flags & PDV_OP_STATEFUL) return false;
  for (int i = 0; i < call->job->output_count; i++)
    if (pdvi_call_outputs(call)[i]->storage == PDVI_HOLDS_NOTHING) return false;
  return true;
}

/* The rule runs again with the kernel. */
static bool are_shapes_known(pdv_call *call) {
  const pdv_op_def *op = &call->job->op->def;
  if (!op->shape_rule) return false;
  pdv_error *error = op->shape_rule(call);
  pdv_error_release(error);
  for (int i = 0; i < call->job->output_count; i++)
    if (pdvi_call_outputs(call)[i]->array.rank == PDVI_NO_SHAPE) return false;
  return !error;
}

bool pdvi_remote_is_brief(pdv_call *call) {
  if (!call->kernel || call->job->op->def.flags & PDV_OP_STATEFUL) return false;
  for (int i = 0; i < call->job->input_count; i++) {
    const pdv_tensor *input = call->tensors[i];
    if (input->device != call->device || input->is_variable ||
        pdvi_tensor_state(input) != PDVI_READY)
      return false;
  }
  return are_shapes_known(call) && pdvi_outlet_has_room(pdvi_outlet_of_device(call->device));
}

static pdv_error *run_there(pdv_call *call) {
  uint32_t flags = call->job->op->def.flags;
  if (flags & PDV_OP_COLLECTIVE && call->in_team)
    return pdv_error_new(PDV_UNIMPLEMENTED, "a kernel on a worker cannot meet the other replicas");
  pdvi_errand errand;
  describe(call, &errand);
  pdv_error *error = check_sees_inputs(call);
  if (!error && flags & PDV_OP_IMPORTS) error = import_inputs(call);
  if (!error && flags & PDV_OP_STATEFUL) error = pdvi_outlet_check_earlier(errand.outlet, call);
  if (error) return error;
  const pdvi_job *outermost = pdvi_job_outermost(call->job);
  return may_queue(call, outermost) ? pdvi_errand_queue(&errand, outermost)
                                    : pdvi_errand_run(&errand);
}

/* Groups and messages are known only here, and a barrier has nothing to move. */
static bool suits_crew(const pdv_call *call) {
  return call->job->input_count && !pdv_call_int(call, "group", 0) &&
         !pdv_call_attr(call, "peer") && pdvi_crew_suits(call);
}

static pdv_error *run_collective(pdv_call *call) {
  pdvi_errand errand;
  describe(call, &errand);
  const pdv_device *whole = pdvi_job_call(pdvi_job_outermost(call->job))->device;
  pdv_error *error = pdvi_outlet_check_sees_all(errand.outlet, whole);
  if (!error) error = pdvi_outlet_check_earlier(errand.outlet, call);
  if (error) return error;
  return suits_crew(call) ? pdvi_crew_run(call, &errand) : own_kernel(call->job->op)->def.run(call);
}

static pdv_error *run_here(pdv_call *call) {
  pdvi_outlet *outlet = pdvi_outlet_of_device(call->device);
  pdv_error *error = pdvi_link_check(outlet->link);
  if (!error) error = check_sees_inputs(call);
  /* A variable must not lose its value for one that turns out to have failed. */
  if (!error && call->job->op->role == PDVI_REPLACES_VARIABLE) {
    error = pdvi_outlet_drain(outlet, call->tensors[1], (pdvi_limit){.call = call});
    if (!error) error = pdvi_outlet_check_earlier(outlet, call);
  }
  return error ? error : own_kernel(call->job->op)->def.run(call);
}

const pdvi_kernel *pdvi_remote_kernel(const pdv_device *device, const pdvi_op *op) {
  static const pdvi_kernel there = {.type_id = PDVI_ANY_TYPE, .def.run = run_there};
  static const pdvi_kernel collective = {.type_id = PDVI_ANY_TYPE, .def.run = run_collective};
  static const pdvi_kernel here = {.type_id = PDVI_ANY_TYPE,
                                   .def = {.flags = PDV_KERNEL_OWN_OUTPUTS, .run = run_here}};
  const pdvi_client *client = pdvi_outlet_of_device(device)->link->client;
  for (int i = 0; i < PDVI_OWN_OPS; i++)
    if (client->own_ops[i] == op) return op->def.flags & PDV_OP_COLLECTIVE ? &collective : &here;
  return pdvi_op_has_callback(op) ? NULL : &there;
}
