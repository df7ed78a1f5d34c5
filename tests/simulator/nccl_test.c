/* The simulated NCCL: its arithmetic, what it finds, and the deadlocks that it takes part in. */
#include <nccl.h>
#include <pthread.h>

#include "simulator/trial.h"

/* Rank i is on GPU i, and has a buffer of TRIAL_BYTES there. */
typedef struct team {
  int size;
  ncclComm_t comms[TRIAL_GPUS];
  char *data[TRIAL_GPUS];
} team;

static ncclUniqueId new_id(void) {
  ncclUniqueId id;
  MUST(ncclGetUniqueId(&id));
  return id;
}

static void settle(ncclComm_t comm) {
  ncclResult_t state;
  do MUST(ncclCommGetAsyncError(comm, &state));
  while (state == ncclInProgress);
  MUST(state);
}

static team new_team_that(int size, bool blocks) {
  team made = {.size = size};
  ncclUniqueId id = new_id();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocks;
  MUST(ncclGroupStart());
  for (int rank = size - 1; rank >= 0; rank--) {
    trial_use_gpu(rank);
    made.data[rank] = trial_pointer(trial_bytes());
    MUST(ncclCommInitRankConfig(&made.comms[rank], size, id, rank, &config));
  }
  REQUIRE(ncclGroupEnd() == (blocks ? ncclSuccess : ncclInProgress));
  settle(made.comms[0]);
  return made;
}

static team new_team(int size) { return new_team_that(size, true); }

static ncclResult_t reduce(const team *t, int rank, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction) {
  return ncclAllReduce(t->data[rank], t->data[rank], count, type, reduction, t->comms[rank],
                       trial_streams[rank]);
}

static ncclResult_t sum(const team *t, int rank) { return reduce(t, rank, 1, ncclFloat, ncclSum); }

static ncclResult_t broadcast(const team *t, int rank, int root) {
  return ncclBroadcast(t->data[rank], t->data[rank], 1, ncclFloat, root, t->comms[rank],
                       trial_streams[rank]);
}

#define GROUP(...) (ncclGroupStart(), __VA_ARGS__, ncclGroupEnd())

static void *sum_on_second_rank(void *t) {
  MUST(sum(t, 1));
  return NULL;
}

/* Rank 1 has a thread of its own. */
static void second_rank_sums(team *t) {
  pthread_t thread;
  MUST(pthread_create(&thread, NULL, sum_on_second_rank, t));
  MUST(pthread_join(thread, NULL));
}

/* Reduces one element a rank, and gives rank 0's result. */
static void *reduced(const team *t, ncclDataType_t type, ncclRedOp_t reduction, const void *values,
                     size_t bytes) {
  size_t width = bytes / t->size;
  MUST(ncclGroupStart());
  for (int rank = t->size - 1; rank >= 0; rank--) {
    trial_use_gpu(rank);
    MUST(cuMemcpyHtoDAsync((CUdeviceptr)t->data[rank], (const char *)values + rank * width, width,
                           trial_streams[rank]));
    MUST(reduce(t, rank, 1, type, reduction));
  }
  MUST(ncclGroupEnd());
  return t->data[0];
}

RIGHT(the_arithmetic_is_nccls) {
  team t = new_team(2);
  HOLDS(reduced(&t, ncclFloat, ncclMax, BYTES_OF(float, NAN, 2)), float, 2);
  HOLDS(reduced(&t, ncclFloat, ncclMin, BYTES_OF(float, 2, NAN)), float, 2);
  HOLDS(reduced(&t, ncclInt32, ncclAvg, BYTES_OF(int32_t, -3, 0)), int32_t, -1);
  HOLDS(reduced(&t, ncclInt8, ncclAvg, BYTES_OF(int8_t, 100, 100)), int8_t, -28);
  HOLDS(reduced(&t, ncclFloat, ncclAvg, BYTES_OF(float, 3e38F, 3e38F)), float, 3e38F);
}

RIGHT(sums_round_at_each_step_in_varied_orders) {
  enum { ONE = 0x3f80, BIG = 0x4380 }; /* in bfloat16, where 256 + 1 is 256 */
  team t = new_team(3);
  bool was_seen[2] = {false, false};
  for (int round = 0; round < 32; round++) {
    uint16_t total;
    void *result = reduced(&t, ncclBfloat16, ncclSum, BYTES_OF(uint16_t, BIG, ONE, ONE));
    trial_download(&total, (CUdeviceptr)result, sizeof total);
    REQUIRE(total == BIG || total == BIG + 1);
    was_seen[total - BIG] = true;
  }
  REQUIRE(was_seen[0] && was_seen[1]);
}

