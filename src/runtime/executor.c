#include "runtime/executor.h"

#include "base/error.h"
#include "base/thread.h"
#include "runtime/context.h"
#include "runtime/fence.h"
#include "runtime/job.h"
#include "runtime/queue.h"

/* RUNNING: the thread, or a caller that claimed the executor, is using it. Setting it acquires, and
 * clearing it releases, all that belongs to whoever runs the executor. */
enum { RUNNING = 1, CLOSED = 2, FLAGS = RUNNING | CLOSED };

/* After async work the thread leaves the inbox alone for this many pauses, some 5 us, so that a
 * busy producer keeps that cache line and the next batch is larger. */
enum { GATHERING_PAUSES = 256 };

static PDVI_THREAD_LOCAL pdv_executor *this_thread;

pdv_executor *pdvi_thread_executor(void) { return this_thread; }

bool pdvi_on_library_thread(void) { return this_thread || pdvi_in_done_callback(); }

bool pdvi_thread_may_use_teams(void) {
  return !(this_thread && this_thread->serves) && !pdvi_in_done_callback();
}

static pdv_executor *new_executor(pdv_context *context) {
  pdv_executor *executor = pdvi_allocate(sizeof *executor);
  pdvi_recycler *records = pdvi_records_create();
  if (!executor || !records) {
    pdvi_recycler_close(records);
    pdvi_free(executor);
    return NULL;
  }
  *executor = (pdv_executor){.context = context,
                             .records = records,
                             .cpu = -1,
                             .cache_generation = atomic_load(&context->cache_generation),
                             .refs = 1};
  pthread_mutex_init(&executor->fence_lock, NULL);
  pdvi_track_init(&executor->track, context->tracer);
  pdvi_ref(&context->refs);
  return executor;
}

void pdvi_executor_release(pdv_executor *executor) {
  if (!executor || !pdvi_unref(&executor->refs)) return;
  pdv_error_release(pdvi_fence_take_reported(executor));
  pthread_mutex_destroy(&executor->fence_lock);
  pdvi_queues_close(executor);
  pdvi_recycler_close(executor->records);
  pdv_error_release(executor->error);
  pdvi_track_destroy(&executor->track);
  pdvi_context_release(executor->context);
  pdvi_free(executor);
}

static pdv_call *calls_in(uintptr_t inbox) {
  return (pdv_call *)(inbox & ~(uintptr_t)FLAGS); // NOLINT(performance-no-int-to-ptr): tagged
}

bool pdvi_executor_post(pdv_executor *executor, pdv_call *call) {
  /* Under sync use it is idle, and guessing so saves fetching the line to read and again to write.
   */
  uintptr_t inbox =
      call->job->reporter ? atomic_load_explicit(&executor->inbox, memory_order_relaxed) : 0;
  do {
    if (inbox & CLOSED) return false;
    call->next = calls_in(inbox);
  } while (
      !atomic_compare_exchange_weak(&executor->inbox, &inbox, (uintptr_t)call | (inbox & RUNNING)));
  pdvi_ring(&executor->bell);
  return true;
}

bool pdvi_executor_claim(pdv_executor *executor) {
  uintptr_t idle = 0;
  if (!atomic_compare_exchange_strong(&executor->inbox, &idle, RUNNING)) return false;
  executor->claimed_from = this_thread;
  this_thread = executor;
  return true;
}

void pdvi_executor_give_up(pdv_executor *executor) {
  this_thread = executor->claimed_from;
  if (atomic_fetch_sub(&executor->inbox, RUNNING) != RUNNING) pdvi_ring(&executor->bell);
}

void pdvi_executor_close_inbox(pdv_executor *executor) {
  atomic_fetch_or(&executor->inbox, CLOSED);
  pdvi_ring(&executor->bell);
}

/* Blocks until there are calls, and returns them oldest first with RUNNING set; or NULL, once the
 * inbox is closed and empty. */
