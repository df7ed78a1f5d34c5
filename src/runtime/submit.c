/* Starting a job, and then waiting for it or leaving it to finish alone. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "runtime/async.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/scope.h"
#include "runtime/split_writes.h"
#include "runtime/turns.h"

/* After an interruption, replicas get this long to stop and to say why, which tells the user more
 * than that the caller gave up. */
#define GRACE_NANOSECONDS (PDVI_SECOND / 10)

/* A team's thread may hand work only to the teams beneath it, which have threads of their own. Any
 * other team may be waiting for this thread. */
static pdv_error *check_may_use_team(const pdv_call *call) {
  const pdv_call *within = call->job->scope->within;
  if (call->in_team
          ? within->device == call->device || pdvi_device_wraps(within->device, call->device)
          : pdvi_thread_may_use_teams())
    return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "a parallel device cannot be used from a replica's thread or a completion "
                       "callback; a replica has the scope that it was given");
}

/* One that is queued on a wrapper stays behind the others there. */
static void keep_order(pdvi_job *job) {
  pdv_device *device = pdvi_job_call(job)->device;
  bool is_queued = job->scope->executor && !(device->table.flags & PDV_DEVICE_FANS_OUT);
  if (!job->scope->within && !is_queued && pdvi_fleet_of(device))
    pdvi_await_turn(job->scope, device);
}

static pdv_error *place(pdvi_job *job) {
  pdv_call *call = pdvi_job_call(job);
  pdv_context *context = job->scope->context;
  pdv_error *error = context->handler(job);
  if (error) return error;
  pdv_device *device = call->device;
  for (int i = 0; i < job->output_count; i++) {
    pdvi_ref(&device->refs);
    pdvi_call_outputs(call)[i]->device = device;
    atomic_init(&pdvi_call_outputs(call)[i]->holds_device, true);
  }
  error = pdvi_device_check_present(device);
  if (!error && device->has_team) error = check_may_use_team(call);
  if (!error) error = pdvi_call_prepare(call);
  if (error) return pdvi_call_locate(call, error);
  if (job->op->def.flags & PDV_OP_COLLECTIVE) keep_order(job);
  if (job->op->def.updated_inputs || pdvi_op_has_callback(job->op))
    job->clock = call->in_team && job->scope->within->job->clock
                     ? job->scope->within->job->clock
                     : atomic_fetch_add(&context->update_clock, 1) + 1;
  return NULL;
}

/* A job that outlives its submission can no longer borrow from the caller. */
static void hold_everything(pdvi_job *job) {
  pdvi_job_hold_inputs(job);
  if (!job->holds_device && !job->output_count) { /* an output holds it */
    pdvi_ref(&pdvi_job_call(job)->device->refs);
    job->holds_device = true;
  }
  pdvi_ref(&job->scope->refs);
}

void pdvi_job_finish(pdvi_job *job) {
  pdv_call *call = pdvi_job_call(job);
  if (call->error) pdvi_poison_split_writes(job);
  if (!job->reporter && !job->abandoned) return;
  if (job->reporter && call->error && !job->met) pdvi_job_skip_turn(job, call->error);
  pdv_executor *reporter = job->reporter;
  pdv_scope *scope = job->scope;
  uint64_t ticket = reporter ? job->ticket : 0;
  pdv_error *error = reporter ? pdv_error_retain(call->error) : NULL;
  if (job->abandoned && job->fanned_out) atomic_fetch_sub(job->stuck, 1);
  if (job->bound_for && atomic_fetch_sub(job->bound_for, 1) == 1) pdvi_wake(job->bound_for);
  /* Let go first, so that whoever waits for the executor finds its tensors released. */
  pdvi_job_destroy(job);
  pdvi_scope_release(scope);
  if (reporter) pdvi_async_retire(reporter, ticket, error);
}

/* Saves the hop to an idle executor's thread, for an op that only goes on to another process. */
static bool run_at_once(pdv_call *call) {
  pdv_executor *executor = call->executor;
  if (atomic_load_explicit(&executor->inbox, memory_order_relaxed) ||
      !call->device->proxy->is_brief(call) || !pdvi_executor_claim(executor))
    return false;
  pdvi_call_run(call);
  pdvi_executor_give_up(executor);
  return true;
}

