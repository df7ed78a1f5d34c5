/* Async execution. A scope with an executor queues its ops and returns pending handles; a scope
 * without one waits for each op. A parallel device's components follow the scope that feeds them.
 *
 * What can be checked without running an op (attributes, dtypes, placement) fails at once. A later
 * failure poisons what depends on it, stops that scope's later ops that are stateful or take a
 * variable, and is reported by the executor's next wait, once. Other ops go on. */
#ifndef PARDEV_EXECUTOR_H
#define PARDEV_EXECUTOR_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

typedef struct pdv_executor_options {
  size_t size;
  /* The op that brings the unfinished ones to this number is queued, and then its caller blocks
   * until half of them have finished. Default 1024. */
  int in_flight_limit;
  size_t stack_bytes; /* of the executor's thread; default: the system's */
} pdv_executor_options;

/* `options` may be NULL. End it with pdv_executor_close. */
PDV_API PDV_MUST_USE pdv_error *pdv_executor_create(pdv_context *context,
                                                    const pdv_executor_options *options,
                                                    pdv_executor **out_executor);

/* Blocks until the executor has no work, then returns and clears its earliest error. `limit` is as
 * in pdv_tensor_wait. On one of the library's threads it is FAILED_PRECONDITION. */
PDV_API PDV_MUST_USE pdv_error *pdv_executor_wait(pdv_executor *executor, pdv_scope *limit);

/* The same, but work that a device such as a GPU has queued may still be running, and its errors
 * are left for a later read or wait. */
PDV_API PDV_MUST_USE pdv_error *pdv_executor_flush(pdv_executor *executor, pdv_scope *limit);

/* Cancels every op submitted so far: queued ones are skipped, running ones stop at their next wait.
 * Later ops run as usual. */
PDV_API void pdv_executor_cancel(pdv_executor *executor);

/* Waits as above, ends the thread and gives up the executor; scopes that still name it get
 * FAILED_PRECONDITION. On one of the library's threads it leaves the wait to the context. */
PDV_API PDV_MUST_USE pdv_error *pdv_executor_close(pdv_executor *executor);

PDV_END_DECLS

#endif
