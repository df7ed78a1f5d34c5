/* Making, polling and ending communicators. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

static const char object_kind[] = "NCCL communicator";
static ncclComm_t comms;
static sim_clique *cliques;
static char last_error[512];

ncclResult_t sim_nccl_misuse(ncclResult_t result, const char *function, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  sim_finding("nccl", "%s: %s", function, last_error);
  return result;
}

ncclResult_t sim_nccl_enter(const char *function) {
  if (!sim_should_fail(function)) return ncclSuccess;
  snprintf(last_error, sizeof last_error, "a simulated failure of %s", function);
  return ncclSystemError;
}

void *sim_nccl_new(size_t bytes) {
  void *data = calloc(1, bytes ? bytes : 1);
  if (data) return data;
  sim_finding("simulator", "the host is out of memory");
  _Exit(EXIT_FAILURE);
}

static uint64_t all_ranks(const sim_clique *clique) {
  return UINT64_MAX >> (SIM_MOST_RANKS - clique->size);
}

static sim_clique *retain_clique(const ncclUniqueId *id, int size) {
  sim_clique *clique = cliques;
  while (clique && memcmp(&clique->id, id, sizeof *id) != 0) clique = clique->next;
  if (!clique) {
    clique = sim_nccl_new(sizeof *clique);
    *clique = (sim_clique){.next = cliques, .id = *id, .size = size};
    cliques = clique;
  }
  if (clique->size != size) {
    clique->error =
        sim_nccl_misuse(ncclInvalidUsage, "ncclCommInitRank",
                        "one rank asks for %d ranks and another for %d", clique->size, size);
  }
  clique->refs++;
  return clique;
}

void sim_clique_release(sim_clique *clique) {
  if (--clique->refs > 0) return;
  sim_clique **link = &cliques;
  while (*link != clique) link = &(*link)->next;
  *link = clique->next;
  free(clique);
}

void sim_comm_join(ncclComm_t comm) {
  sim_clique *clique = comm->clique;
  for (int rank = 0; rank < clique->size && clique->error == ncclSuccess; rank++) {
    if (!(clique->joined & sim_rank_bit(rank))) continue;
    if (rank == comm->rank) {
      clique->error =
          sim_nccl_misuse(ncclInvalidUsage, "ncclCommInitRank", "rank %d joins twice", rank);
    } else if (clique->gpus[rank] == comm->gpu) {
      clique->error =
          sim_nccl_misuse(ncclInvalidUsage, "ncclCommInitRank",
                          "ranks %d and %d are both on GPU %d", rank, comm->rank, comm->gpu);
    }
  }
  clique->joined |= sim_rank_bit(comm->rank);
  clique->gpus[comm->rank] = comm->gpu;
}

void sim_comm_free(ncclComm_t comm) {
  ncclComm_t *link = &comms;
  while (*link != comm) link = &(*link)->next;
  *link = comm->next;
  sim_groups_forget(comm);
  comm->clique->finalised |= sim_rank_bit(comm->rank);
  sim_clique_release(comm->clique);
  sim_count_object(object_kind, -1);
  free(comm);
}

ncclResult_t sim_comm_state(ncclComm_t comm) {
  const sim_clique *clique = comm->clique;
  if (comm->error != ncclSuccess) return comm->error;
  if (clique->error != ncclSuccess) return clique->error;
  bool waits = comm->group || clique->joined != all_ranks(clique) ||
               (comm->is_finalising && clique->finalised != all_ranks(clique));
  return waits ? ncclInProgress : ncclSuccess;
}

static ncclResult_t check_handle(const char *function, ncclComm_t comm) {
  for (ncclComm_t each = comms; each; each = each->next) {
    if (each == comm) return ncclSuccess;
  }
  sim_nccl_misuse(ncclInvalidArgument, function, "the communicator was destroyed, or never made");
  return ncclInvalidArgument;
}

ncclResult_t sim_comm_check(const char *function, ncclComm_t comm) {
  if (check_handle(function, comm) != ncclSuccess) return ncclInvalidArgument;
  ncclResult_t state = sim_comm_state(comm);
  if (state == ncclInProgress) {
    return sim_nccl_misuse(ncclInvalidArgument, function,
                           "an earlier call is in progress; poll ncclCommGetAsyncError first");
  }
  if (state != ncclSuccess) {
    return sim_nccl_misuse(state, function, "the communicator has failed, and can only be aborted");
  }
  if (!comm->is_finalising) return ncclSuccess;
  return sim_nccl_misuse(ncclInvalidArgument, function, "the communicator has been finalised");
}

static bool is_blocking(const ncclConfig_t *config) {
  const char *forced = getenv("NCCL_COMM_BLOCKING");
  if (forced && (*forced == '0' || *forced == '1')) return *forced == '1';
  return !config || config->blocking != 0;
}

static ncclResult_t check_init(const char *function, const ncclComm_t *out_comm, int size, int rank,
                               const ncclConfig_t *config) {
  const ncclConfig_t blank = NCCL_CONFIG_INITIALIZER;
  if (!out_comm || rank < 0 || rank >= size || size > SIM_MOST_RANKS) {
    return sim_nccl_misuse(ncclInvalidArgument, function, "there can be no rank %d of %d", rank,
                           size);
  }
  if (config && config->magic != blank.magic) {
    return sim_nccl_misuse(ncclInvalidArgument, function, "NCCL_CONFIG_INITIALIZER was not used");
  }
  if (sim_current_gpu() < 0) {
    return sim_nccl_misuse(ncclInvalidUsage, function, "no context is current");
  }
  return sim_has_failed(sim_current_gpu()) ? ncclUnhandledCudaError : ncclSuccess;
}

static ncclResult_t init(const char *function, ncclComm_t *out_comm, int size, ncclUniqueId id,
                         int rank, const ncclConfig_t *config) {
  SIM_LOCKED;
  if (out_comm) *out_comm = NULL;
  ncclResult_t refusal = sim_nccl_enter(function);
  if (refusal == ncclSuccess) refusal = check_init(function, out_comm, size, rank, config);
  if (refusal != ncclSuccess || !out_comm) return sim_group_add(&(sim_request){0}, refusal);

  sim_wait_for_gpu(sim_current_gpu()); /* it pins memory, and loads kernels */
  ncclComm_t comm = sim_nccl_new(sizeof *comm);
  *comm = (struct ncclComm){.next = comms,
                            .clique = retain_clique(&id, size),
                            .rank = rank,
                            .gpu = sim_current_gpu(),
                            .is_blocking = is_blocking(config)};
  *out_comm = comms = comm;
  sim_count_object(object_kind, 1);
  sim_request request = {
      .verb = SIM_INIT, .function = function, .comm = comm, .out_comm = out_comm};
  return sim_group_add(&request, ncclSuccess);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out_comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return init(__func__, out_comm, size, id, rank, config);
}

