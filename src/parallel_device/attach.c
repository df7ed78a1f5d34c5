/* The user's own threads as replicas. Together they are one job, like a run, whose leaf calls they
 * carry out themselves. */
#include <unistd.h>

#include <pardev/parallel.h>

#include "base/error.h"
#include "collective/meeting.h"
#include "custom_device/forward.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/scope.h"
#include "runtime/turns.h"

/* A thread that waits for the others to attach. */
typedef struct pdvi_arrival {
  struct pdvi_arrival *next;
  int replica;
  atomic_bool is_answered;
  pdv_call *leaf;
  pdv_error *error;
} arrival;

static const pdvi_op attach_op = {.def = {.size = sizeof(pdv_op_def),
                                          .name = "attach",
                                          .flags = PDV_OP_STATEFUL | PDV_OP_COLLECTIVE,
                                          .dtypes = UINT32_MAX},
                                  .role = PDVI_RUNS_CALLBACK};

/* Grows the tree of calls down to one a replica. */
static pdv_error *spawn_leaves(pdv_call *call, pdv_executor *builder, pdv_call **leaves) {
  call->executor = builder;
  if (call->in_team && call->device->replica_count == 1) {
    leaves[pdv_call_local_replica(call)] = call;
    return NULL;
  }
  pdv_error *error = pdvi_call_spawn(call, call->device->table.flags & PDV_DEVICE_FANS_OUT ||
                                               call->device->component_count > 1);
  for (int i = 0; call->children && i < call->children->count; i++)
    error = pdvi_error_first(error, spawn_leaves(pdvi_call_child(call, i), builder, leaves));
  pdvi_call_drop_hold(call);
  return error;
}

static pdv_error *make_leaves(pdv_device *device, pdv_call **leaves) {
  pdv_scope *scope = pdv_scope_open(device);
  pdvi_job *job = NULL;
  pdv_error *error = pdvi_job_make_unattended(scope, &attach_op, &job);
  if (error) {
    pdvi_skip_turn(scope, &(pdvi_request){.op = &attach_op}, error);
  } else {
    if (pdvi_fleet_of(device)) pdvi_await_turn(scope, device);
    cpu_set_t allowed;
    bool crowded = sched_getaffinity(getpid(), sizeof allowed, &allowed) ||
                   CPU_COUNT(&allowed) < device->replica_count;
    pdv_call *root = pdvi_job_call(job);
    pdvi_call_number_replicas(root);
    error = pdvi_meeting_open(root, crowded);
    if (error && !job->met) pdvi_job_skip_turn(job, error);
    if (error)
      pdvi_call_drop_hold(root);
    else
      error = spawn_leaves(root, scope->runner, leaves);
  }
  for (int i = 0; error && i < device->replica_count; i++)
    if (leaves[i]) pdvi_call_drop_hold(leaves[i]);
  return pdvi_error_first(error, pdv_scope_close(scope));
}

/* The last to arrive builds the job and answers them all. */
static void answer(pdv_device *device, arrival *everyone) {
  pdv_call *leaves[PDV_MAX_REPLICAS] = {NULL};
  pdv_error *error = make_leaves(device, leaves);
  for (arrival *at = everyone, *next; at; at = next) {
    next = at->next;
    at->error = pdv_error_retain(error);
    at->leaf = error ? NULL : leaves[at->replica];
    atomic_store(&at->is_answered, true);
    pdvi_wake(&at->is_answered);
  }
  pdv_error_release(error);
}

static bool has_arrived(const pdv_device *device, int replica) {
  const arrival *at = device->attaching;
  while (at && at->replica != replica) at = at->next;
  return at;
}

static bool is_missing(const void *arg, int replica) {
  const pdv_device *device = arg;
  pthread_mutex_lock(&device->context->lock);
  bool found = has_arrived(device, replica);
  pthread_mutex_unlock(&device->context->lock);
  return !found;
}

/* False if the others have all come meanwhile. */
static bool withdraw(pdv_device *device, arrival *self) {
  pthread_mutex_lock(&device->context->lock);
  arrival **link = &device->attaching;
  while (*link && *link != self) link = &(*link)->next;
  bool was_waiting = *link;
  if (was_waiting) *link = self->next;
  pthread_mutex_unlock(&device->context->lock);
  return was_waiting;
}

