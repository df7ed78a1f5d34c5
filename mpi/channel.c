/* The channel over MPI 3.0 or later. It needs only pardev's headers:
 *
 *     mpicc -O2 -shared -fPIC $(pkg-config --cflags pardev) channel.c -o pardev-openmpi.so */
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <pardev/channel.h>

#if defined(OPEN_MPI)
#define NAME "Open MPI"
#elif defined(MPICH)
#define NAME "MPICH"
#else
#define NAME "MPI"
#endif

struct pdv_channel {
  MPI_Comm communicator;
  bool owns_mpi;

  /* A program that owns MPI may finalise it while the cluster's thread still polls. It then deletes
   * this attribute of MPI_COMM_SELF first, and the lock lets that wait for a call to end. */
  int key;
  pthread_mutex_t lock;
  bool is_finalised;
};

/* A pointer in Open MPI, and an int in MPICH. */
typedef union handle {
  uint64_t number;
  MPI_Request request;
} handle;
_Static_assert(sizeof(handle) == sizeof(uint64_t), "a request must fit in 64 bits");

static const char finalised[] = "the program finalised MPI before it closed the cluster";

static const char *describe(const char *call, int code) {
  static _Thread_local char reason[64 + MPI_MAX_ERROR_STRING];
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  int kind = code;
  /* MPICH's text for the code itself is a stack of many lines. */
  MPI_Error_class(code, &kind);
  MPI_Error_string(kind, text, &length);
  snprintf(reason, sizeof reason, "%s: %s", call, text);
  return reason;
}

static inline const char *outcome(const char *call, int code) {
  return code == MPI_SUCCESS ? NULL : describe(call, code);
}

#define CALL(function, ...) outcome(#function, function(__VA_ARGS__))

/* Each `enter` has a `leave`, even if it fails. */
static const char *enter(pdv_channel *channel) {
  if (channel->owns_mpi) return NULL;
  pthread_mutex_lock(&channel->lock);
  return channel->is_finalised ? finalised : NULL;
}

static const char *leave(pdv_channel *channel, const char *failure) {
  if (!channel->owns_mpi) pthread_mutex_unlock(&channel->lock);
  return failure;
}

static int notice_finalising(MPI_Comm self, int key, void *value, void *extra) {
  (void)self, (void)key, (void)extra;
  pdv_channel *channel = value;
  pthread_mutex_lock(&channel->lock);
  channel->is_finalised = true;
  pthread_mutex_unlock(&channel->lock);
  return MPI_SUCCESS;
}

static const char *send_bytes(pdv_channel *channel, int to, int tag, const void *data, size_t bytes,
                              uint64_t *out_request) {
  handle started = {0};
  const char *failure = enter(channel);
  if (!failure)
    failure = CALL(MPI_Isend, data, (int)bytes, MPI_BYTE, to, tag, channel->communicator,
                   &started.request);
  *out_request = started.number;
  return leave(channel, failure);
}

static const char *receive_bytes(pdv_channel *channel, int from, int tag, void *data, size_t bytes,
                                 uint64_t *out_request) {
  handle started = {0};
  int source = from == PDV_CHANNEL_ANY_PROCESS ? MPI_ANY_SOURCE : from;
  const char *failure = enter(channel);
  if (!failure)
    failure = CALL(MPI_Irecv, data, (int)bytes, MPI_BYTE, source, tag, channel->communicator,
                   &started.request);
  *out_request = started.number;
  return leave(channel, failure);
}

static MPI_Datatype type_of(pdv_dtype dtype) {
  return dtype == PDV_FLOAT32 ? MPI_FLOAT : MPI_DOUBLE;
}

static int count_of(size_t bytes, pdv_dtype dtype) {
  return (int)(bytes / (dtype == PDV_FLOAT32 ? sizeof(float) : sizeof(double)));
}

static const char *start_sum(pdv_channel *channel, void *data, size_t bytes, pdv_dtype dtype,
                             uint64_t *out_request) {
  handle started = {0};
  const char *failure = enter(channel);
  if (!failure)
    failure = CALL(MPI_Iallreduce, MPI_IN_PLACE, data, count_of(bytes, dtype), type_of(dtype),
                   MPI_SUM, channel->communicator, &started.request);
  *out_request = started.number;
  return leave(channel, failure);
}

