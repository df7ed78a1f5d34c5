/* Keeping a fleet's processes at the same collective job. */
#ifndef PDVI_RUNTIME_TURNS_H
#define PDVI_RUNTIME_TURNS_H

#include "runtime/job.h"

/* For a fleet's device, or one that wraps it. An async op on a wrapper takes its turn only when it
 * reaches the replicas, so this blocks until those have. */
void pdvi_await_turn(pdv_scope *scope, pdv_device *device);

/* The request, or the async job, failed before any replica had it. If it is a collective on a
 * fleet, it fails in the other processes too. */
void pdvi_skip_turn(pdv_scope *scope, const pdvi_request *request, pdv_error *error);
void pdvi_skip_turn_on(pdv_scope *scope, pdv_device *device, const pdvi_op *op, pdv_error *error);
void pdvi_job_skip_turn(const pdvi_job *job, pdv_error *error);

/* Jobs that were meant for the device may go uncounted. Any device will do, or NULL. */
void pdvi_lose_turns(pdv_device *device, pdv_error *error);

#endif
