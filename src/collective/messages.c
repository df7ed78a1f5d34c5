#include "collective/messages.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "collective/link.h"
#include "runtime/attrs.h"
#include "runtime/executor.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"

typedef struct route {
  pdvi_address address;  /* with a reference to its mailbox */
  pdvi_assembly *abroad; /* the meeting, if the peer is in another process */
  /* The sender's, if the mailbox ends with this run and so nothing can come once it has left. */
  const struct pdvi_departure *departure;
} route;

static int64_t number_in(const pdv_attr *attrs, int count, const char *name) {
  const pdv_attr *attr = pdvi_attrs_find(attrs, count, name);
  return attr ? attr->i : 0;
}

static pdv_error *find_mailbox(pdvi_assembly *assembly, const pdv_scope *scope, int64_t step,
                               route *way) {
  scope = pdvi_scope_for_messages(scope);
  way->address.step = step;
  way->address.space = step                            ? PDVI_OF_STEP
                       : assembly && scope->is_replica ? PDVI_OF_RUN
                                                       : PDVI_OF_SCOPE;
  if (step) return pdvi_step_mailbox(scope->context, step, &way->address.mailbox);
  if (!assembly || !scope->is_replica) return pdvi_scope_mailbox(scope, &way->address.mailbox);
  pdvi_assembly_lock(assembly);
  if (!assembly->mailbox) assembly->mailbox = pdvi_mailbox_create();
  way->address.mailbox = pdvi_mailbox_retain(assembly->mailbox);
  pdvi_assembly_unlock(assembly);
  way->departure = &assembly->departures[way->address.key.from];
  return way->address.mailbox ? NULL : pdvi_out_of_memory();
}

/* `call` is the op's own, or the one that its scope runs in. */
static pdv_error *find_route(const pdv_call *call, const pdv_scope *scope, const pdv_attr *attrs,
                             int attr_count, bool is_send, route *out_route) {
  pdvi_assembly *assembly = pdvi_assembly_of(call);
  int self = pdv_call_replica(call);
  int count = pdv_call_replica_count(call);
  int64_t peer = number_in(attrs, attr_count, "peer");
  if (number_in(attrs, attr_count, "relative")) peer = (self + peer % count + count) % count;
  if (peer < 0 || peer >= count)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "peer is %" PRId64 ", but the replicas are 0 to %d",
                         peer, count - 1);
  *out_route = (route){.address.key = {assembly ? assembly->device : NULL,
                                       is_send ? self : (int)peer, is_send ? (int)peer : self, ""}};
  const pdv_attr *key = pdvi_attrs_find(attrs, attr_count, "key");
  if (key && key->type == PDV_ATTR_TEXT)
    memcpy(out_route->address.key.name, key->text, strlen(key->text) + 1);

  pdv_error *error = find_mailbox(assembly, scope, number_in(attrs, attr_count, "step"), out_route);
  if (assembly && assembly->fleet && !pdvi_fleet_is_here(assembly->fleet, (int)peer))
    out_route->abroad = assembly;
  return error;
}

/* One of `tensor` and `failure` is NULL. */
static pdv_error *send_along(const route *way, pdv_tensor *tensor, pdv_error *failure,
                             pdv_executor *executor) {
  pdv_error *aborted = pdvi_mailbox_check(way->address.mailbox);
  if (aborted) return pdv_error_retain(aborted);
  if (way->abroad)
    return way->abroad->fleet->linker->send(way->abroad, &way->address, tensor, failure, executor);
  /* Tensors are immutable, so the message is the tensor itself. */
  return pdvi_mailbox_send(way->address.mailbox, &way->address.key, tensor, failure,
                           executor->records);
}

static pdv_error *route_of_call(const pdv_call *call, bool is_send, route *out_route) {
  const pdvi_job *job = call->job;
  return find_route(call, job->scope, job->attrs, job->attr_count, is_send, out_route);
}

static pdv_error *run_send(pdv_call *call) {
  route way;
  pdv_error *error = route_of_call(call, true, &way);
  if (error) return error;
  error = send_along(&way, call->tensors[0], NULL, call->executor);
  if (!error) pdvi_job_note_met(call->job);
  pdvi_mailbox_release(way.address.mailbox);
  return error;
}

static bool is_sender(const void *key, int rank) { return rank == ((const pdvi_key *)key)->from; }

/* One turn of the wait. */
static pdv_error *await_sender(const route *way, const pdvi_letter *letter, pdvi_patience *patience,
                               pdvi_waiter *waiter) {
  int from = way->address.key.from;
  pdvi_assembly *abroad = way->abroad;
  /* Another process's replica may fail in this very op, and then sends nothing in it. */
  const struct pdvi_departure *sender = abroad ? &abroad->departures[from] : way->departure;
  bool has_left = sender && atomic_load(&sender->has_left) && (way->departure || sender->error);
  for (bool has_more = abroad; has_more && !atomic_load(&letter->is_filled);) {
    pdv_error *error =
        abroad->fleet->linker->fetch(abroad, &way->address, patience->member->executor, &has_more);
    if (error) return error;
  }
  if (atomic_load(&letter->is_filled)) return NULL;
  if (has_left)
    return sender->error ? pdvi_blame(sender->error, from)
                         : pdvi_returned_error(&patience->label, from);
  return pdvi_patience_pause(patience, waiter, abroad);
}

