#include "runtime/async.h"

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/fence.h"
#include "runtime/scope.h"

/* Enough that a caller sharing a core with a replica seldom switches; the records take 1.5 MB. */
enum { DEFAULT_IN_FLIGHT_LIMIT = 1024 };

pdv_error *pdv_executor_create(pdv_context *context, const pdv_executor_options *options,
                               pdv_executor **out_executor) {
  if (out_executor) *out_executor = NULL;
  if (!context || !out_executor) return pdvi_null_argument(__func__, "context or out_executor");
  pdv_executor_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (error) return error;
  error = chosen.in_flight_limit < 0
              ? pdv_error_new(PDV_INVALID_ARGUMENT, "in_flight_limit is negative")
              : pdvi_executor_start(context, NULL, chosen.stack_bytes, out_executor);
  if (error) return pdvi_error_locate(error, __func__, NULL, -1);
  (*out_executor)->in_flight_limit =
      chosen.in_flight_limit ? chosen.in_flight_limit : DEFAULT_IN_FLIGHT_LIMIT;
  return NULL;
}

static pdv_error *wait_until_at_most(pdv_executor *executor, int in_flight, pdv_scope *limit) {
  pdvi_waiter waiter = pdvi_waiter_at(&executor->in_flight, true);
  pdv_error *error = NULL;
  while (!error && atomic_load(&executor->in_flight) > in_flight)
    error = pdvi_scope_pause(limit, &waiter);
  return error;
}

pdv_error *pdvi_async_check_may_wait(const pdv_context *context, const char *function) {
  if (!pdvi_on_library_thread()) return pdvi_context_check_process(context);
  return pdvi_error_located(PDV_FAILED_PRECONDITION, -1,
                            "%s: a kernel or callback cannot wait for an executor, which may be "
                            "waiting for it",
                            function);
}

pdv_error *pdvi_async_drain(pdv_executor *executor, pdv_scope *limit) {
  return wait_until_at_most(executor, 0, limit);
}

/* Jobs on plain devices run in order on the executor's thread, and those on one custom device in
 * order on its threads. Nothing but their inputs orders jobs that take different routes. */
static pdv_error *keep_order(pdv_executor *executor, pdvi_job *job) {
  const pdv_device *device = pdvi_job_call(job)->device;
  const pdv_device *route = pdvi_device_is_custom(device) ? device : NULL;
  if (atomic_load_explicit(&executor->route, memory_order_relaxed) != route) {
    atomic_store(&executor->route, route);
    atomic_store(&executor->mixed_routes, true);
  }
  if (!atomic_load_explicit(&executor->mixed_routes, memory_order_relaxed)) return NULL;
  if (atomic_load(&executor->in_flight)) {
    if (!pdvi_job_depends_on_order(job)) return NULL;
    pdv_error *error = pdvi_async_check_may_wait(executor->context, job->name);
    if (!error) error = pdvi_async_drain(executor, job->scope);
    if (error) return error;
  }
  atomic_store(&executor->mixed_routes, false);
  return NULL;
}

pdv_error *pdvi_async_admit(pdv_executor *executor, pdvi_job *job) {
  if (atomic_load_explicit(&executor->refuses_jobs, memory_order_relaxed))
    return pdv_error_new(PDV_FAILED_PRECONDITION, "the scope's executor is closed");
  pdv_error *error = keep_order(executor, job);
  if (error) return error;
  job->ticket = atomic_fetch_add_explicit(&executor->tickets, 1, memory_order_relaxed);
  /* The jobs in flight hold one reference between them. */
  if (atomic_fetch_add(&executor->in_flight, 1) == 0) pdvi_ref(&executor->refs);
  return NULL;
}

void pdvi_async_prolong(pdv_executor *executor) { atomic_fetch_add(&executor->in_flight, 1); }

void pdvi_async_retire(pdv_executor *executor, uint64_t ticket, pdv_error *error) {
  if (error) {
    pthread_mutex_lock(&executor->context->failure_lock);
    if (!executor->error || ticket < executor->error_ticket) {
      executor->error = pdvi_error_first(error, executor->error);
      executor->error_ticket = ticket;
    } else {
      pdv_error_release(error);
    }
    pthread_mutex_unlock(&executor->context->failure_lock);
  }
  int resume_at = executor->in_flight_limit / 2;
  int left = atomic_fetch_sub(&executor->in_flight, 1) - 1;
  if (left == 0 || left == resume_at) pdvi_wake(&executor->in_flight);
  if (left == 0) pdvi_executor_release(executor);
}

void pdvi_async_throttle(pdv_executor *executor, pdv_scope *scope) {
  int limit = executor->in_flight_limit;
  if (atomic_load_explicit(&executor->in_flight, memory_order_relaxed) < limit) return;
  /* Resuming at half saves a context switch an op. If the wait is cut short, the queued op meets
   * the same cancellation or deadline and reports it. */
  if (!pdvi_on_library_thread()) pdv_error_release(wait_until_at_most(executor, limit / 2, scope));
}

static pdv_error *take_jobs_error(pdv_executor *executor) {
  pthread_mutex_lock(&executor->context->failure_lock);
  pdv_error *error = executor->error;
  executor->error = NULL;
  pthread_mutex_unlock(&executor->context->failure_lock);
  return error;
}

pdv_error *pdvi_async_take_error(pdv_executor *executor) {
  return pdvi_error_first(take_jobs_error(executor), pdvi_fence_take_reported(executor));
}

pdv_error *pdvi_async_await(pdv_executor *executor, pdv_scope *limit) {
  pdv_error *error = pdvi_async_drain(executor, limit);
  return error ? error : pdvi_fence_await_reported(executor, limit);
}

pdv_error *pdv_executor_wait(pdv_executor *executor, pdv_scope *limit) {
  if (!executor) return pdvi_null_argument(__func__, "executor");
  pdv_error *error = pdvi_async_check_may_wait(executor->context, __func__);
  if (!error) error = pdvi_async_await(executor, limit);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : pdvi_async_take_error(executor);
}

pdv_error *pdv_executor_flush(pdv_executor *executor, pdv_scope *limit) {
  if (!executor) return pdvi_null_argument(__func__, "executor");
  pdv_error *error = pdvi_async_check_may_wait(executor->context, __func__);
  if (!error) error = pdvi_async_drain(executor, limit);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : take_jobs_error(executor);
}

void pdv_executor_cancel(pdv_executor *executor) {
  if (!executor) return;
  uint_fast64_t next = atomic_load(&executor->tickets);
  uint_fast64_t before = 0;
  while (before < next && !atomic_compare_exchange_weak(&executor->cancelled_before, &before, next))
    continue;
  pdvi_wake_all();
}

pdv_error *pdv_executor_close(pdv_executor *executor) {
  if (!executor) return NULL;
  pdv_error *error = pdvi_context_check_process(executor->context);
  if (error) return error;
  atomic_store(&executor->refuses_jobs, true);
  if (!pdvi_on_library_thread()) {
    error = pdv_executor_wait(executor, NULL);
    pdvi_executor_stop(executor);
  }
  pdvi_executor_release(executor);
  return error;
}