static const char *sum_and_wait(pdv_channel *channel, const void *from, void *to, size_t bytes,
                                pdv_dtype dtype) {
  const char *failure = enter(channel);
  if (!failure)
    failure = CALL(MPI_Allreduce, from == to ? MPI_IN_PLACE : from, to, count_of(bytes, dtype),
                   type_of(dtype), MPI_SUM, channel->communicator);
  return leave(channel, failure);
}

static const char *test_request(pdv_channel *channel, uint64_t request, bool *out_is_done,
                                pdv_channel_arrival *out_arrival) {
  handle tested = {request};
  int is_done = 0;
  MPI_Status status = {0};
  const char *failure = enter(channel);
  if (!failure)
    failure = CALL(MPI_Test, &tested.request, &is_done, out_arrival ? &status : MPI_STATUS_IGNORE);
  if (!failure && is_done && out_arrival) {
    int bytes = 0;
    failure = CALL(MPI_Get_count, &status, MPI_BYTE, &bytes);
    *out_arrival = (pdv_channel_arrival){status.MPI_SOURCE, (size_t)bytes};
  }
  *out_is_done = is_done;
  return leave(channel, failure);
}

/* The wait for a cancelled request is local, whatever the other processes do. */
static const char *cancel_request(pdv_channel *channel, uint64_t request) {
  handle cancelled = {request};
  const char *failure = enter(channel);
  if (!failure) failure = CALL(MPI_Cancel, &cancelled.request);
  if (!failure) failure = CALL(MPI_Wait, &cancelled.request, MPI_STATUS_IGNORE);
  return leave(channel, failure);
}

static pid_t initialiser;  /* which a forked child is not */
static int failure_status; /* 0 until the process exits */

static void note_exit(int status, void *unused) {
  (void)unused;
  failure_status = status & 0xFF ? status : EXIT_FAILURE;
}

/* Left to themselves, srun lets the others run on, and MPICH's launcher may report success. */
static void end_failed_job(void) {
  int has_ended = 0;
  int size = 1;
  if (!failure_status || getpid() != initialiser) return;
  MPI_Finalized(&has_ended);
  if (!has_ended) MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size == 1) return;
  fflush(NULL);
  /* Time for the others to report why. */
  nanosleep(&(struct timespec){.tv_nsec = 200L * 1000 * 1000}, NULL);
  MPI_Abort(MPI_COMM_WORLD, failure_status);
}

