#include "cuda/collective/clique.h"

#include <sched.h>
#include <unistd.h>

#include "base/wait.h"

#define LONGEST_SLEEP (PDVI_SECOND / 1000)

ncclResult_t pdvi_clique_state(const pdvi_clique *clique) {
  ncclResult_t state = ncclSuccess;
  for (int rank = 0; rank < clique->size; rank++) {
    ncclResult_t own = ncclSuccess;
    ncclResult_t asked = clique->library->ncclCommGetAsyncError(clique->ranks[rank], &own);
    if (asked != ncclSuccess) return asked;
    if (own == ncclInProgress)
      state = own;
    else if (own != ncclSuccess)
      return own;
  }
  return state;
}

static pdv_error *await_host_work(const pdvi_clique *clique, const char *what) {
  double seconds = clique->gpus[0]->machine->collective_seconds;
  int64_t deadline = pdvi_after(pdvi_now(), seconds);
  pdvi_waiter waiter = pdvi_waiter_at(&waiter, true);
  ncclResult_t state;
  while ((state = pdvi_clique_state(clique)) == ncclInProgress) {
    if (pdvi_is_past(deadline))
      return pdv_error_new(PDV_DEADLINE_EXCEEDED, "%s took over %g seconds", what, seconds);
    pdvi_waiter_pause(&waiter, pdvi_now() + LONGEST_SLEEP);
  }
  return pdvi_nccl_check(clique->library, what, state);
}

typedef pdv_error *rank_fn(pdvi_clique *clique, int rank, const void *arg);

/* NCCL may change the thread's context, so it is given one of its own to change. */
static pdv_error *on_every_rank(pdvi_clique *clique, const char *what, rank_fn *act,
                                const void *arg) {
  const pdvi_nccl_library *library = clique->library;
  pdv_error *error = pdvi_gpu_enter(clique->gpus[0]);
  if (error) return error;
  error = pdvi_nccl_check(library, "ncclGroupStart", library->ncclGroupStart());
  if (!error) {
    for (int rank = 0; !error && rank < clique->size; rank++) error = act(clique, rank, arg);
    error = pdvi_error_first(error, pdvi_nccl_check(library, what, library->ncclGroupEnd()));
  }
  if (!error) error = await_host_work(clique, what);
  pdvi_gpu_leave(clique->gpus[0]);
  return error;
}

static pdv_error *start_rank(pdvi_clique *clique, int rank, const void *id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  pdv_error *error = pdvi_gpu_enter(clique->gpus[rank]);
  if (error) return error;
  error = PDVI_NCCL(clique->library, ncclCommInitRankConfig, &clique->ranks[rank], clique->size,
                    *(const ncclUniqueId *)id, rank, &config);
  pdvi_gpu_leave(clique->gpus[rank]);
  return error;
}

/* NCCL places its threads among the cores of the one that starts it, which may be bound near just
 * one of the GPUs. So for that long it gets the main thread's. */
static pdv_error *start_on_any_core(pdvi_clique *clique) {
  cpu_set_t own;
  cpu_set_t all;
  bool is_widened = sched_getaffinity(0, sizeof own, &own) == 0 &&
                    sched_getaffinity(getpid(), sizeof all, &all) == 0 &&
                    sched_setaffinity(0, sizeof all, &all) == 0;
  ncclUniqueId id;
  pdv_error *error = PDVI_NCCL(clique->library, ncclGetUniqueId, &id);
  if (!error) error = on_every_rank(clique, "NCCL's start", start_rank, &id);
  if (is_widened) sched_setaffinity(0, sizeof own, &own);
  return error;
}

pdv_error *pdvi_clique_create(const pdvi_nccl_library *library, const pdvi_nccl_call *call,
                              pdvi_clique **out_clique) {
  pdvi_clique *clique = pdvi_allocate(sizeof *clique);
  if (!clique) return pdvi_out_of_memory();
  *clique = (pdvi_clique){.library = library, .size = call->size};
  for (int rank = 0; rank < call->size; rank++) clique->gpus[rank] = call->ranks[rank].stream->gpu;
  pdvi_shared_lock();
  pdv_error *error = start_on_any_core(clique);
  if (error) pdvi_cliques_abort(clique);
  pdvi_unlock();
  if (!error) *out_clique = clique;
  return error;
}

bool pdvi_clique_suits(const pdvi_clique *clique, const pdvi_nccl_call *call) {
  bool suits = clique->size == call->size;
  for (int rank = 0; suits && rank < call->size; rank++)
    suits = clique->gpus[rank] == call->ranks[rank].stream->gpu;
  return suits;
}

static pdv_error *launch_rank(pdvi_clique *clique, int rank, const void *arg) {
  const pdvi_nccl_call *call = arg;
  const struct pdvi_nccl_rank *own = &call->ranks[rank];
  return PDVI_NCCL(clique->library, ncclAllReduce, own->in, own->out, call->count, call->type,
                   call->operation, clique->ranks[rank], own->stream->handle);
}

pdv_error *pdvi_clique_launch(pdvi_clique *clique, const pdvi_nccl_call *call) {
  return on_every_rank(clique, "NCCL's allreduce", launch_rank, call);
}

/* Freeing a rank may wait for its GPU. In a group, every rank's kernels are told to end first. */
void pdvi_cliques_abort(pdvi_clique *list) {
  if (!list) return;
  const pdvi_nccl_library *library = list->library;
  pdvi_gpu *gpu = list->gpus[0];
  bool has_entered = pdvi_gpu_enter_to_release(gpu);
  bool is_grouped = library->ncclGroupStart() == ncclSuccess;
  for (pdvi_clique *next; list; list = next) {
    next = list->next;
    for (int rank = 0; rank < list->size; rank++)
      if (list->ranks[rank]) library->ncclCommAbort(list->ranks[rank]);
    pdvi_free(list);
  }
  if (is_grouped) library->ncclGroupEnd();
  if (has_entered) pdvi_gpu_leave(gpu);
}