static pdv_error *run_async(pdvi_job *job, pdv_tensor **out_tensors, bool *out_met) {
  pdv_call *call = pdvi_job_call(job);
  pdv_scope *scope = job->scope;
  pdv_executor *executor = scope->executor;
  pdv_error *error = pdvi_async_admit(executor, job);
  if (error) {
    pdvi_job_destroy(job);
    return error;
  }
  job->reporter = executor;
  job->sequence = scope->root->sequence++;
  hold_everything(job);
  for (int i = 0; i < job->output_count; i++) {
    out_tensors[i] = pdvi_call_outputs(call)[i];
    atomic_init(&out_tensors[i]->refs, 2);
  }

  if (call->device->table.flags & PDV_DEVICE_FANS_OUT) {
    error = pdvi_call_start(call);
    if (error && call->children) {
      pdvi_call_fail(call, error);
      error = NULL;
    }
    if (!error) pdvi_call_drop_hold(call);
  } else {
    pdv_device *beneath = call->device->has_team ? pdvi_device_team_owner(call->device) : NULL;
    if (beneath) atomic_fetch_add(job->bound_for = &beneath->inbound, 1);
    call->executor = executor;
    call->poster_cpu = (int16_t)sched_getcpu();
    if (!(call->device->proxy && run_at_once(call)) && !pdvi_executor_post(executor, call))
      error = pdv_error_new(PDV_FAILED_PRECONDITION, "the scope's executor is closed");
  }
  if (!error) {
    pdvi_async_throttle(executor, scope);
    return NULL;
  }
  /* Refused before anything ran: the caller hears of it now, and the executor never does. */
  error = pdvi_call_locate(call, error);
  for (int i = 0; i < job->output_count; i++) {
    pdv_tensor_release(out_tensors[i]);
    out_tensors[i] = NULL;
  }
  *out_met = job->met;
  pdvi_call_release_resources(call);
  pdvi_job_finish(job);
  return error;
}

/* The first replica that has not finished, or -1; `list` gets them all. */
static int list_unfinished(const pdvi_job *job, pdvi_text *list) {
  int first = -1;
  for (int i = 0; job->fanned_out && i < job->fanned_out->children->count; i++) {
    const pdv_call *child = pdvi_call_child(job->fanned_out, i);
    if (atomic_load(&child->progress) == PDVI_DONE) continue;
    pdvi_text_add(list, "%sreplica %d (%s)", first < 0 ? "" : ", ", child->replica,
                  child->device->short_name.text);
    if (first < 0) first = child->replica;
  }
  if (first < 0) pdvi_text_add(list, "its kernel");
  return first;
}

static void report_stall(const pdvi_job *job, int64_t waited) {
  const pdv_device *device = pdvi_job_call(job)->device;
  char names[256];
  pdvi_text list = pdvi_text_in(names, sizeof names);
  pdv_event event = {.kind = PDV_EVENT_STALL,
                     .waiter = -1,
                     .seconds = (double)waited / PDVI_SECOND,
                     .replica = list_unfinished(job, &list),
                     .op = job->name,
                     .device = device->full_name.text};
  pdvi_events_send(&device->context->events, event, "%s on %s has waited %.1f s for %s", job->name,
                   device->short_name.text, event.seconds, names);
}

static bool may_abandon(const pdvi_job *job) {
  /* A job inside a call borrows from that call, and a callback from its caller. */
  return !job->scope->within && (job->op->role != PDVI_RUNS_CALLBACK || job->callback.release);
}

/* Why the caller should stop waiting, or NULL. */
static pdv_error *reason_to_leave(const pdvi_job *job) {
  pdv_error *error = pdvi_job_cancellation(job, job->op->role == PDVI_RUNS_CALLBACK);
  return !error && pdvi_is_past(job->deadline) ? pdvi_deadline_error() : error;
}

