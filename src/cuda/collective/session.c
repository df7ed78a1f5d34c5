#include "cuda/collective/session.h"

#include <signal.h>

#include "base/wait.h"
#include "cuda/alarm.h"
#include "cuda/collective/combine.h"
#include "cuda/collective/launch.h"
#include "cuda/memory.h"

#define WATCH_INTERVAL (PDVI_SECOND / 100)

/* Pinned; see pdvi_verdict_arguments. */
typedef struct board {
  _Atomic uint64_t verdict;
  _Atomic uint64_t ended;
} board;

/* Locks are taken in this order: `turn`, the process's exclusive or shared one, and `lock`. */
struct pdvi_nccl {
  pdvi_machine *machine;
  pdvi_nccl_library library;
  pthread_mutex_t turn;
  uint64_t first_of_turn; /* a call's number, from 1 */
  board *board;
  pdvi_gpu *board_gpu; /* which allocated it */
  pthread_t watchdog;

  pthread_mutex_t lock; /* guards the rest, and the use of any clique in the list */
  pthread_cond_t changed;
  pdvi_stream *streams[PDVI_MOST_GPUS];
  pdvi_clique *cliques;
  uint64_t calls;
  uint64_t seen_to_end;
  int64_t deadline; /* for the next to end; later launches do not put it off */
  bool is_running;  /* some call may not have ended */
  bool is_closing;
};

/* The cliques share streams, so a stuck one holds up the rest. They are made anew when needed. */
static void abort_calls(pdvi_nccl *nccl, ncclResult_t cause) {
  atomic_store(&nccl->board->verdict, nccl->calls << PDVI_VERDICT_SHIFT | (uint8_t)cause);
  pdvi_cliques_abort(nccl->cliques);
  nccl->cliques = NULL;
  nccl->is_running = false;
}

static ncclResult_t state_of_stream(const pdvi_stream *stream) {
  if (!pdvi_gpu_enter_to_release(stream->gpu)) return ncclUnhandledCudaError;
  CUresult result = pdvi_driver.cuStreamQuery(stream->handle);
  pdvi_gpu_leave(stream->gpu);
  if (result == CUDA_ERROR_NOT_READY) return ncclInProgress;
  if (pdvi_driver_is_fatal(result)) pdvi_gpu_fail(stream->gpu, pdvi_driver_error("NCCL", result));
  return result == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
}

static ncclResult_t worse(ncclResult_t a, ncclResult_t b) {
  return a == ncclSuccess || (a == ncclInProgress && b != ncclSuccess) ? b : a;
}

static void renew_deadline(pdvi_nccl *nccl) {
  nccl->deadline = pdvi_after(pdvi_now(), nccl->machine->collective_seconds);
}

static void inspect(pdvi_nccl *nccl) {
  ncclResult_t state = ncclSuccess;
  for (int i = 0; i < nccl->machine->gpu_count; i++)
    if (nccl->streams[i]) state = worse(state, state_of_stream(nccl->streams[i]));
  for (const pdvi_clique *clique = nccl->cliques; clique; clique = clique->next)
    state = worse(state, pdvi_clique_state(clique));
  uint64_t ended = atomic_load(&nccl->board->ended);
  if (ended != nccl->seen_to_end) renew_deadline(nccl);
  nccl->seen_to_end = ended;
  if (state == ncclSuccess)
    nccl->is_running = false;
  else if (state != ncclInProgress)
    abort_calls(nccl, state);
  else if (pdvi_is_past(nccl->deadline))
    abort_calls(nccl, ncclSuccess);
}

/* It takes a thread of its own, since a stuck call can leave every other blocked in the driver: by
 * a free, or by a launch behind too many others. It sleeps while no call runs. */