ncclResult_t ncclCommInitRank(ncclComm_t *out_comm, int size, ncclUniqueId id, int rank) {
  return init(__func__, out_comm, size, id, rank, NULL);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  SIM_LOCKED;
  ncclResult_t refusal = sim_comm_check(__func__, comm);
  sim_request request = {.verb = SIM_FINALISE, .function = __func__};
  if (refusal == ncclSuccess) {
    request.comm = comm;
    refusal = sim_nccl_enter(__func__);
  }
  return sim_group_add(&request, refusal);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  SIM_LOCKED;
  ncclResult_t result = sim_nccl_enter(__func__);
  if (check_handle(__func__, comm) != ncclSuccess) return ncclInvalidArgument;
  if (sim_comm_state(comm) == ncclInProgress) {
    result = sim_nccl_misuse(ncclInvalidArgument, __func__, "an earlier call is in progress");
  }
  int gpu = comm->gpu;
  sim_comm_free(comm);
  sim_wait_for_gpu(gpu);
  return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  SIM_LOCKED;
  ncclResult_t result = sim_nccl_enter(__func__);
  if (check_handle(__func__, comm) != ncclSuccess) return ncclInvalidArgument;
  comm->clique->aborted |= sim_rank_bit(comm->rank);
  sim_comm_free(comm);
  return result;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *out_state) {
  SIM_LOCKED;
  ncclResult_t result = sim_nccl_enter(__func__);
  if (result == ncclSuccess) result = check_handle(__func__, comm);
  if (result != ncclSuccess) return result;
  if (comm->group) sim_group_poll(comm->group);
  *out_state = sim_comm_state(comm);
  return ncclSuccess;
}

/* Each answers one question about a communicator. */
#define DEFINE_QUERY(name, answer)                                    \
  ncclResult_t name(ncclComm_t comm, int *out_value) {                \
    SIM_LOCKED;                                                       \
    ncclResult_t result = sim_nccl_enter(__func__);                   \
    if (result == ncclSuccess) result = check_handle(__func__, comm); \
    if (result == ncclSuccess) *out_value = (answer);                 \
    return result;                                                    \
  }

DEFINE_QUERY(ncclCommCount, comm->clique->size)
DEFINE_QUERY(ncclCommCuDevice, comm->gpu)
DEFINE_QUERY(ncclCommUserRank, comm->rank)

ncclResult_t ncclGetVersion(int *out_version) {
  SIM_LOCKED;
  *out_version = NCCL_VERSION_CODE;
  return sim_nccl_enter(__func__);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *out_id) {
  static uint64_t serial;
  SIM_LOCKED;
  serial++;
  *out_id = (ncclUniqueId){0};
  memcpy(out_id->internal, &serial, sizeof serial);
  return sim_nccl_enter(__func__);
}

const char *ncclGetErrorString(ncclResult_t result) {
  static const char *const texts[] = {
      "no error",       "unhandled cuda error", "unhandled system error",
      "internal error", "invalid argument",     "invalid usage",
      "remote error",   "operation in progress"};
  return (size_t)result < sizeof texts / sizeof *texts ? texts[result] : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm) {
  static _Thread_local char copy[sizeof last_error];
  (void)comm;
  SIM_LOCKED;
  return memcpy(copy, last_error, sizeof copy);
}