RIGHT(each_collective_puts_its_parts_in_place) {
  team t = new_team(2);
  int *data[2];
  for (int rank = 1; rank >= 0; rank--) {
    trial_use_gpu(rank);
    data[rank] = ON_GPU(int, 1 + rank, 10 + rank, 0, 0, 0, 0, 0);
  }
  MUST(ncclGroupStart());
  for (int rank = 0; rank < 2; rank++) {
    int *own = data[rank];
    ncclComm_t comm = t.comms[rank];
    CUstream stream = trial_streams[rank];
    MUST(ncclAllGather(own, own + 2, 1, ncclInt, comm, stream));
    MUST(ncclReduceScatter(own, own + 4, 1, ncclInt, ncclSum, comm, stream));
    MUST(ncclBroadcast(own + 1, own + 5, 1, ncclInt, 1, comm, stream));
    MUST(ncclSend(own, 1, ncclInt, !rank, comm, stream));
    MUST(ncclRecv(own + 6, 1, ncclInt, !rank, comm, stream));
  }
  MUST(ncclGroupEnd());
  HOLDS(data[0], int, 1, 10, 1, 2, 3, 11, 2);
  trial_use_gpu(1);
  HOLDS(data[1], int, 2, 11, 1, 2, 21, 11, 1);
}

RIGHT(a_call_is_queued_only_when_its_group_ends_and_has_been_polled) {
  team t = new_team_that(1, false);
  float *out = ON_GPU(float, 0), *in = ON_GPU(float, 7);
  MUST(ncclGroupStart());
  MUST(ncclAllReduce(in, out, 1, ncclFloat, ncclSum, t.comms[0], trial_streams[0]));
  HOLDS(out, float, 0);
  REQUIRE(ncclGroupEnd() == ncclInProgress);
  HOLDS(out, float, 0);
  settle(t.comms[0]);
  HOLDS(out, float, 7);
}

RIGHT_WITH(a_stuck_call_ends_when_all_ranks_abort, .options = {"--stuck-nccl=1"}) {
  team t = new_team(2);
  MUST(GROUP(sum(&t, 0), sum(&t, 1)));
  for (int rank = 0; rank < 2; rank++) {
    for (int poll = 0; poll < 4; poll++)
      REQUIRE(cuStreamQuery(trial_streams[0]) == CUDA_ERROR_NOT_READY);
    MUST(ncclCommAbort(t.comms[rank]));
  }
  MUST(cuStreamSynchronize(trial_streams[0]));
}

/* Rank 0 of 2 joins on GPU 0, and another as it is told. */
static ncclResult_t join_with(int gpu, int rank, int size) {
  ncclUniqueId id = new_id();
  ncclComm_t comms[2];
  return GROUP(ncclCommInitRank(&comms[0], 2, id, 0), trial_use_gpu(gpu),
               ncclCommInitRank(&comms[1], size, id, rank));
}

#define JOIN(name, text, error, ...) \
  TWINS(name, "nccl", text) { REFUSED(join_with(__VA_ARGS__), error); }

JOIN(two_ranks_on_one_gpu, "ranks 0 and 1 are both on GPU 0", ncclInvalidUsage, !is_wrong, 1, 2)
JOIN(one_rank_twice, "rank 0 joins twice", ncclInvalidUsage, 1, !is_wrong, 2)
JOIN(a_rank_past_the_last, "there can be no rank 2 of 2", ncclInvalidArgument, 1, 1 + is_wrong, 2)
JOIN(two_sizes, "asks for 2 ranks and another for 3", ncclInvalidUsage, 1, 1, 2 + is_wrong)

TWINS(a_blank_configuration, "nccl", "NCCL_CONFIG_INITIALIZER was not used") {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (is_wrong) memset(&config, 0, sizeof config);
  REFUSED(ncclCommInitRankConfig(&(ncclComm_t){0}, 1, new_id(), 0, &config), ncclInvalidArgument);
}

TWINS(joining_with_no_context, "nccl", "no context is current") {
  if (is_wrong) MUST(cuCtxSetCurrent(NULL));
  REFUSED(ncclCommInitRank(&(ncclComm_t){0}, 1, new_id(), 0), ncclInvalidUsage);
}

TWINS(joining_alone, "deadlock", "it waits for ever for the other ranks", .hangs = true) {
  REFUSED(ncclCommInitRank(&(ncclComm_t){0}, 1 + is_wrong, new_id(), 0), ncclInternalError);
}