static pdv_error *await_others(pdv_device *device, arrival *self, pdv_scope *limit) {
  pdvi_member member = {.place = {NULL, self->replica, self->replica, device->replica_count},
                        .scope = limit,
                        .deadline = limit ? limit->deadline : PDVI_NEVER,
                        .context = device->context};
  pdvi_patience patience = {
      &member, {"attach to", device->short_name.text, 0}, is_missing, device, 0};
  pdvi_waiter waiter = pdvi_waiter_at(&self->is_answered, true);
  while (!atomic_load(&self->is_answered)) {
    /* Those that have yet to come would be refused. */
    pdv_error *error = pdvi_device_check_present(device);
    if (!error) error = pdvi_patience_pause(&patience, &waiter, NULL);
    if (error && withdraw(device, self)) return error;
    pdv_error_release(error);
  }
  return self->error;
}

static pdv_error *gather(pdv_device *device, arrival *self, pdv_scope *limit) {
  pthread_mutex_lock(&device->context->lock);
  bool is_taken = has_arrived(device, self->replica);
  int count = 1;
  for (const arrival *at = self->next = device->attaching; at; at = at->next) count++;
  bool is_last = count == device->replica_count;
  if (!is_taken) device->attaching = is_last ? NULL : self;
  pthread_mutex_unlock(&device->context->lock);
  if (is_taken)
    return pdv_error_new(PDV_ALREADY_EXISTS, "another thread is attaching as replica %d",
                         self->replica);
  if (is_last) answer(device, self);
  return await_others(device, self, limit);
}

/* Takes `error`, and ends the replica with it. */
static pdv_error *leave(pdv_call *leaf, pdv_executor *executor, pdv_error *error) {
  if (error) error = pdvi_call_locate(leaf, error);
  pdv_call_finish(leaf, pdv_error_retain(error));
  if (executor) {
    pdvi_track_change_role(&executor->track, -1, NULL);
    pdvi_executor_return(executor);
  }
  return error;
}

static pdv_error *attach(pdv_device *device, int replica, pdv_scope *limit, pdv_scope **out_scope) {
  if (!pdvi_device_team_owner(device))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "it is not a parallel device");
  if (replica < 0 || replica >= device->replica_count)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "replica is %d, but must be 0 to %d", replica,
                         device->replica_count - 1);
  if (pdvi_on_library_thread())
    return pdv_error_new(PDV_FAILED_PRECONDITION, "only the user's own threads can attach");
  arrival self = {.replica = replica};
  pdv_error *error = pdvi_device_check_present(device);
  if (!error && limit) error = pdvi_scope_check(limit);
  if (!error) error = gather(device, &self, limit);
  if (!self.leaf) return error;

  pdv_executor *executor = self.leaf->executor = pdvi_executor_borrow(device->context);
  if (!executor) return leave(self.leaf, NULL, pdvi_out_of_memory());
  pdvi_track_change_role(&executor->track, self.leaf->replica, self.leaf->device->short_name.text);
  pdv_scope *scope = pdvi_scope_open_within(self.leaf);
  if (pdv_scope_error(scope)) return leave(self.leaf, executor, pdv_scope_close(scope));
  scope->is_replica = scope->is_lent = true;
  *out_scope = scope;
  return NULL;
}

pdv_error *pdv_attach(pdv_device *device, int replica, pdv_scope *limit, pdv_scope **out_scope) {
  if (out_scope) *out_scope = NULL;
  if (!device || !out_scope) return pdvi_null_argument(__func__, "device or out_scope");
  pdv_device_retain(device);
  pdv_error *error = attach(device, replica, limit, out_scope);
  if (error) error = pdvi_error_locate(error, __func__, device->short_name.text, -1);
  pdv_device_release(device);
  pdvi_yield(PDVI_STEP);
  return error;
}

pdv_error *pdv_detach(pdv_scope *scope) {
  if (!scope || !scope->is_lent || scope->within->job->op != &attach_op)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "pdv_detach: the scope is not one from pdv_attach");
  pdv_call *leaf = scope->within;
  scope->is_lent = false;
  return leave(leaf, leaf->executor, pdv_scope_close(scope));
}