static pdv_call *take_calls(pdv_executor *executor, bool crowded) {
  pdvi_waiter waiter = pdvi_waiter_on(&executor->bell, crowded);
  for (;;) {
    uintptr_t inbox = atomic_load(&executor->inbox);
    if (!inbox || inbox & RUNNING) {
      pdvi_waiter_pause(&waiter, PDVI_NEVER);
      continue;
    }
    if (calls_in(inbox)) pdvi_prefetch(calls_in(inbox), pdvi_call_bytes(0));
    if (!atomic_compare_exchange_weak(&executor->inbox, &inbox, (inbox & CLOSED) | RUNNING))
      continue;
    pdv_call *oldest = NULL;
    for (pdv_call *call = calls_in(inbox), *next; call; oldest = call, call = next) {
      next = call->next;
      call->next = oldest;
    }
    return oldest;
  }
}

static void place_thread(pdv_executor *executor) {
  const pdv_device *device = executor->serves;
  while (device && !device->table.bind_thread && device->component_count == 1)
    device = device->components[0];
  if (device && device->table.bind_thread) device->table.bind_thread(device->state);
  /* With no affinity no caller takes this one's share, so a schedule depends on no core. */
  if (pdvi_is_scheduled() || sched_getaffinity(0, sizeof executor->affinity, &executor->affinity))
    CPU_ZERO(&executor->affinity);
  pthread_setname_np(pthread_self(), executor->serves ? "pardev-replica" : "pardev-async");
  atomic_store(&executor->started, true);
  pdvi_wake(&executor->started);
}

/* A small op's time goes in fetching these from other cores, so they are all asked for at once. */
static void fetch_for(const pdv_call *call) {
  __builtin_prefetch(call->job);
  __builtin_prefetch((const char *)call->job + PDVI_CACHE_LINE);
  if (call->first_output >= 0)
    pdvi_prefetch(call->tensors[call->first_output], 2 * PDVI_CACHE_LINE);
}

/* In a batch, the next call's lines arrive while this one runs. So do the parts that other replicas
 * wrote, if this is the last to finish and may have to free them. */
static void fetch_ahead(const pdv_call *call, const pdv_call *next) {
  fetch_for(next);
  if (next->parent) pdvi_prefetch(next->parent, PDVI_CACHE_LINE);
  const pdv_call *parent = call->parent;
  if (!parent || call->first_output < 0 ||
      atomic_load_explicit(&parent->holds, memory_order_relaxed) > 1)
    return;
  const pdv_tensor *whole = parent->tensors[call->first_output];
  for (int i = 0;
       pdvi_tensor_parts(whole) == whole->few_parts && i < parent->device->component_count; i++)
    pdvi_prefetch(whole->few_parts[i], PDVI_CACHE_LINE);
}

static void *serve(void *arg) {
  pdv_executor *executor = this_thread = arg;
  place_thread(executor);
  bool crowded = true;
  for (pdv_call *call; (call = take_calls(executor, crowded));) {
    fetch_for(call);
    int cpu = sched_getcpu();
    if (atomic_load_explicit(&executor->cpu, memory_order_relaxed) != cpu)
      atomic_store_explicit(&executor->cpu, cpu, memory_order_relaxed);
    bool was_async = false;
    for (pdv_call *next; call; call = next) {
      next = call->next;
      if (next) fetch_ahead(call, next);
      crowded = call->poster_cpu == cpu;
      was_async = call->job->reporter;
      pdvi_call_serve(call);
    }
    atomic_fetch_sub(&executor->inbox, RUNNING);
    crowded |= atomic_load_explicit(&executor->crowded, memory_order_relaxed);
    for (int i = 0; was_async && !crowded && i < GATHERING_PAUSES; i++) pdvi_relax();
  }
  pdvi_queues_close(executor);
  atomic_store(&executor->ended, true);
  pdvi_executor_release(executor);
  return NULL;
}

/* Takes `executor` off the context's list, or with NULL any whose thread has ended. Whoever does
 * so gets the list's reference, and must join or detach the thread. */
static pdv_executor *delist(pdv_context *context, const pdv_executor *executor) {
  pthread_mutex_lock(&context->lock);
  pdv_executor **link = &context->threaded;
  while (*link && !(executor ? *link == executor : atomic_load(&(*link)->ended)))
    link = &(*link)->next;
  pdv_executor *found = *link;
  if (found) *link = found->next;
  pthread_mutex_unlock(&context->lock);
  return found;
}

static void join(pdv_executor *delisted) {
  if (!delisted) return;
  pdvi_thread_join(delisted->thread);
  pdvi_executor_release(delisted);
}

