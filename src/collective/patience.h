/* The slow part of waiting for other replicas: cancellation, the deadline, stall reports, traces.
 */
#ifndef PDVI_COLLECTIVE_PATIENCE_H
#define PDVI_COLLECTIVE_PATIENCE_H

#include "base/text.h"
#include "collective/plan.h"
#include "runtime/job.h"

/* One replica in one call, and the limits that it waits under. */
typedef struct pdvi_member {
  pdvi_place_in_group place;
  struct pdvi_assembly *assembly;
  struct pdvi_circle *circle; /* both NULL on a plain device, where it meets nobody */
  const pdvi_job *job;        /* NULL in a direct call */
  pdv_scope *scope;           /* may be NULL */
  int64_t deadline;           /* PDVI_NEVER for the context's */
  pdv_context *context;
  pdv_executor *executor;
} pdvi_member;

typedef struct pdvi_patience {
  const pdvi_member *member;
  pdvi_label label;
  /* Whether that rank is among those waited for. */
  bool (*is_missing)(const void *call, int rank);
  const void *call;
  int stalls; /* reported so far */
} pdvi_patience;

/* As pdvi_job_cancellation. Unless `waiting`, any thread may ask, and no user's code runs. */
pdv_error *pdvi_member_cancellation(const pdvi_member *member, bool waiting);

/* The error to give the call up with; or NULL, and when to ask again. */
pdv_error *pdvi_patience_check(pdvi_patience *patience, int64_t started, int64_t *out_ask_at);

/* One turn of a wait. It checks only once the wait has come to sleeping. `abroad` is the meeting
 * if another process ends the wait, and otherwise NULL. */
pdv_error *pdvi_patience_pause(pdvi_patience *patience, pdvi_waiter *waiter,
                               const struct pdvi_assembly *abroad);

/* Adds who waits where for whom, and returns the first of those; or -1. */
int pdvi_patience_describe(const pdvi_patience *patience, pdvi_text *text);

/* For when `began`, from pdvi_trace_clock, is not 0. `awaited` is a replica, or -1. */
void pdvi_member_trace_wait(const pdvi_member *member, int awaited, int64_t began);

/* The same for a whole call that is no op. `name` may be NULL. */
void pdvi_member_trace_call(const pdvi_member *member, const pdvi_entry *entry, const char *name,
                            int64_t began);

/* FAILED_PRECONDITION: `replica` returned while others needed it. */
pdv_error *pdvi_returned_error(const pdvi_label *label, int replica);

/* A new reference to `error` that names the replica. */
pdv_error *pdvi_blame(pdv_error *error, int replica);

#endif
