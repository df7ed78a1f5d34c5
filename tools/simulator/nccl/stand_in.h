/* The stand-in for NCCL, for ranks in one process. The driver's lock guards all of its state. */
#ifndef SIMULATOR_NCCL_STAND_IN_H
#define SIMULATOR_NCCL_STAND_IN_H

#pragma GCC visibility push(default)
#include <nccl.h>
/* The header leaves out their parameter lists. */
ncclResult_t ncclGroupStart(void); // NOLINT(readability-redundant-declaration)
ncclResult_t ncclGroupEnd(void);   // NOLINT(readability-redundant-declaration)
#pragma GCC visibility pop

#include "../extension.h"

enum { SIM_MOST_RANKS = 64 };

/* The communicators that share an id. Each mask has a bit a rank. */
typedef struct sim_clique {
  struct sim_clique *next;
  int refs;
  ncclUniqueId id;
  int size;
  uint64_t joined, finalised, aborted;
  ncclResult_t error;
  int gpus[SIM_MOST_RANKS];
} sim_clique;

struct ncclComm {
  struct ncclComm *next;
  sim_clique *clique;
  int rank, gpu;
  bool is_blocking;
  bool is_finalising;
  ncclResult_t error;
  struct sim_group *group; /* a non-blocking one that it is in, which has not been launched */
  uint64_t collectives, sends[SIM_MOST_RANKS], receives[SIM_MOST_RANKS];
};

typedef enum sim_verb {
  SIM_INIT,
  SIM_FINALISE,
  SIM_ALL_REDUCE,
  SIM_REDUCE,
  SIM_REDUCE_SCATTER,
  SIM_ALL_GATHER,
  SIM_BROADCAST,
  SIM_SEND,
  SIM_RECEIVE,
} sim_verb;

/* One rank's call. */
typedef struct sim_request {
  struct sim_request *next;
  sim_verb verb;
  const char *function;
  ncclComm_t comm;
  ncclComm_t *out_comm;
  CUstream stream;
  uintptr_t input, output;
  size_t input_bytes, output_bytes;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int peer;               /* or the root */
  uint64_t thread, group; /* serial numbers: of its caller, and of the group among that thread's */
  struct sim_party *party;
} sim_request;

static inline uint64_t sim_rank_bit(int rank) { return UINT64_C(1) << rank; }

static inline void sim_unlock_at_return(const bool *unused) {
  (void)unused;
  sim_unlock();
}

/* Holds the lock until the function returns. */
#define SIM_LOCKED \
  __attribute__((cleanup(sim_unlock_at_return), unused)) const bool is_locked = (sim_lock(), true)

/* communicators.c */

/* Makes a finding, which is also the last error's text, and returns `result`. */
ncclResult_t sim_nccl_misuse(ncclResult_t result, const char *function, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* ncclSystemError if this call is the one that is to fail. */
ncclResult_t sim_nccl_enter(const char *function);

/* Zeros; it ends the process if there is no memory. */
void *sim_nccl_new(size_t bytes) __attribute__((returns_nonnull));

/* A finding unless the communicator can take a call. */
ncclResult_t sim_comm_check(const char *function, ncclComm_t comm);

/* Its error, or ncclInProgress while it waits for its group or for the other ranks. */
ncclResult_t sim_comm_state(ncclComm_t comm);

void sim_comm_join(ncclComm_t comm);
void sim_comm_free(ncclComm_t comm);
void sim_clique_release(sim_clique *clique);

/* groups.c */

/* Adds a request to the thread's group, or makes it a group of one. If `refusal` is an error the
 * group fails with it instead. */
ncclResult_t sim_group_add(const sim_request *request, ncclResult_t refusal);

/* The first poll of a non-blocking group does nothing, and the second launches it. */
void sim_group_poll(struct sim_group *group);

/* Takes a communicator that is going out of every group that has not been launched. */
void sim_groups_forget(ncclComm_t comm);

/* meetings.c: a rank's part is two pieces of work. The first takes its input, and the second, once
 * every rank's first has run, writes its output. Neither orders one rank's stream after another's.
 */
ncclResult_t sim_meeting_enter(sim_request *request);
void sim_meeting_leave(const sim_request *request);

/* arithmetic.c */

/* 0 for a type that is not simulated. */
size_t sim_type_size(ncclDataType_t type);

/* Reduces into one of the inputs, which it returns, in a seeded order and by NCCL's rules. */
void *sim_reduce(void **inputs, int input_count, size_t count, ncclDataType_t type,
                 ncclRedOp_t reduction);

#endif
