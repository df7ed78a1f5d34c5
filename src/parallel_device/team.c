/* Fan-out: one executor with a thread for each component, all fed in one order. */
#include <pardev/device.h>

#include "base/error.h"
#include "collective/meeting.h"
#include "custom_device/forward.h"
#include "runtime/executor.h"

struct pdv_team {
  int count;
  bool crowded;
  pthread_mutex_t order; /* held while posting, so that every replica sees one order of jobs */
  atomic_int stuck;      /* jobs that their callers have given up on */
  struct member {
    pdv_device *device;
    pdv_executor *executor;
  } members[];
};

void pdv_team_destroy(pdv_team *team) {
  if (!team) return;
  for (int i = 0; i < team->count; i++) pdvi_executor_close_inbox(team->members[i].executor);
  for (int i = 0; i < team->count; i++) {
    pdvi_executor_stop(team->members[i].executor);
    pdvi_executor_release(team->members[i].executor);
    pdv_device_release(team->members[i].device);
  }
  pthread_mutex_destroy(&team->order);
  pdvi_free(team);
}

static pdv_error *count_replicas(pdv_device *const *components, int count, int *out_replicas) {
  *out_replicas = 0;
  for (int i = 0; i < count && *out_replicas <= PDV_MAX_REPLICAS; i++) {
    if (!components[i] || components[i]->context != components[0]->context)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "component %d is NULL or of another context", i);
    *out_replicas += components[i]->replica_count;
  }
  if (*out_replicas >= 1 && *out_replicas <= PDV_MAX_REPLICAS) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "the components must have 1 to %d replicas in all",
                       PDV_MAX_REPLICAS);
}

/* Whether some of the replicas must take turns on a core. */
static bool is_crowded(const pdv_team *team, int replicas) {
  cpu_set_t used;
  CPU_ZERO(&used);
  bool shared = false;
  for (int i = 0; i < team->count; i++) {
    const cpu_set_t *own = &team->members[i].executor->affinity;
    int before = CPU_COUNT(&used);
    CPU_OR(&used, &used, own);
    shared |= CPU_COUNT(own) == 1 && CPU_COUNT(&used) == before;
  }
  return shared || CPU_COUNT(&used) < replicas;
}

static pdv_error *start_members(pdv_team *team, pdv_device *const *components, int count,
                                size_t stack_bytes) {
  pdv_error *error = NULL;
  while (!error && team->count < count) {
    struct member *member = &team->members[team->count];
    pdv_device *device = components[team->count];
    error = pdvi_executor_start(device->context, device, stack_bytes, &member->executor);
    if (error) break;
    member->device = pdv_device_retain(device);
    team->count++;
  }
  for (int i = 0; i < team->count; i++) pdvi_executor_await_start(team->members[i].executor);
  return error;
}

pdv_error *pdv_team_create(pdv_device *const *components, int count, size_t stack_bytes,
                           pdv_team **out_team) {
  if (out_team) *out_team = NULL;
  if (!components || !out_team) return pdvi_null_argument(__func__, "components or out_team");
  int replicas = 0;
  pdv_error *error = count_replicas(components, count, &replicas);
  if (error) return pdvi_error_locate(error, __func__, NULL, -1);
  pdv_team *team = pdvi_allocate_zeroed(sizeof *team + (size_t)count * sizeof(struct member));
  if (!team) return pdvi_out_of_memory();
  pthread_mutex_init(&team->order, NULL);
  error = start_members(team, components, count, stack_bytes);
  if (error) {
    pdv_team_destroy(team);
    return error;
  }
  team->crowded = is_crowded(team, replicas);
  for (int i = 0; i < count; i++) atomic_store(&team->members[i].executor->crowded, team->crowded);
  *out_team = team;
  return NULL;
}

static bool serves_device(const pdv_team *team, const pdv_device *device) {
  if (!device || team->count != device->component_count) return false;
  for (int i = 0; i < team->count; i++)
    if (team->members[i].device != device->components[i]) return false;
  return true;
}

/* The outermost team numbers a job's replicas, and gives them a place to meet. */
static pdv_error *take_charge(pdv_team *team, pdv_call *call) {
  pdvi_job *job = call->job;
  if (atomic_load(&team->stuck))
    return pdv_error_new(PDV_UNAVAILABLE,
                         "a replica is still busy with work that its caller gave up on");
  pdvi_call_number_replicas(call);
  if (job->meeting || !(job->op->def.flags & PDV_OP_COLLECTIVE || job->op->role == PDVI_UNKNOWN_OP))
    return NULL;
  return pdvi_meeting_open(call, team->crowded);
}

/* The child that a waiting caller can run where it stands, saving two context switches; or -1. */
static int own_share(const pdv_team *team, const pdv_call *call, int cpu) {
  for (int i = 0; cpu >= 0 && i < team->count; i++) {
    const pdv_call *child = pdvi_call_child(call, i);
    if (child->kernel && child->kernel->def.flags & PDV_KERNEL_ANY_THREAD &&
        pdvi_device_has_host_memory(child->device) &&
        CPU_ISSET(cpu, &team->members[i].executor->affinity))
      return i;
  }
  return -1;
}

pdv_error *pdv_call_fan_out(pdv_call *call, pdv_team *team) {
  if (!call || !team || !serves_device(team, call->device))
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "pdv_call_fan_out needs a call, and a team of its device's components");
  pdvi_job *job = call->job;
  pdv_error *error = call->in_team ? NULL : take_charge(team, call);
  if (!error) error = pdvi_call_spawn(call, true);
  if (error) return error;

  int cpu = sched_getcpu();
  bool caller_waits = !job->reporter && !call->in_team;
  int own = caller_waits ? own_share(team, call, cpu) : -1;
  if (caller_waits) {
    job->fanned_out = call;
    job->stuck = &team->stuck;
  }
  bool shares_core = false;
  pdv_call *refused = NULL;
  pthread_mutex_lock(&team->order);
  if (own >= 0 && !pdvi_executor_claim(team->members[own].executor)) own = -1;
  for (int i = 0; i < team->count; i++) {
    pdv_call *child = pdvi_call_child(call, i);
    pdv_executor *executor = child->executor = team->members[i].executor;
    if (i == own) continue;
    child->poster_cpu = (int16_t)cpu;
    shares_core |= atomic_load_explicit(&executor->cpu, memory_order_relaxed) == cpu;
    if (pdvi_executor_post(executor, child)) continue;
    child->next = refused;
    refused = child;
  }
  pthread_mutex_unlock(&team->order);

  if (caller_waits) job->shares_core = shares_core;
  if (own >= 0) {
    pdvi_call_run(pdvi_call_child(call, own));
    pdvi_executor_give_up(team->members[own].executor);
  }
  for (pdv_call *next; refused; refused = next) {
    next = refused->next;
    pdv_call_finish(refused, pdv_error_new(PDV_FAILED_PRECONDITION, "the context is closed"));
  }
  return NULL;
}
