/* The processes of a fleet pair their collective jobs by counting them. So each takes its turn in
 * the order of submission, even if it fails; or else the count is given up, and nothing is paired.
 */
#include "runtime/turns.h"

#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/scope.h"

/* For queued ops to notice what has interrupted the wait for them. */
#define GRACE_NANOSECONDS PDVI_SECOND

void pdvi_lose_turns(pdv_device *device, pdv_error *error) {
  pdvi_fleet *fleet = pdvi_fleet_of(device);
  if (fleet) fleet->lose_count(fleet, error);
}

void pdvi_await_turn(pdv_scope *scope, pdv_device *device) {
  atomic_int *inbound = &pdvi_device_team_owner(device)->inbound;
  if (!atomic_load(inbound) || pdvi_on_library_thread()) return;
  pdvi_waiter waiter = pdvi_waiter_at(inbound, true);
  pdv_error *reason = NULL;
  while (!reason && atomic_load(inbound)) reason = pdvi_scope_pause(scope, &waiter);
  int64_t leave_at = pdvi_now() + GRACE_NANOSECONDS;
  while (atomic_load(inbound) && !pdvi_is_past(leave_at)) pdvi_waiter_pause(&waiter, leave_at);
  if (reason && atomic_load(inbound)) pdvi_lose_turns(device, reason);
  pdv_error_release(reason);
}

static pdvi_fleet *fleet_for(const pdv_scope *scope, const pdvi_op *op, pdv_device *device) {
  return !scope->within && op && op->def.flags & PDV_OP_COLLECTIVE ? pdvi_fleet_of(device) : NULL;
}

void pdvi_skip_turn_on(pdv_scope *scope, pdv_device *device, const pdvi_op *op, pdv_error *error) {
  pdvi_fleet *fleet = fleet_for(scope, op, device);
  /* Processes have different numbers of replicas, so what those try is not counted. */
  if (!fleet || !pdvi_thread_may_use_teams()) return;
  pdvi_await_turn(scope, device);
  fleet->skip(fleet, scope, op, error);
}

void pdvi_skip_turn(pdv_scope *scope, const pdvi_request *request, pdv_error *error) {
  if (scope && scope->context) pdvi_skip_turn_on(scope, scope->device, request->op, error);
}

void pdvi_job_skip_turn(const pdvi_job *job, pdv_error *error) {
  pdvi_fleet *fleet = fleet_for(job->scope, job->op, pdvi_job_call(job)->device);
  if (fleet) fleet->skip(fleet, job->scope, job->op, error);
}
