/* The submitting side of an async executor: what is in flight, and what went wrong. */
#ifndef PDVI_RUNTIME_ASYNC_H
#define PDVI_RUNTIME_ASYNC_H

#include "runtime/job.h"

/* Counts a job in, once it is safe for it to start. */
pdv_error *pdvi_async_admit(pdv_executor *executor, pdvi_job *job);

/* Counts in work that a job in flight leaves behind. It is counted out like a job. */
void pdvi_async_prolong(pdv_executor *executor);

/* Counts a job out, and takes its error, which may be NULL. */
void pdvi_async_retire(pdv_executor *executor, uint64_t ticket, pdv_error *error);

/* Blocks while the executor is at its limit. */
void pdvi_async_throttle(pdv_executor *executor, pdv_scope *scope);

pdv_error *pdvi_async_check_may_wait(const pdv_context *context, const char *function);

/* Blocks until nothing is in flight. Its error is `limit`'s, never a job's. */
pdv_error *pdvi_async_drain(pdv_executor *executor, pdv_scope *limit);

/* The same, and then until the work that they left on devices is done. */
pdv_error *pdvi_async_await(pdv_executor *executor, pdv_scope *limit);

/* Also blocks until devices have done the work that its jobs queued. */
pdv_error *pdvi_async_take_error(pdv_executor *executor);

#endif