static void *watch(void *arg) {
  pdvi_nccl *nccl = arg;
  pthread_mutex_lock(&nccl->lock);
  while (!nccl->is_closing) {
    if (!nccl->is_running) {
      pthread_cond_wait(&nccl->changed, &nccl->lock);
      continue;
    }
    int64_t then = pdvi_now() + WATCH_INTERVAL;
    pthread_cond_timedwait(&nccl->changed, &nccl->lock,
                           &(struct timespec){then / PDVI_SECOND, then % PDVI_SECOND});
    inspect(nccl);
  }
  pthread_mutex_unlock(&nccl->lock);
  return NULL;
}

static pdv_error *start_watchdog(pdvi_nccl *nccl) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int code = pthread_create(&nccl->watchdog, NULL, watch, nccl);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!code) return NULL;
  return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "cannot start a thread to watch NCCL (error %d)",
                       code);
}

static void destroy(pdvi_nccl *nccl) {
  if (nccl->board && pdvi_gpu_enter_to_release(nccl->board_gpu)) {
    pdvi_pinned_free(nccl->board);
    pdvi_gpu_leave(nccl->board_gpu);
  }
  pthread_cond_destroy(&nccl->changed);
  pthread_mutex_destroy(&nccl->lock);
  pthread_mutex_destroy(&nccl->turn);
  pdvi_free(nccl);
}

static pdv_error *open_session(pdvi_gpu *gpu) {
  pdvi_nccl *nccl = pdvi_allocate(sizeof *nccl);
  if (!nccl) return pdvi_out_of_memory();
  *nccl = (pdvi_nccl){.machine = gpu->machine, .board_gpu = gpu};
  pthread_mutex_init(&nccl->turn, NULL);
  pthread_mutex_init(&nccl->lock, NULL);
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&nccl->changed, &monotonic);
  pthread_condattr_destroy(&monotonic);

  void *pinned = NULL;
  pdv_error *error = pdvi_nccl_load(&nccl->library);
  if (!error) error = pdvi_pinned_allocate(gpu, sizeof *nccl->board, &pinned);
  nccl->board = pinned;
  if (!error) {
    *nccl->board = (board){0};
    error = start_watchdog(nccl);
  }
  if (error)
    destroy(nccl);
  else
    atomic_store(&gpu->machine->nccl, nccl);
  return error;
}

pdv_error *pdvi_nccl_take_turn(pdvi_stream *stream, pdvi_nccl **out_nccl) {
  pdvi_machine *machine = stream->gpu->machine;
  if (!atomic_load(&machine->nccl)) {
    pthread_mutex_lock(&machine->start_lock);
    pdv_error *error = atomic_load(&machine->nccl) ? NULL : open_session(stream->gpu);
    pthread_mutex_unlock(&machine->start_lock);
    if (error) return error;
  }
  pdvi_nccl *nccl = *out_nccl = atomic_load(&machine->nccl);
  pthread_mutex_lock(&nccl->turn);
  nccl->first_of_turn = nccl->calls + 1; /* only the turn's holder changes that */
  return NULL;
}

void pdvi_nccl_end_turn(pdvi_nccl *nccl) { pthread_mutex_unlock(&nccl->turn); }

pdv_error *pdvi_nccl_stream(pdvi_nccl *nccl, pdvi_gpu_device *device, pdvi_stream **out_stream) {
  pdvi_stream *stream = nccl->streams[device->gpu->ordinal];
  if (!stream) {
    pdv_error *error = pdvi_stream_open(device, &stream);
    if (error) return error;
    pthread_mutex_lock(&nccl->lock);
    nccl->streams[device->gpu->ordinal] = stream;
    pthread_mutex_unlock(&nccl->lock);
  }
  stream->device = device;
  *out_stream = stream;
  return NULL;
}