/* The cluster's lock serialises its calls, which spares MPI its own locks. */
static const char *initialise(pdv_channel *channel) {
  int level = MPI_THREAD_SINGLE;
  channel->owns_mpi = true;
  const char *failure = CALL(MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &level);
  if (failure) return failure;
  initialiser = getpid();
  on_exit(note_exit, NULL);
  if (level < MPI_THREAD_SERIALIZED) return "this " NAME " lacks MPI_THREAD_SERIALIZED";
  failure = CALL(MPI_Comm_set_errhandler, MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  return failure ? failure : CALL(MPI_Comm_set_errhandler, MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static const char *borrow(pdv_channel *channel) {
  int level = MPI_THREAD_SINGLE;
  const char *failure = CALL(MPI_Query_thread, &level);
  if (!failure && level != MPI_THREAD_MULTIPLE)
    return "the program has initialised MPI without MPI_THREAD_MULTIPLE; use MPI_Init_thread";
  if (!failure)
    failure =
        CALL(MPI_Comm_create_keyval, MPI_COMM_NULL_COPY_FN, notice_finalising, &channel->key, NULL);
  return failure ? failure : CALL(MPI_Comm_set_attr, MPI_COMM_SELF, channel->key, channel);
}

static const char *start_mpi(pdv_channel *channel) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static bool is_owned;
  int has_started = 0;
  int has_ended = 0;
  pthread_mutex_lock(&lock);
  MPI_Initialized(&has_started);
  MPI_Finalized(&has_ended);
  const char *failure = has_ended     ? "MPI has been finalised, and cannot start again"
                        : is_owned    ? "an earlier cluster has initialised MPI; to have several, "
                                        "initialise it in the program with MPI_THREAD_MULTIPLE"
                        : has_started ? borrow(channel)
                                      : initialise(channel);
  is_owned |= channel->owns_mpi;
  pthread_mutex_unlock(&lock);
  return failure;
}

static const char *duplicate(pdv_channel *channel, MPI_Comm original, double seconds) {
  if (original == MPI_COMM_NULL) return "the communicator is MPI_COMM_NULL";
  int is_inter = 0;
  const char *failure = CALL(MPI_Comm_test_inter, original, &is_inter);
  if (is_inter) return "the communicator is an intercommunicator";
  MPI_Request request = MPI_REQUEST_NULL;
  if (!failure) failure = CALL(MPI_Comm_idup, original, &channel->communicator, &request);
  double deadline = MPI_Wtime() + seconds;
  for (int is_done = 0; !failure && !is_done; sched_yield()) {
    failure = CALL(MPI_Test, &request, &is_done, MPI_STATUS_IGNORE);
    if (!failure && !is_done && MPI_Wtime() > deadline)
      failure = "not every process of the communicator opened the cluster in time";
  }
  return failure ? failure
                 : CALL(MPI_Comm_set_errhandler, channel->communicator, MPI_ERRORS_RETURN);
}

static const char *learn_facts(const pdv_channel *channel, pdv_channel_facts *out) {
  char host[MPI_MAX_PROCESSOR_NAME] = "";
  int length = 0;
  const char *failure = CALL(MPI_Comm_rank, channel->communicator, &out->rank);
  if (!failure) failure = CALL(MPI_Comm_size, channel->communicator, &out->size);
  if (!failure) failure = CALL(MPI_Comm_size, MPI_COMM_WORLD, &out->job_size);
  if (!failure) failure = CALL(MPI_Get_processor_name, host, &length);
  snprintf(out->host, sizeof out->host, "%.*s", (int)sizeof out->host - 1, host);
  return failure;
}

static const char *close_channel(pdv_channel *channel, bool is_orderly) {
  const char *failure = enter(channel);
  bool is_watching = !failure && channel->key != MPI_KEYVAL_INVALID;
  if (!failure && is_orderly) failure = CALL(MPI_Comm_free, &channel->communicator);
  if (!failure && is_orderly && channel->owns_mpi)
    failure = outcome("MPI_Finalize", MPI_Finalize());
  leave(channel, NULL);
  if (is_watching) {
    MPI_Comm_delete_attr(MPI_COMM_SELF, channel->key);
    MPI_Comm_free_keyval(&channel->key);
  }
  /* MPI may yet finish a duplication that was given up, and write to the channel. */
  if (is_orderly) free(channel);
  return failure;
}

static const char *open_channel(const void *communicator, double seconds,
                                pdv_channel_facts *out_facts, pdv_channel **out_channel) {
  pdv_channel *channel = malloc(sizeof *channel);
  if (!channel) return "out of memory";
  *channel = (pdv_channel){.key = MPI_KEYVAL_INVALID, .lock = PTHREAD_MUTEX_INITIALIZER};
  const char *failure = start_mpi(channel);
  if (failure) {
    free(channel);
    return failure;
  }
  MPI_Comm original = communicator ? *(const MPI_Comm *)communicator : MPI_COMM_WORLD;
  failure = duplicate(channel, original, seconds);
  if (!failure) failure = learn_facts(channel, out_facts);
  if (failure)
    close_channel(channel, false);
  else
    *out_channel = channel;
  return failure; /* NOLINT(clang-analyzer-unix.Malloc): close_channel says why */
}

const pdv_channel_table *pdv_channel_entry(void) {
  static const pdv_channel_table table = {.size = sizeof table,
                                          .version = PDV_CHANNEL_VERSION,
                                          .name = NAME,
                                          .open = open_channel,
                                          .close = close_channel,
                                          .send = send_bytes,
                                          .receive = receive_bytes,
                                          .sum = start_sum,
                                          .test = test_request,
                                          .cancel = cancel_request,
                                          .sum_and_wait = sum_and_wait,
                                          .end_failed_job = end_failed_job};
  return &table;
}
