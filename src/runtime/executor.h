/* The one executor: an inbox of calls, the queues and records that they use, and at most one
 * thread. A sync scope borrows one with no thread; an async executor and each component of a team
 * have one with. */
#ifndef PDVI_RUNTIME_EXECUTOR_H
#define PDVI_RUNTIME_EXECUTOR_H

#include <pthread.h>
#include <sched.h>

#include <pardev/executor.h>

#include "base/recycler.h"
#include "base/refs.h"
#include "base/wait.h"
#include "runtime/interceptor.h"
#include "trace/track.h"

/* Fields are grouped by who writes them, a cache line a group. */
struct pdv_executor {
  /* Set once, or seldom. */
  pdv_context *context;
  pdvi_recycler *records;
  pdv_device *serves; /* the component that its thread is placed for, or NULL */
  int in_flight_limit;
  atomic_int cpu;                        /* where its thread last ran */
  atomic_bool crowded;                   /* its team has more threads than cores */
  atomic_bool started;                   /* publishes `affinity` */
  atomic_bool ended;                     /* the thread can be joined without waiting */
  atomic_bool refuses_jobs;              /* closed by its user */
  atomic_uint_fast64_t cancelled_before; /* a ticket */
  cpu_set_t affinity;
  pthread_t thread;
  uint64_t id;        /* older ones' are lower */
  pdv_executor *next; /* in one of the context's lists */

  /* Whoever is running it. */
  _Alignas(PDVI_CACHE_LINE) struct pdvi_queue *queues;
  unsigned cache_generation;
  const char *op; /* whose kernel it is running, or NULL */
  pdvi_interceptor *interceptor;
  pdv_executor *claimed_from; /* what the claiming thread was running before */
  pdvi_track track;

  /* A stack of posted calls, with flags in the low bits. */
  _Alignas(PDVI_CACHE_LINE) atomic_uintptr_t inbox;
  pdvi_bell bell;

  /* Async jobs that were submitted to it, on whichever threads they run. */
  _Alignas(PDVI_CACHE_LINE) atomic_int in_flight;
  pdvi_refs refs;
  atomic_uint_fast64_t tickets;
  _Atomic(const pdv_device *) route; /* of the last job; only ever compared */
  atomic_bool mixed_routes;
  pdv_error *error; /* this and its ticket are under the context's failure lock */
  uint64_t error_ticket;
  pthread_mutex_t fence_lock;
  struct pdvi_use *fences; /* the last of its jobs' on each queue */
};

/* Starts an executor with a thread, placed for `serves` unless that is NULL. */
pdv_error *pdvi_executor_start(pdv_context *context, pdv_device *serves, size_t stack_bytes,
                               pdv_executor **out_executor);

/* Blocks until the thread has been placed. */
void pdvi_executor_await_start(pdv_executor *executor);

/* Makes the thread end once the inbox is empty. */
void pdvi_executor_close_inbox(pdv_executor *executor);

/* Closes the inbox and joins the thread. On a library thread, where that could deadlock, it leaves
 * the join to the context. */
void pdvi_executor_stop(pdv_executor *executor);

void pdvi_executor_release(pdv_executor *executor);

/* Never blocks. False if the inbox is closed. */
bool pdvi_executor_post(pdv_executor *executor, pdv_call *call);

/* If the executor is idle, the calling thread counts as its own until it gives it up. */
bool pdvi_executor_claim(pdv_executor *executor);
void pdvi_executor_give_up(pdv_executor *executor);

/* An executor with no thread, for one user at a time. NULL without memory. */
pdv_executor *pdvi_executor_borrow(pdv_context *context);
void pdvi_executor_return(pdv_executor *executor);

/* The executor whose thread this is, or NULL. */
pdv_executor *pdvi_thread_executor(void);

/* Whether a wait for queued work might be waiting for this very thread. */
bool pdvi_on_library_thread(void);

/* False on a team's thread and in a completion callback, which a team may be waiting for. */
bool pdvi_thread_may_use_teams(void);

/* Iterates over the context's threaded executors, from NULL to NULL, holding a reference. */
pdv_executor *pdvi_executor_next(pdv_context *context, pdv_executor *previous);

void pdvi_executors_tidy(pdv_context *context);
void pdvi_executors_end(pdv_context *context);

#endif
