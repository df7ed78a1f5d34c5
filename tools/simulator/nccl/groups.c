/* Nothing reaches a stream before the outermost ncclGroupEnd, and with non-blocking communicators
 * not before ncclCommGetAsyncError has stopped saying ncclInProgress. */
#include <stdlib.h>

#include "stand_in.h"

typedef struct sim_group {
  sim_request *first, *last;
  ncclResult_t error;
  bool was_polled;
} sim_group;

static _Thread_local sim_group open_group;
static _Thread_local int depth;
static _Thread_local uint64_t thread_serial, groups_ended;
static uint64_t threads_seen;

static bool moves_data(const sim_request *request) { return request->verb > SIM_FINALISE; }

static void fail_comms(const sim_group *group, ncclResult_t error) {
  for (const sim_request *request = group->first; request; request = request->next) {
    if (request->comm && request->comm->error == ncclSuccess) request->comm->error = error;
  }
}

static void clear(sim_group *group) {
  while (group->first) {
    sim_request *request = group->first;
    group->first = request->next;
    if (request->comm && request->comm->group == group) request->comm->group = NULL;
    free(request);
  }
}

/* A group's calls go on together, so every first half is queued before any second half. */
static void launch(sim_group *group) {
  for (sim_request *request = group->first; request; request = request->next) {
    ncclComm_t comm = request->comm;
    if (request->verb == SIM_INIT) {
      sim_comm_join(comm);
    } else if (request->verb == SIM_FINALISE) {
      comm->is_finalising = true;
      comm->clique->finalised |= sim_rank_bit(comm->rank);
    } else if (comm->error == ncclSuccess) {
      comm->error = sim_meeting_enter(request);
    }
  }
  for (const sim_request *request = group->first; request; request = request->next) {
    if (request->party) sim_meeting_leave(request);
  }
}

static bool is_settled(void *arg) {
  const sim_group *group = arg;
  for (const sim_request *request = group->first; request; request = request->next) {
    if (sim_comm_state(request->comm) == ncclInProgress) return false;
  }
  return true;
}

static ncclResult_t launch_and_wait(sim_group *group) {
  launch(group);
  if (!sim_await("the other ranks; one thread needs a group for several", is_settled, group)) {
    return ncclInternalError;
  }
  for (const sim_request *request = group->first; request; request = request->next) {
    ncclResult_t state = sim_comm_state(request->comm);
    if (state != ncclSuccess) return state;
  }
  return ncclSuccess;
}

static void defer(const sim_group *group) {
  sim_group *deferred = sim_nccl_new(sizeof *deferred);
  *deferred = *group;
  sim_request *request = deferred->first;
  do request->comm->group = deferred;
  while ((request = request->next));
}

/* A blocking initialisation that fails leaves no communicator. */
static void discard(sim_group *group, ncclResult_t error) {
  if (error != ncclInvalidArgument || !group->first || !moves_data(group->first)) {
    fail_comms(group, error);
  }
  for (sim_request *request = group->first; request; request = request->next) {
    if (request->verb != SIM_INIT || !request->comm || !request->comm->is_blocking) continue;
    sim_comm_free(request->comm);
    *request->out_comm = request->comm = NULL;
  }
}

static ncclResult_t end_group(void) {
  sim_group group = open_group;
  open_group = (sim_group){0};
  groups_ended++;
  if (group.error == ncclSuccess && group.first && !group.first->comm->is_blocking) {
    defer(&group);
    return ncclInProgress;
  }
  ncclResult_t result = group.error == ncclSuccess ? launch_and_wait(&group) : group.error;
  if (result != ncclSuccess) discard(&group, result);
  clear(&group);
  return result;
}

void sim_group_poll(sim_group *group) {
  if (!group->was_polled) {
    group->was_polled = true;
    return;
  }
  launch(group);
  clear(group);
  free(group);
}

void sim_groups_forget(ncclComm_t comm) {
  for (sim_request *request = open_group.first; request; request = request->next) {
    if (request->comm != comm) continue;
    request->comm = NULL;
    if (open_group.error == ncclSuccess) open_group.error = ncclInvalidUsage;
  }
  sim_group *group = comm->group;
  if (!group) return;
  fail_comms(group, ncclInternalError);
  clear(group);
  free(group);
}

static ncclResult_t check_company(const sim_request *request) {
  const sim_request *first = open_group.first;
  if (!first || !first->comm || !request->comm) return ncclSuccess;
  if (moves_data(first) != moves_data(request)) {
    return sim_nccl_misuse(ncclInvalidUsage, request->function, "it cannot share a group with %s",
                           first->function);
  }
  if (first->comm->is_blocking == request->comm->is_blocking) return ncclSuccess;
  return sim_nccl_misuse(ncclInvalidArgument, request->function,
                         "a group cannot mix blocking and non-blocking communicators");
}

ncclResult_t sim_group_add(const sim_request *request, ncclResult_t refusal) {
  if (refusal == ncclSuccess) refusal = check_company(request);
  if (open_group.error == ncclSuccess) open_group.error = refusal;
  if (request->comm) {
    sim_request *copy = sim_nccl_new(sizeof *copy);
    *copy = *request;
    if (!thread_serial) thread_serial = ++threads_seen;
    copy->thread = thread_serial;
    copy->group = groups_ended;
    *(open_group.first ? &open_group.last->next : &open_group.first) = copy;
    open_group.last = copy;
  }
  return depth > 0 ? refusal : end_group();
}

/* The real one cannot fail, so neither does this. */
ncclResult_t ncclGroupStart(void) {
  depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  SIM_LOCKED;
  if (depth == 0) return sim_nccl_misuse(ncclInvalidUsage, __func__, "no group is open");
  ncclResult_t failure = sim_nccl_enter(__func__);
  if (open_group.error == ncclSuccess) open_group.error = failure;
  return --depth > 0 ? failure : end_group();
}