static pdv_error *await_letter(pdv_call *call, const route *way, pdvi_letter *letter) {
  pdvi_member member = {
      .place = {NULL, way->address.key.to, way->address.key.to, pdv_call_replica_count(call)},
      .job = call->job,
      .deadline = call->job->deadline,
      .context = call->device->context,
      .executor = call->executor};
  pdvi_patience patience = {
      &member, {"recv", way->address.key.name, 0}, is_sender, &way->address.key, 0};
  const pdvi_assembly *assembly = pdvi_assembly_of(call);
  pdvi_waiter waiter = pdvi_waiter_at(&letter->is_filled, !assembly || assembly->everyone->crowded);
  pdv_error *error = NULL;
  int64_t began = pdvi_trace_clock();
  while (!error && !atomic_load(&letter->is_filled))
    error = await_sender(way, letter, &patience, &waiter);
  if (began) pdvi_member_trace_wait(&member, assembly ? way->address.key.from : -1, began);
  if (error && pdvi_mailbox_withdraw(way->address.mailbox, letter)) return error;
  pdv_error_release(error);
  return letter->error;
}

static pdv_error *take_delivery(pdv_call *call, const pdvi_key *key, pdv_tensor *sent) {
  pdv_tensor *received = pdvi_call_outputs(call)[0];
  if (sent->array.dtype != received->array.dtype)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "replica %d sent \"%s\" as %s, but %s is expected", key->from, key->name,
                         pdv_dtype_name(sent->array.dtype), pdv_dtype_name(received->array.dtype));
  pdvi_tensor_copy_shape(received, sent);
  if (sent->device != received->device) return pdvi_fill_from(call->executor, received, sent, 0);
  pdvi_tensor_share(received, sent);
  return NULL;
}

static pdv_error *run_recv(pdv_call *call) {
  route way;
  pdv_error *error = route_of_call(call, false, &way);
  if (error) return error;
  pdvi_job_note_met(call->job);
  pdvi_letter letter;
  pdvi_mailbox_receive(way.address.mailbox, &way.address.key, &letter);
  error = await_letter(call, &way, &letter);
  if (!error) error = take_delivery(call, &way.address.key, letter.tensor);
  pdv_tensor_release(letter.tensor);
  pdvi_mailbox_release(way.address.mailbox);
  return error;
}

void pdvi_messages_skip(pdv_scope *scope, bool is_send, const pdv_attr *attrs, int attr_count,
                        pdv_error *error) {
  /* A receive that was called off leaves its message to the next, as when it is already waiting. */
  pdv_code code = pdv_error_code(error);
  if (!pdvi_attrs_find(attrs, attr_count, "peer") ||
      (!is_send && (code == PDV_CANCELLED || code == PDV_DEADLINE_EXCEEDED)))
    return;
  route way = {0};
  pdv_error *lost = find_route(scope->within, scope, attrs, attr_count, is_send, &way);
  if (!lost) {
    pdv_error *blamed = pdvi_blame(error, way.address.key.from);
    if (is_send)
      lost = send_along(&way, NULL, blamed, scope->runner);
    else
      pdvi_mailbox_skip(way.address.mailbox, &way.address.key, scope->runner->records);
    pdv_error_release(blamed);
    pdvi_mailbox_release(way.address.mailbox);
  }
  pdv_error_release(lost);
}

static pdv_error *recv_dtype(pdv_call *call) {
  pdv_call_set_dtype(call, 0, (pdv_dtype)pdv_call_int(call, "dtype", PDV_NO_DTYPE));
  return NULL;
}

pdv_error *pdvi_messages_register(pdv_context *context) {
  static const pdv_attr_def attrs[] = {{"peer", PDV_ATTR_INT, true},
                                       {"relative", PDV_ATTR_BOOL, false},
                                       {"key", PDV_ATTR_TEXT, false},
                                       {"step", PDV_ATTR_INT, false},
                                       {"dtype", PDV_ATTR_DTYPE, true}};
  pdv_op_def send = {.name = "send",
                     .summary =
                         "Hands x to a replica; a relative peer counts from this one, in a ring",
                     .inputs = {"x"},
                     .min_inputs = 1,
                     .attrs = attrs,
                     .attr_count = PDVI_COUNT_OF(attrs) - 1,
                     .flags = PDV_OP_COLLECTIVE};
  pdv_op_def recv = {.name = "recv",
                     .summary = "Waits for what a replica sends under the key",
                     .output_count = 1,
                     .attrs = attrs,
                     .attr_count = PDVI_COUNT_OF(attrs),
                     .flags = PDV_OP_COLLECTIVE,
                     .dtype_rule = recv_dtype};
  pdv_error *error = pdvi_op_define(context, send, PDVI_SENDS, (pdv_kernel_def){.run = run_send});
  return error ? error
               : pdvi_op_define(context, recv, PDVI_RECEIVES, (pdv_kernel_def){.run = run_recv});
}
