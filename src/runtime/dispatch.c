/* The course of one call: prepared, started, and ended by its last hold. */
#include "base/error.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/queue.h"
#include "runtime/scope.h"
#include "runtime/tracing.h"

static bool invokes_callback(const pdv_call *call) {
  return pdvi_op_has_callback(call->job->op) && call->device->replica_count == 1 &&
         (call->in_team || !call->device->has_team);
}

__attribute__((noinline)) static pdv_error *invoke_callback(pdv_call *call) {
  pdv_scope *scope = pdvi_scope_open_within(call);
  if (!pdv_scope_error(scope)) {
    scope->is_replica = scope->is_lent = true;
    call->job->callback.run(scope, call->job->callback.arg);
    scope->is_lent = false;
  }
  return pdv_scope_close(scope);
}

__attribute__((noinline)) static pdv_error *check_copy(const pdv_call *call, int index) {
  const pdvi_job *job = call->job;
  const pdv_tensor *input = call->tensors[index];
  const char *name = pdv_call_input_name(call, index);
  const char *from = input->device->short_name.text;
  const char *to = call->device->short_name.text;
  if (pdvi_device_is_custom(input->device) || pdvi_has_bit(job->op->def.updated_inputs, index))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "input %d (%s) is on %s, and cannot move to %s",
                         index, name, from, to);
  if (job->op->def.flags & (PDV_OP_MAY_COPY | PDV_OP_IMPORTS)) return NULL;
  if (job->copy_policy == PDV_COPY_EXPLICIT ||
      (job->copy_policy == PDV_COPY_SILENT_FOR_INT32 && input->array.dtype != PDV_INT32))
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "input %d (%s) is on %s, and the copy policy forbids moving it to %s; use "
                         "pdv_copy",
                         index, name, from, to);
  if (job->copy_policy == PDV_COPY_WARN) {
    pdv_event event = {.kind = PDV_EVENT_COPY,
                       .replica = -1,
                       .op = job->name,
                       .device = call->device->full_name.text};
    pdvi_events_send(&call->device->context->events, event, "%s copies input %d (%s) from %s to %s",
                     job->name, index, name, from, to);
  }
  return NULL;
}

pdv_error *pdvi_call_prepare(pdv_call *call) {
  const pdvi_job *job = call->job;
  pdv_device *device = call->device;
  if (pdvi_events_wanted(&device->context->events, PDV_EVENT_PLACEMENT)) {
    pdv_event event = {.kind = PDV_EVENT_PLACEMENT,
                       .replica = -1,
                       .op = job->name,
                       .device = device->full_name.text};
    pdvi_events_send(&device->context->events, event, "%s runs on %s", job->name,
                     device->short_name.text);
  }
  if (pdvi_device_is_custom(device) || pdvi_op_has_callback(job->op)) return NULL;
  if (!call->kernel) call->kernel = pdvi_call_kernel_on(call, device);
  if (!call->kernel) return pdvi_no_kernel_error(call, device);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < job->input_count; i++)
    if (call->tensors[i]->device != device) error = check_copy(call, i);
  return error;
}

pdv_error *pdvi_call_locate(const pdv_call *call, pdv_error *error) {
  return pdvi_error_locate(error, call->job->name, call->device->short_name.text,
                           call->in_team ? call->replica : -1);
}

/* Takes `error`. The scope hears at once, so that this replica's next stateful op is stopped. */
void pdvi_call_record_failure(pdv_call *call, pdv_error *error) {
  const pdvi_job *job = call->job;
  pthread_mutex_t *lock = &call->device->context->failure_lock;
  pthread_mutex_lock(lock);
  for (pdv_call *at = call; at; at = at->parent)
    at->error = pdvi_error_prefer(at->error, pdv_error_retain(error));
  if (job->reporter) pdvi_scope_stop(job->scope, job->sequence, error);
  pthread_mutex_unlock(lock);
  pdv_error_release(error);
}

static pdv_error *interruption(const pdv_call *call) {
  pdv_error *error = pdvi_job_cancellation(call->job, true);
  return !error && pdvi_is_past(call->job->deadline) ? pdvi_deadline_error() : error;
}

pdv_error *pdv_call_poll(const pdv_call *call) {
  pdvi_yield(PDVI_POLL);
  return call ? interruption(call) : pdvi_null_argument(__func__, "call");
}