/* Blocks until only the caller's hold is left, or returns why it will wait no longer. */
static pdv_error *await(pdvi_job *job) {
  pdv_call *call = pdvi_job_call(job);
  double stall_seconds = call->device->context->options.stall_seconds;
  pdvi_waiter waiter = pdvi_waiter_at(&call->holds, job->shares_core);
  pdv_error *reason = NULL;
  int64_t leave_at = PDVI_NEVER;
  int stalls = 1;
  while (atomic_load(&call->holds) > 1) {
    if (waiter.stage != PDVI_SLEEPING) {
      pdvi_waiter_pause(&waiter, PDVI_NEVER);
      continue;
    }
    pdvi_scope_ask_interrupts(job->scope);
    if (!reason && may_abandon(job) && (reason = reason_to_leave(job)))
      leave_at = pdvi_now() + GRACE_NANOSECONDS;
    if (pdvi_is_past(leave_at)) return reason;
    int64_t stall_at = pdvi_after(waiter.started, stall_seconds * stalls);
    if (pdvi_is_past(stall_at)) {
      report_stall(job, pdvi_now() - waiter.started);
      stalls++;
    }
    int64_t wake_at = reason ? leave_at : may_abandon(job) ? job->deadline : PDVI_NEVER;
    pdvi_waiter_pause(&waiter, pdvi_sooner(wake_at, stall_at));
  }
  pdv_error_release(reason);
  return NULL;
}

static bool has_started_replica(const pdvi_job *job) {
  for (int i = 0; job->fanned_out && i < job->fanned_out->children->count; i++)
    if (atomic_load(&pdvi_call_child(job->fanned_out, i)->progress) == PDVI_STARTED) return true;
  return false;
}

/* Leaves the job to finish alone. Takes `reason`, and returns the error to report. */
static pdv_error *abandon(pdvi_job *job, pdv_error *reason) {
  pdv_call *call = pdvi_job_call(job);
  pdv_context *context = call->device->context;
  char names[256];
  pdvi_text list = pdvi_text_in(names, sizeof names);
  int replica = list_unfinished(job, &list);
  pdv_error *error = pdvi_error_located(
      pdv_error_code(reason), replica, "%s on %s: gave up waiting for %s: %s", job->name,
      call->device->short_name.text, names, pdv_error_message(reason));
  pdv_error_release(reason);
  pthread_mutex_lock(&context->failure_lock);
  /* Replicas that only noticed the same limit have nothing to add. */
  bool same_cause = pdv_error_code(call->error) == pdv_error_code(error) &&
                    pdv_error_replica(call->error) != replica;
  if (call->error && !same_cause && pdv_error_code(call->error) != PDV_CANCELLED)
    error = pdvi_error_first(pdv_error_retain(call->error), error);
  pthread_mutex_unlock(&context->failure_lock);

  hold_everything(job);
  job->abandoned = true;
  /* A job that is only queued behind other work says nothing against the team. */
  if (!has_started_replica(job)) job->fanned_out = NULL;
  if (job->fanned_out) atomic_fetch_add(job->stuck, 1);
  pdvi_call_drop_hold(call);
  return error;
}

static pdv_error *run_sync(pdvi_job *job, pdv_tensor **out_tensors, bool *out_met) {
  pdv_call *call = pdvi_job_call(job);
  pdvi_call_fail(call, pdvi_call_start(call));
  pdv_error *error = atomic_load(&call->holds) > 1 ? await(job) : NULL;
  *out_met = true; /* one that is abandoned was under way */
  if (error) return abandon(job, error);
  pdvi_call_drop_hold(call);
  *out_met = job->met;
  error = pdv_error_retain(call->error);
  for (int i = 0; !error && i < job->output_count; i++) {
    out_tensors[i] = pdvi_call_outputs(call)[i];
    pdvi_call_outputs(call)[i] = NULL;
  }
  pdvi_job_destroy(job);
  return error;
}

pdv_error *pdvi_job_run(pdvi_job *job, pdv_tensor **out_tensors, bool *out_met) {
  pdv_executor *executor = job->scope->executor;
  pdv_error *error = place(job);
  if (!error && executor) {
    /* Only running an unknown op tells its dtypes, which a pending handle must have. */
    if (job->op->role != PDVI_UNKNOWN_OP) return run_async(job, out_tensors, out_met);
    error = pdvi_async_check_may_wait(executor->context, job->name);
    if (!error) error = pdvi_async_drain(executor, job->scope);
  }
  if (!error) return run_sync(job, out_tensors, out_met);
  pdvi_job_destroy(job);
  return error;
}