/* False, having done nothing, if there is no clique for the call. */
static bool try_launch(pdvi_nccl *nccl, const pdvi_nccl_call *call, pdv_error **out_error) {
  pdvi_exclusive_lock();
  pthread_mutex_lock(&nccl->lock);
  pdvi_clique *clique = nccl->cliques;
  while (clique && !pdvi_clique_suits(clique, call)) clique = clique->next;
  if (clique) {
    *out_error = pdvi_clique_launch(clique, call);
    nccl->calls++;
    if (!nccl->is_running) {
      renew_deadline(nccl);
      pthread_cond_signal(&nccl->changed);
    }
    nccl->is_running = true;
    if (*out_error) abort_calls(nccl, ncclInternalError);
  }
  pthread_mutex_unlock(&nccl->lock);
  pdvi_unlock();
  return clique != NULL;
}

pdv_error *pdvi_nccl_launch(pdvi_nccl *nccl, const pdvi_nccl_call *call) {
  pdv_error *error = NULL;
  while (!error && !try_launch(nccl, call, &error)) {
    pdvi_clique *clique = NULL;
    if ((error = pdvi_clique_create(&nccl->library, call, &clique))) break;
    pthread_mutex_lock(&nccl->lock);
    clique->next = nccl->cliques;
    nccl->cliques = clique;
    pthread_mutex_unlock(&nccl->lock);
  }
  for (int rank = 0; error && rank < call->size; rank++) {
    pdv_error *loss = pdvi_gpu_find_loss(call->ranks[rank].stream->gpu, "NCCL");
    if (loss) return pdvi_error_first(loss, error);
  }
  return error;
}

pdv_error *pdvi_nccl_add_verdict(pdvi_nccl *nccl, pdvi_stream *stream) {
  pdvi_verdict_arguments arguments = {.verdict = (volatile uint64_t *)&nccl->board->verdict,
                                      .ended = (volatile uint64_t *)&nccl->board->ended,
                                      .call = nccl->first_of_turn};
  pdv_error *error = pdvi_alarm_set(stream, "a reduction", PDV_INTERNAL, "NCCL failed with result ",
                                    ", and was aborted", &arguments.failed);
  if (!error)
    error = pdvi_alarm_set(stream, "a reduction", PDV_DEADLINE_EXCEEDED,
                           "NCCL did not end within collective_seconds, and was aborted", NULL,
                           &arguments.overdue);
  return error ? error : pdvi_launch(stream, pdvi_verdict_image, "pdvi_verdict", 1, 1, &arguments);
}

/* NULL if there is none, and in a forked child, which has neither its thread nor its GPUs. */
static pdvi_nccl *live_session(pdvi_machine *machine) {
  pdvi_nccl *nccl = atomic_load(&machine->nccl);
  pdv_error *is_forked = nccl ? pdvi_driver_check_process() : NULL;
  pdv_error_release(is_forked);
  return is_forked ? NULL : nccl;
}

void pdvi_nccl_await_survivors(pdvi_machine *machine) {
  pdvi_nccl *nccl = live_session(machine);
  for (int i = 0; nccl && i < machine->gpu_count; i++) {
    pthread_mutex_lock(&nccl->lock);
    const pdvi_stream *stream = nccl->streams[i];
    pthread_mutex_unlock(&nccl->lock);
    if (stream) pdv_error_release(pdvi_gpu_await_stream(stream->gpu, stream->handle));
  }
}

void pdvi_nccl_close(pdvi_machine *machine) {
  pdvi_nccl *nccl = live_session(machine);
  if (!nccl) return;
  pthread_mutex_lock(&nccl->lock);
  nccl->is_closing = true;
  pthread_cond_signal(&nccl->changed);
  pthread_mutex_unlock(&nccl->lock);
  pthread_join(nccl->watchdog, NULL);

  /* Every call was waited for by a queue that has closed, so this only frees them. */
  pdvi_shared_lock();
  pdvi_cliques_abort(nccl->cliques);
  pdvi_unlock();
  for (int i = 0; i < machine->gpu_count; i++) {
    if (!nccl->streams[i]) continue;
    pdvi_gpu_device stand_in = {.gpu = &machine->gpus[i]}; /* the real ones are gone */
    nccl->streams[i]->device = &stand_in;
    pdvi_stream_close(nccl->streams[i]);
  }
  destroy(nccl);
}