/* Two ranks of `t` make the calls in one group. */
#define CALLS(name, text, error, ...)        \
  TWINS(name, "nccl", text) {                \
    team t = new_team(2);                    \
    REFUSED(GROUP(__VA_ARGS__), error);      \
    if (!is_wrong) MUST(cuCtxSynchronize()); \
  }

CALLS(two_counts, "differ in their count", ncclInvalidUsage, sum(&t, 0),
      reduce(&t, 1, 1 + is_wrong, ncclFloat, ncclSum))
CALLS(two_types, "differ in their type", ncclInvalidUsage, sum(&t, 0),
      reduce(&t, 1, 1, EITHER(ncclInt, ncclFloat), ncclSum))
CALLS(two_reductions, "differ in their reduction", ncclInvalidUsage, sum(&t, 0),
      reduce(&t, 1, 1, ncclFloat, EITHER(ncclMax, ncclSum)))
CALLS(two_functions, "differ in their function", ncclInvalidUsage, sum(&t, 0),
      EITHER(broadcast(&t, 1, 0), sum(&t, 1)))
CALLS(two_roots, "differ in their root", ncclInvalidUsage, broadcast(&t, 0, 0),
      broadcast(&t, 1, is_wrong))
CALLS(a_short_receive, "differ in their count", ncclInvalidUsage,
      ncclSend(t.data[0], 2, ncclInt, 1, t.comms[0], trial_streams[0]),
      ncclRecv(t.data[1], 2 - is_wrong, ncclInt, 0, t.comms[1], trial_streams[1]))
CALLS(a_root_past_the_last, "there is no rank 2", ncclInvalidArgument,
      broadcast(&t, 0, 1 + is_wrong), broadcast(&t, 1, 1))
CALLS(an_unknown_type, "is invalid, or not simulated", ncclInvalidArgument, sum(&t, 0),
      reduce(&t, 1, 1, EITHER(ncclNumTypes, ncclFloat), ncclSum))
CALLS(a_stream_of_another_gpu, "the communicator is of GPU 1, but the stream is of GPU 0",
      ncclUnhandledCudaError, sum(&t, 0),
      ncclAllReduce(t.data[1], t.data[1], 1, ncclFloat, ncclSum, t.comms[1],
                    trial_streams[!is_wrong]))
CALLS(gathering_out_of_place, "the buffers overlap, but not in place", ncclInvalidArgument,
      ncclAllGather(t.data[0], t.data[0], 1, ncclInt8, t.comms[0], trial_streams[0]),
      ncclAllGather(t.data[1] + !is_wrong, t.data[1], 1, ncclInt8, t.comms[1], trial_streams[1]))
CALLS(joining_beside_a_collective, "it cannot share a group with ncclAllReduce", ncclInvalidUsage,
      sum(&t, 0), EITHER(ncclCommInitRank(&(ncclComm_t){0}, 1, new_id(), 0), sum(&t, 1)))

TWINS(a_mixed_group, "nccl", "cannot mix blocking and non-blocking") {
  team a = new_team(1), b = new_team_that(1, !is_wrong);
  REFUSED(GROUP(sum(&a, 0), sum(&b, 0)), ncclInvalidArgument);
}

TWINS(ending_no_group, "nccl", "no group is open") {
  if (!is_wrong) MUST(ncclGroupStart());
  REFUSED(ncclGroupEnd(), ncclInvalidUsage);
}

TWINS(two_ranks_on_one_thread_with_no_group, "nccl", "one thread calls for ranks 0 and 1") {
  team t = new_team(2);
  if (!is_wrong) MUST(ncclGroupStart());
  MUST(sum(&t, 0));
  MUST(sum(&t, 1));
  if (!is_wrong) MUST(ncclGroupEnd());
}

TWINS(two_communicators_in_two_orders, "nccl", "use two communicators in different orders") {
  team teams[] = {new_team(2), new_team(2)};
  for (int i = 0; i < 2; i++) MUST(sum(&teams[i], 0));
  for (int i = 0; i < 2; i++) second_rank_sums(&teams[i ^ is_wrong]);
}

TWINS(a_call_while_one_is_in_progress, "nccl", "poll ncclCommGetAsyncError first") {
  team t = new_team_that(1, false);
  REQUIRE(sum(&t, 0) == ncclInProgress);
  if (!is_wrong) settle(t.comms[0]);
  REQUIRE(sum(&t, 0) == EITHER(ncclInvalidArgument, ncclInProgress));
}

TWINS(destruction_while_a_call_is_in_progress, "nccl", "ncclCommDestroy: an earlier call is in") {
  team t = new_team_that(1, false);
  REQUIRE(sum(&t, 0) == ncclInProgress);
  if (!is_wrong) settle(t.comms[0]);
  REFUSED(ncclCommDestroy(t.comms[0]), ncclInvalidArgument);
}