pdv_error *pdvi_call_pause(const pdv_call *call, pdvi_waiter *waiter) {
  pdv_error *error = interruption(call);
  if (!error) pdvi_waiter_pause(waiter, call->job->deadline);
  return error;
}

pdv_error *pdvi_call_earlier_failure(const pdv_call *call) {
  const pdvi_job *job = call->job;
  const pdv_scope *scope = job->scope;
  while (scope && atomic_load(&scope->stopped_at) >= job->sequence) scope = scope->parent;
  if (!scope) return NULL;
  pthread_mutex_lock(&call->device->context->failure_lock);
  pdv_error *error = pdv_error_retain(scope->stop_error);
  pthread_mutex_unlock(&call->device->context->failure_lock);
  return error;
}

static pdv_error *await_input(const pdv_call *call, pdv_tensor *input) {
  /* Parts that exist are already queued, each ahead of the child that will read it. Other inputs
   * may depend on work that would land behind that child, so it must not be the one to wait. */
  if (call->device->table.flags & PDV_DEVICE_FANS_OUT && input->device == call->device &&
      pdvi_tensor_parts(input))
    return NULL;
  pdvi_waiter waiter = pdvi_tensor_waiter(input);
  pdv_error *error = NULL;
  while (!error && pdvi_tensor_is_pending(input))
    error = pdvi_in_done_callback() ? pdv_tensor_wait(input, NULL) : pdvi_call_pause(call, &waiter);
  return error;
}

/* Nearly every call: nothing can have stopped it, and it has nothing to wait for. */
static bool is_clear_to_run(const pdv_call *call) {
  const pdvi_job *job = call->job;
  if (call->error || job->deadline != PDVI_NEVER || job->scope->within) return false;
  for (const pdv_scope *scope = job->scope; scope; scope = scope->parent)
    if (atomic_load(&scope->cancelled) || atomic_load(&scope->stopped_at) != PDVI_NOT_STOPPED)
      return false;
  if (job->reporter && job->ticket < atomic_load(&job->reporter->cancelled_before)) return false;
  for (int i = 0; i < job->input_count; i++)
    if (pdvi_tensor_state(call->tensors[i]) != PDVI_READY) return false;
  return true;
}

/* False if the call is skipped, in which case it has its error. */
__attribute__((noinline)) static bool admit(pdv_call *call) {
  const pdvi_job *job = call->job;
  if (call->error) return false;
  pdv_error *error = pdvi_job_cancellation(job, false);
  if (!error && pdvi_is_past(job->deadline)) error = pdvi_deadline_error();
  pdv_error *inherited = NULL;
  for (int i = 0; !error && !inherited && i < job->input_count; i++) {
    pdv_tensor *input = call->tensors[i];
    if (pdvi_tensor_state(input) == PDVI_READY) continue;
    error = await_input(call, input);
    if (!error) inherited = pdv_error_retain(pdvi_tensor_poison(input));
  }
  /* A variable may lack an update that the failure stopped, so its readers are stopped too. */
  if (!error && !inherited && job->reporter && pdvi_job_depends_on_order(job))
    inherited = pdvi_call_earlier_failure(call);
  if (inherited) pdvi_call_record_failure(call, inherited);
  pdvi_call_fail(call, error);
  return !error && !inherited;
}

static inline pdv_error *carry_out(pdv_call *call) {
  if (call->kernel) return pdvi_is_tracing() ? pdvi_trace_kernel(call) : pdvi_kernel_run(call);
  if (invokes_callback(call)) return invoke_callback(call);
  return call->device->table.execute(call->device->state, call);
}

pdv_error *pdvi_call_start(pdv_call *call) {
  if (!is_clear_to_run(call) && !admit(call)) return NULL;
  pdv_device *device = call->device;
  if (call->executor->cache_generation !=
      atomic_load_explicit(&device->context->cache_generation, memory_order_relaxed))
    pdvi_queues_tidy(call->executor);
  pdvi_intercept_fn *intercept =
      atomic_load_explicit(&device->context->intercept, memory_order_relaxed);
  return intercept ? intercept(call, carry_out) : carry_out(call);
}

void pdvi_call_run(pdv_call *call) {
  pdvi_call_fail(call, pdvi_call_start(call));
  pdvi_call_drop_hold(call);
}