pdv_error *pdvi_executor_start(pdv_context *context, pdv_device *serves, size_t stack_bytes,
                               pdv_executor **out_executor) {
  for (pdv_executor *ended; (ended = delist(context, NULL));) join(ended);
  pdv_executor *executor = new_executor(context);
  if (!executor) return pdvi_out_of_memory();
  executor->serves = serves;
  atomic_init(&executor->refs, 3); /* the caller's, the thread's and the list's */

  pthread_mutex_lock(&context->lock);
  pdv_error *error = atomic_load(&context->closed)
                         ? pdvi_context_closed_error()
                         : pdvi_thread_start(serve, executor, stack_bytes, &executor->thread);
  if (!error) {
    executor->id = context->executors_started++;
    executor->next = context->threaded;
    context->threaded = executor;
  }
  pthread_mutex_unlock(&context->lock);
  if (error) {
    atomic_init(&executor->refs, 1);
    pdvi_executor_release(executor);
    return error;
  }
  *out_executor = executor;
  return NULL;
}

void pdvi_executor_await_start(pdv_executor *executor) {
  pdvi_waiter waiter = pdvi_waiter_at(&executor->started, true);
  while (!atomic_load(&executor->started)) pdvi_waiter_pause(&waiter, PDVI_NEVER);
}

void pdvi_executor_stop(pdv_executor *executor) {
  pdvi_executor_close_inbox(executor);
  if (!pdvi_on_library_thread()) join(delist(executor->context, executor));
}

pdv_executor *pdvi_executor_borrow(pdv_context *context) {
  pthread_mutex_lock(&context->lock);
  pdv_executor *executor = context->idle;
  if (executor) context->idle = executor->next;
  pthread_mutex_unlock(&context->lock);
  return executor ? executor : new_executor(context);
}

void pdvi_executor_return(pdv_executor *executor) {
  pdv_context *context = executor->context;
  if (executor->cache_generation != atomic_load(&context->cache_generation))
    pdvi_queues_tidy(executor);
  pthread_mutex_lock(&context->lock);
  bool keep = !atomic_load(&context->closed);
  if (keep) {
    executor->next = context->idle;
    context->idle = executor;
  }
  pthread_mutex_unlock(&context->lock);
  if (!keep) pdvi_executor_release(executor);
}

pdv_executor *pdvi_executor_next(pdv_context *context, pdv_executor *previous) {
  pthread_mutex_lock(&context->lock);
  pdv_executor *next = context->threaded;
  while (previous && next && next->id >= previous->id) next = next->next;
  if (next) pdvi_ref(&next->refs);
  pthread_mutex_unlock(&context->lock);
  pdvi_executor_release(previous);
  return next;
}

/* An idle executor that was last tidied before `generation`, or once closed any; else NULL. */
static pdv_executor *take_untidy(pdv_context *context, unsigned generation) {
  pthread_mutex_lock(&context->lock);
  pdv_executor **link = &context->idle;
  while (*link && !atomic_load(&context->closed) &&
         (int)(generation - (*link)->cache_generation) <= 0)
    link = &(*link)->next;
  pdv_executor *executor = *link;
  if (executor) *link = executor->next;
  pthread_mutex_unlock(&context->lock);
  return executor;
}

/* Each goes back to the context, which tidies it or, once closed, releases it. They go one at a
 * time, because a scope that finds none idle makes another, and the pool would grow for ever. */
static void cycle_idle(pdv_context *context) {
  unsigned generation = atomic_load(&context->cache_generation);
  for (pdv_executor *executor; (executor = take_untidy(context, generation));)
    pdvi_executor_return(executor);
}

void pdvi_executors_tidy(pdv_context *context) {
  cycle_idle(context);
  for (pdv_executor *at = NULL; (at = pdvi_executor_next(context, at));) {
    if (!pdvi_executor_claim(at)) continue;
    pdvi_queues_tidy(at);
    pdvi_executor_give_up(at);
  }
}

void pdvi_executors_end(pdv_context *context) {
  for (pdv_executor *at = NULL; (at = pdvi_executor_next(context, at));)
    pdvi_executor_close_inbox(at);
  for (pdv_executor *at = NULL; (at = pdvi_executor_next(context, at));) {
    if (!pdvi_on_library_thread()) {
      join(delist(context, at));
    } else if (delist(context, at)) {
      pthread_detach(at->thread);
      pdvi_executor_release(at);
    }
  }
  cycle_idle(context);
}
