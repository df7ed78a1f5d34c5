/* Per-replica callbacks. One travels to the replicas as an op with no inputs, so wrapping devices
 * forward it like any other, and it takes its turn among the other ops. */
#include <pardev/parallel.h>

#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/scope.h"
#include "runtime/turns.h"

static const pdvi_op run_op = {.def = {.size = sizeof(pdv_op_def),
                                       .name = "run",
                                       .summary = "Runs a callback on each replica",
                                       .flags = PDV_OP_STATEFUL | PDV_OP_COLLECTIVE,
                                       .dtypes = UINT32_MAX},
                               .role = PDVI_RUNS_CALLBACK};

/* A callback may wait for the result of an op that was queued earlier on a wrapping device. That op
 * must reach the replicas first, or each would wait for the other. */
static pdv_error *await_inbound(pdv_device *device, pdv_scope *scope) {
  pdv_device *owner = pdvi_device_team_owner(device);
  if (!owner) return NULL;
  pdvi_waiter waiter = pdvi_waiter_at(&owner->inbound, true);
  pdv_error *error = NULL;
  while (!error && atomic_load(&owner->inbound) && !pdvi_on_library_thread())
    error = pdvi_scope_pause(scope, &waiter);
  return error ? pdvi_error_locate(error, run_op.def.name, device->short_name.text, -1) : NULL;
}

/* Takes `error`. On a device that spans processes, the run takes its turn all the same. */
static pdv_error *refuse(pdv_device *device, pdv_error *error) {
  if (!pdvi_fleet_of(device)) return error;
  pdv_scope *scope = pdv_scope_open(device);
  pdvi_skip_turn(scope, &(pdvi_request){.op = &run_op}, error);
  return pdvi_error_first(error, pdv_scope_close(scope));
}

static pdv_error *run(pdv_device *device, pdv_scope *limit, pdvi_callback *callback) {
  if (limit && limit->within)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "pdv_parallel_run: a replica's or a device's scope cannot start a run");
  if (!device || !callback->run)
    return refuse(device, pdvi_null_argument("pdv_parallel_run", "device or callback"));
  if (limit && limit->context && limit->context != device->context)
    return refuse(device, pdv_error_new(PDV_INVALID_ARGUMENT,
                                        "pdv_parallel_run: limit is of another context"));
  pdv_scope *scope = limit ? pdvi_scope_nest_on(limit, device) : pdv_scope_open(device);
  pdvi_request request = {.op = &run_op, .name = run_op.def.name, .callback = callback};
  pdv_error *error = await_inbound(device, scope);
  if (error)
    pdvi_skip_turn(scope, &request, error);
  else
    error = pdvi_execute(scope, &request);
  return pdvi_error_first(error, pdv_scope_close(scope));
}

pdv_error *pdv_parallel_run(pdv_device *device, pdv_replica_fn *callback, void *arg,
                            const pdv_run_options *options) {
  pdv_run_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (error) return refuse(device, error);
  pdvi_callback wrapped = {callback, arg, chosen.release};
  error = run(device, chosen.limit, &wrapped);
  if (wrapped.release) wrapped.release(arg);
  return error;
}