void pdvi_call_serve(pdv_call *call) {
  pdvi_yield(PDVI_STEP);
  atomic_store_explicit(&call->progress, PDVI_STARTED, memory_order_relaxed);
  pdvi_call_fail(call, pdvi_call_start(call));
  if (call->job->op->def.flags & PDV_OP_STATEFUL) {
    pdvi_waiter waiter = pdvi_waiter_at(&call->holds, true);
    while (atomic_load(&call->holds) > 1) pdvi_waiter_pause(&waiter, PDVI_NEVER);
  }
  pdvi_call_drop_hold(call);
}

/* An unknown op's outputs learn their dtypes from their parts. */
static pdv_error *join_dtypes(pdv_tensor *output, int index) {
  pdv_tensor **parts = pdvi_tensor_parts(output);
  output->array.dtype = parts[0]->array.dtype;
  output->is_variable = parts[0]->is_variable;
  for (int i = 1; i < output->device->component_count; i++)
    if (parts[i]->array.dtype != output->array.dtype)
      return pdv_error_new(PDV_INTERNAL, "output %d is %s on component 0 but %s on component %d",
                           index, pdv_dtype_name(output->array.dtype),
                           pdv_dtype_name(parts[i]->array.dtype), i);
  return NULL;
}

static void finish_custom(pdv_call *call) {
  const pdvi_job *job = call->job;
  /* An input that was pending at the fan-out may since have failed as a whole, though the parts
   * that this call read are sound. */
  for (int i = 0; call->children && i < job->input_count; i++) {
    pdv_error *poison = pdvi_tensor_poison(call->tensors[i]);
    if (poison) pdvi_call_record_failure(call, pdv_error_retain(poison));
  }
  for (int i = 0; !call->error && i < job->output_count; i++) {
    pdv_tensor *output = pdvi_call_outputs(call)[i];
    if (!pdvi_tensor_parts(output) && output->storage == PDVI_HOLDS_NOTHING)
      pdvi_call_fail(call, pdv_error_new(PDV_INTERNAL, "the device did not set output %d", i));
    else if (call->children && job->op->role == PDVI_UNKNOWN_OP)
      pdvi_call_fail(call, join_dtypes(output, i));
  }
}

void pdvi_call_release_resources(pdv_call *call) {
  for (pdv_tensor *tensor; (tensor = call->temporaries);) {
    call->temporaries = (pdv_tensor *)tensor->block.next;
    pdv_tensor_release(tensor);
  }
  if (!call->queue) return;
  if (call->kernel) pdvi_kernel_state_release(call->kernel_state);
  pdvi_queue_release(call->queue);
}

static void finish(pdv_call *call);

/* A runner that waits for the others keeps its own hold, so it is woken when one is left. */
static void drop_shared_hold(pdv_call *call) {
  int before = atomic_fetch_sub(&call->holds, 1);
  if (before == 1) finish(call);
  if (before == 2) pdvi_wake(&call->holds);
}

static void finish(pdv_call *call) {
  pdvi_job *job = call->job;
  if (call->kernel)
    pdvi_kernel_finish(call);
  else
    finish_custom(call);
  if (call->temporaries || call->queue) pdvi_call_release_resources(call);
  for (int i = 0; i < job->output_count; i++) {
    if (job->reporter)
      pdvi_tensor_publish(pdvi_call_outputs(call)[i], call->error);
    else
      pdvi_tensor_settle(pdvi_call_outputs(call)[i], call->error);
  }
  if (!call->parent) {
    pdvi_job_finish(job);
    return;
  }
  /* The meeting first: it gives those waiting in a collective the cause, not a cancellation. */
  if (call->in_team && job->owns_meeting)
    job->meeting->table->leave(job->meeting, call->replica, call->error);
  if (call->error && !atomic_exchange(&job->failed, true)) pdvi_wake_all();
  atomic_store_explicit(&call->progress, PDVI_DONE, memory_order_relaxed);
  drop_shared_hold(call->parent);
}

void pdvi_call_drop_hold(pdv_call *call) {
  if (atomic_load(&call->holds) == 1)
    finish(call);
  else
    drop_shared_hold(call);
}

void pdv_call_defer(pdv_call *call) {
  if (call) atomic_fetch_add(&call->holds, 1);
}

void pdv_call_finish(pdv_call *call, pdv_error *error) {
  if (!call) {
    pdv_error_release(error);
    return;
  }
  pdvi_call_fail(call, error);
  pdvi_call_drop_hold(call);
}