TWINS(a_call_after_a_failure, "nccl", "has failed, and can only be aborted",
      .options = {"--fail-at=ncclAllReduce:1"}) {
  team t = new_team(1);
  REQUIRE(sum(&t, 0) == ncclSystemError);
  REFUSED(EITHER(sum(&t, 0), ncclCommAbort(t.comms[0])), ncclSystemError);
}

TWINS(a_call_after_finalising, "nccl", "has been finalised") {
  team t = new_team(1);
  if (is_wrong) MUST(ncclCommFinalize(t.comms[0]));
  REFUSED(sum(&t, 0), ncclInvalidArgument);
}

TWINS(a_call_after_destruction, "nccl", "the communicator was destroyed") {
  team t = new_team(1);
  if (is_wrong) MUST(ncclCommDestroy(t.comms[0]));
  REFUSED(sum(&t, 0), ncclInvalidArgument);
}

TWINS(a_function_that_is_not_simulated, "unsupported", "ncclCommSplit is not simulated") {
  team t = new_team(1);
  REFUSED(EITHER(ncclCommSplit(t.comms[0], 0, 0, &(ncclComm_t){0}, NULL), sum(&t, 0)),
          ncclInvalidUsage);
}

TWINS(a_leaked_communicator, "leak", "NCCL communicator: 1 left at exit") {
  ncclComm_t comm;
  MUST(ncclCommInitRank(&comm, 1, new_id(), 0));
  if (!is_wrong) MUST(ncclCommDestroy(comm));
  trial_exit();
}

TWINS(a_pageable_buffer, "bounds", "which is neither device nor pinned memory") {
  team t = new_team(1);
  char pageable[sizeof(float)];
  if (is_wrong) t.data[0] = pageable;
  MUST(sum(&t, 0));
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TWINS(a_short_buffer, "bounds", "ncclAllReduce on stream 2 of GPU 0 reads [0, 513) of 512 bytes") {
  team t = new_team(1);
  MUST(reduce(&t, 0, TRIAL_BYTES + is_wrong, ncclInt8, ncclSum));
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TWINS(a_rank_that_never_calls, "deadlock", "waits for ever for ncclAllReduce", .hangs = true) {
  team t = new_team(2);
  MUST(sum(&t, 0));
  if (!is_wrong) second_rank_sums(&t);
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_TIMEOUT);
}

TWINS(a_rank_that_waits_for_the_others_result, "deadlock", "waits for work that waits for it",
      .hangs = true) {
  team t = new_team(2);
  MUST(sum(&t, 0));
  if (is_wrong) trial_order(trial_streams[1], trial_streams[0]);
  second_rank_sums(&t);
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_TIMEOUT);
}

/* The wrong twin makes a call that may wait for the GPU before the second rank has launched. */
#define STALL(name, function, prepare, call)                                      \
  TWINS(name, "deadlock", function ": it keeps the other ranks from launching") { \
    team t = new_team(2);                                                         \
    prepare;                                                                      \
    MUST(sum(&t, 0));                                                             \
    if (!is_wrong) second_rank_sums(&t);                                          \
    call;                                                                         \
  }

STALL(a_free_between_launches, "cuMemFree", CUdeviceptr it = trial_bytes(), MUST(cuMemFree(it)))
STALL(a_peers_free_between_launches, "cuMemFree", MUST(cuCtxEnablePeerAccess(trial_contexts[2], 0)),
      (trial_use_gpu(2), MUST(cuMemFree(trial_bytes()))))
STALL(pinning_between_launches, "cuMemHostAlloc", (void)0, trial_pinned_bytes())
STALL(unpinning_between_launches, "cuMemFreeHost", void *it = trial_pinned_bytes(),
      MUST(cuMemFreeHost(it)))
STALL(a_first_launch_between_launches, "cuLaunchKernel", CUfunction it = trial_kernel("nothing"),
      MUST(cuLaunchKernel(it, 1, 1, 1, 1, 1, 1, 0, trial_second_stream, NULL, NULL)))

TWINS(a_full_queue_between_launches, "deadlock", "the launch queue is full", .hangs = true) {
  team t = new_team(2);
  MUST(sum(&t, 0));
  if (!is_wrong) second_rank_sums(&t);
  CUresult result = CUDA_SUCCESS;
  for (int i = 0; i < 2000 && result == CUDA_SUCCESS; i++)
    result = cuMemsetD8Async((CUdeviceptr)t.data[0], 0, 1, trial_streams[0]);
  REFUSED(result, CUDA_ERROR_LAUNCH_TIMEOUT);
}
