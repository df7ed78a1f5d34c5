#include "graph/workers.h"

#include "base/error.h"
#include "graph/library.h"
#include "runtime/async.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/frame.h"

struct pdvi_worker {
  pdvi_worker *next;
  pdv_device *device; /* a reference */
  pdv_executor *executor;
};

typedef struct share {
  struct crew *crew;
  pdv_scope *scope;
  pdvi_worker *worker;
  pdv_error *error;
} share;

typedef struct crew {
  pdvi_run *run;
  atomic_int working;
  share shares[]; /* by partition */
} crew;

void pdvi_workers_end(pdvi_worker *workers) {
  for (pdvi_worker *next; workers; workers = next) {
    next = workers->next;
    pdvi_executor_stop(workers->executor);
    pdvi_executor_release(workers->executor);
    pdv_device_release(workers->device);
    pdvi_free(workers);
  }
}

static pdv_error *hire(pdv_device *device, pdvi_worker **out_worker) {
  pdvi_library *library = pdvi_library_of(device->context);
  pthread_mutex_lock(&library->lock);
  pdvi_worker **link = &library->idle_workers;
  while (*link && (*link)->device != device) link = &(*link)->next;
  pdvi_worker *worker = *link;
  if (worker) *link = worker->next;
  pthread_mutex_unlock(&library->lock);
  if (!worker) {
    if (!(worker = pdvi_allocate(sizeof *worker))) return pdvi_out_of_memory();
    pdv_error *error = pdvi_executor_start(device->context, device, 0, &worker->executor);
    if (error) {
      pdvi_free(worker);
      return error;
    }
    worker->executor->in_flight_limit = INT32_MAX;
    worker->device = pdv_device_retain(device);
  }
  worker->next = NULL;
  *out_worker = worker;
  return NULL;
}

static void dismiss(pdvi_worker *worker) {
  if (!worker) return;
  pdvi_library *library = pdvi_library_of(worker->device->context);
  pthread_mutex_lock(&library->lock);
  bool is_kept = !library->is_closed && !atomic_load(&worker->device->removed);
  if (is_kept) {
    worker->next = library->idle_workers;
    library->idle_workers = worker;
  }
  pthread_mutex_unlock(&library->lock);
  if (!is_kept) pdvi_workers_end(worker);
}

static void cancel_all(crew *team) {
  for (int i = 0; i < team->run->plan->partition_count; i++)
    pdv_scope_cancel(team->shares[i].scope);
}

static void do_share(share *own) {
  crew *team = own->crew;
  own->error =
      pdvi_run_partition(own->scope, team->run, &team->run->plan->partitions[own - team->shares]);
  if (own->error) cancel_all(team);
}

/* The job only carries the share to the thread. Its own scope never fails. */
static void carry_share(pdv_scope *carrier, void *arg) {
  (void)carrier;
  do_share(arg);
}

static void end_share(void *arg) {
  share *own = arg;
  /* A share that could not start has told nobody, and the others may wait for what it sends. */
  if (own->error) cancel_all(own->crew);
  atomic_int *working = &own->crew->working;
  if (atomic_fetch_sub(working, 1) == 1) pdvi_wake(working);
}

static pdv_error *post_share(share *own, pdv_device *device) {
  static const pdvi_op op = {.def = {.name = "partition", .dtypes = UINT32_MAX},
                             .role = PDVI_RUNS_CALLBACK};
  pdv_error *error = hire(device, &own->worker);
  if (error) return error;
  pdv_scope *carrier = pdv_scope_open(device);
  pdv_scope_set_executor(carrier, own->worker->executor);
  pdvi_callback callback = {carry_share, own, end_share};
  own->error = pdvi_out_of_memory(); /* which alone could keep the callback from running */
  atomic_fetch_add(&own->crew->working, 1);
  error =
      pdvi_execute(carrier, &(pdvi_request){.op = &op, .name = op.def.name, .callback = &callback});
  if (callback.release) end_share(own);
  return pdvi_error_first(error, pdv_scope_close(carrier));
}

/* A job that lacked the memory to start has left its error for the context's next wait. */
static void forget_carrier(pdvi_worker *worker) {
  if (!worker) return;
  pdv_error_release(pdvi_async_drain(worker->executor, NULL));
  pdv_error_release(pdvi_async_take_error(worker->executor));
}

/* A family of scopes is for one thread, so each worker's is a root with the same limits. */
static pdv_error *open_scopes(crew *team, pdv_scope *parent) {
  const pdvi_plan *plan = team->run->plan;
  for (int i = 0; i < plan->partition_count; i++) {
    pdv_scope *scope = i ? pdv_scope_open(plan->partitions[i].device) : pdv_scope_nest(parent);
    team->shares[i] = (share){.crew = team, .scope = scope};
    if (pdv_scope_error(scope)) return pdv_error_retain(pdv_scope_error(scope));
    scope->deadline = parent->deadline;
    scope->copy_policy = parent->copy_policy;
    scope->call_depth = parent->call_depth;
    scope->step = parent->step;
    scope->frame = pdvi_frame_retain(pdvi_frame_of(parent));
  }
  return NULL;
}

/* The workers cannot see what cancels `scope`, so this passes it on. */
static pdv_error *await_workers(crew *team, pdv_scope *scope) {
  pdvi_waiter waiter = pdvi_waiter_at(&team->working, false);
  pdv_error *error = NULL;
  while (atomic_load(&team->working)) {
    if (error)
      pdvi_waiter_pause(&waiter, PDVI_NEVER);
    else if ((error = pdvi_scope_pause(scope, &waiter)))
      cancel_all(team);
  }
  return error;
}

pdv_error *pdvi_run_on_workers(pdv_scope *scope, pdvi_run *run) {
  int count = run->plan->partition_count;
  crew *team = pdvi_allocate_zeroed(sizeof *team + (size_t)count * sizeof(share));
  if (!team) return pdvi_out_of_memory();
  team->run = run;
  pdv_error *error = open_scopes(team, scope);
  for (int i = 1; !error && i < count; i++)
    error = post_share(&team->shares[i], run->plan->partitions[i].device);
  if (error)
    cancel_all(team);
  else
    do_share(&team->shares[0]);
  pdv_error *interruption = await_workers(team, scope);
  for (int i = 0; i < count && team->shares[i].scope; i++) {
    error = pdvi_error_prefer(error, team->shares[i].error);
    pdv_error_release(pdv_scope_close(team->shares[i].scope));
    if (team->shares[i].error) forget_carrier(team->shares[i].worker);
    dismiss(team->shares[i].worker);
  }
  pdvi_free(team);
  return pdvi_error_prefer(error, interruption);
}
