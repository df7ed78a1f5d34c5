#include "support/loopback.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "cluster/state.h"

typedef enum request_kind { SEND, RECEIVE, SUM } request_kind;

typedef struct request {
  struct request *next;
  request_kind kind;
  int owner;
  int peer;
  int tag; /* of a sum: how many its owner started before it */
  char *data;
  size_t bytes;
  pdv_dtype dtype;
  bool is_done;
  bool is_held; /* started while its owner was frozen */
  bool is_copy; /* of a send that is already done */
  const char *failure;
} request;

typedef struct network network;

struct pdv_channel {
  network *network;
  int rank;
  int sums;
  pthread_t thread;
  pdv_error *error;
};

struct network {
  loopback *job;
  loopback_main *main;
  void *arg;
  pthread_mutex_t lock;
  request *requests; /* those that have not been ended, oldest first */
  atomic_uint ended; /* a bit for each process */
  pdv_channel channels[LOOPBACK_MOST_PROCESSES];
};

static void *must(void *memory) {
  if (!memory) abort();
  return memory;
}

static request *request_of(uint64_t handle) {
  return (request *)(uintptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
}

static void end_request(network *net, request *ended) {
  request **link = &net->requests;
  while (*link != ended) link = &(*link)->next;
  *link = ended->next;
  if (ended->is_copy) free(ended->data);
  free(ended);
}

static const char *failure_of(const pdv_channel *channel) {
  return channel->network->job->failing[channel->rank] ? "the loopback was told to fail" : NULL;
}

static bool is_frozen(const network *net, int rank) {
  return net->job->frozen[rank] && (net->ended | 1U << rank) != (1U << net->job->size) - 1;
}

static const char *start(pdv_channel *channel, request wanted, uint64_t *out_request) {
  network *net = channel->network;
  wanted.owner = channel->rank;
  wanted.is_held = is_frozen(net, channel->rank);
  request *started = must(malloc(sizeof *started));
  *started = wanted;
  pthread_mutex_lock(&net->lock);
  request **link = &net->requests;
  while (*link) link = &(*link)->next;
  *link = started;
  pthread_mutex_unlock(&net->lock);
  *out_request = wanted.is_copy ? 0 : (uintptr_t)started;
  return NULL;
}

static const char *send_data(pdv_channel *channel, int to, int tag, const void *data, size_t bytes,
                             uint64_t *out_request) {
  if (failure_of(channel)) return failure_of(channel);
  if (to < 0 || to >= channel->network->job->size || tag < 0 || tag > INT16_MAX)
    return "no such process or tag";
  request send = {.kind = SEND, .peer = to, .tag = tag, .data = (char *)data, .bytes = bytes};
  send.is_copy = tag == PDVI_FRAME_TAG || tag == PDVI_GREETING_TAG;
  if (send.is_copy) send.data = memcpy(must(malloc(bytes)), data, bytes);
  return start(channel, send, out_request);
}

static const char *receive_data(pdv_channel *channel, int from, int tag, void *data, size_t bytes,
                                uint64_t *out_request) {
  request receive = {.kind = RECEIVE, .peer = from, .tag = tag, .data = data, .bytes = bytes};
  return start(channel, receive, out_request);
}

static const char *start_sum(pdv_channel *channel, void *data, size_t bytes, pdv_dtype dtype,
                             uint64_t *out_request) {
  request sum = {.kind = SUM, .tag = channel->sums++, .data = data, .bytes = bytes, .dtype = dtype};
  return start(channel, sum, out_request);
}

static bool is_waiting(const network *net, const request *it, request_kind kind, int tag) {
  return it->kind == kind && it->tag == tag && !it->is_done &&
         !(it->is_held && is_frozen(net, it->owner));
}

static void try_receive(network *net, request *receive) {
  request *send = net->requests;
  while (send && !(is_waiting(net, send, SEND, receive->tag) && send->peer == receive->owner &&
                   (receive->peer == PDV_CHANNEL_ANY_PROCESS || receive->peer == send->owner)))
    send = send->next;
  if (!send) return;
  loopback_message message = {send->owner, send->peer, send->tag, receive->data, send->bytes};
  if (send->bytes > receive->bytes) {
    receive->failure = "message truncated";
  } else {
    memcpy(receive->data, send->data, send->bytes);
    if (net->job->tamper) net->job->tamper(&message, net->job->tamper_arg);
  }
  receive->peer = message.from;
  receive->bytes = message.bytes;
  receive->is_done = send->is_done = true;
  if (send->is_copy) end_request(net, send);
}

static void add(request *total, const request *part) {
  if (total->dtype == PDV_FLOAT32)
    for (size_t i = 0; i < total->bytes / sizeof(float); i++)
      ((float *)total->data)[i] += ((const float *)part->data)[i];
  else
    for (size_t i = 0; i < total->bytes / sizeof(double); i++)
      ((double *)total->data)[i] += ((const double *)part->data)[i];
}

/* In the order of arrival, since MPI promises none. */
static void try_sum(network *net, int number) {
  request *parts[LOOPBACK_MOST_PROCESSES];
  int count = 0;
  for (request *it = net->requests; it; it = it->next)
    if (is_waiting(net, it, SUM, number)) parts[count++] = it;
  if (count < net->job->size) return;
  for (int i = 1; i < count; i++) add(parts[0], parts[i]);
  for (int i = 0; i < count; i++) {
    if (i) memcpy(parts[i]->data, parts[0]->data, parts[i]->bytes);
    parts[i]->is_done = true;
  }
}

static void make_progress(network *net, int rank) {
  for (request *it = net->requests; it; it = it->next) {
    if (it->owner != rank || it->is_done) continue;
    if (it->kind == RECEIVE) try_receive(net, it);
    if (it->kind == SUM) try_sum(net, it->tag);
  }
}

static const char *test_request(pdv_channel *channel, uint64_t handle, bool *out_is_done,
                                pdv_channel_arrival *out_arrival) {
  network *net = channel->network;
  request *tested = request_of(handle);
  const char *failure = failure_of(channel);
  *out_is_done = !tested;
  if (failure || !tested || is_frozen(net, channel->rank)) return failure;
  pthread_mutex_lock(&net->lock);
  make_progress(net, channel->rank);
  *out_is_done = tested->is_done;
  if (tested->is_done) {
    failure = tested->failure;
    if (out_arrival) *out_arrival = (pdv_channel_arrival){tested->peer, tested->bytes};
    end_request(net, tested);
  }
  pthread_mutex_unlock(&net->lock);
  return failure;
}

static const char *cancel_request(pdv_channel *channel, uint64_t handle) {
  pthread_mutex_lock(&channel->network->lock);
  end_request(channel->network, request_of(handle));
  pthread_mutex_unlock(&channel->network->lock);
  return NULL;
}

static const char *sum_and_wait(pdv_channel *channel, const void *from, void *to, size_t bytes,
                                pdv_dtype dtype) {
  uint64_t handle = 0;
  const char *failure = start_sum(channel, memmove(to, from, bytes), bytes, dtype, &handle);
  for (bool is_done = false; !failure && !is_done; sched_yield())
    failure = test_request(channel, handle, &is_done, NULL);
  return failure;
}

static const char *open_channel(const void *communicator, double seconds,
                                pdv_channel_facts *out_facts, pdv_channel **out_channel) {
  (void)seconds;
  pdv_channel *channel = (pdv_channel *)communicator;
  const loopback *job = channel->network->job;
  *out_facts = (pdv_channel_facts){channel->rank, job->size, job->size, ""};
  snprintf(out_facts->host, sizeof out_facts->host, "host %d",
           job->processes_a_host ? channel->rank / job->processes_a_host : 0);
  *out_channel = channel;
  return NULL;
}

/* What a process leaves behind goes with it, as its memory would, but for the copies. */
static const char *close_channel(pdv_channel *channel, bool is_orderly) {
  network *net = channel->network;
  bool has_open = false;
  pthread_mutex_lock(&net->lock);
  for (request *it = net->requests, *next; it; it = next) {
    next = it->next;
    if (it->owner != channel->rank || it->is_copy) continue;
    has_open = true;
    end_request(net, it);
  }
  pthread_mutex_unlock(&net->lock);
  return is_orderly && has_open ? "a request is still open" : NULL;
}

static const pdv_channel_table table = {.size = sizeof table,
                                        .version = PDV_CHANNEL_VERSION,
                                        .name = "the loopback",
                                        .open = open_channel,
                                        .close = close_channel,
                                        .send = send_data,
                                        .receive = receive_data,
                                        .sum = start_sum,
                                        .test = test_request,
                                        .cancel = cancel_request,
                                        .sum_and_wait = sum_and_wait};

static void *play_process(void *arg) {
  pdv_channel *channel = arg;
  network *net = channel->network;
  pdv_cluster_options options = net->job->options;
  options.size = sizeof options;
  options.communicator = channel;
  if (options.seconds == 0) options.seconds = 20;
  pdv_cluster *cluster = NULL;
  pdv_error *error = pdvi_cluster_open_on(&table, &options, &cluster);
  if (!error) error = net->main(cluster, net->arg);
  channel->error = pdvi_error_first(error, pdv_cluster_close(cluster));
  net->ended |= 1U << channel->rank;
  return NULL;
}

void loopback_run_each(loopback *job, loopback_main *main, void *arg, pdv_error **out_errors) {
  network net = {.job = job, .main = main, .arg = arg, .lock = PTHREAD_MUTEX_INITIALIZER};
  if (job->size > LOOPBACK_MOST_PROCESSES) abort();
  for (int rank = 0; rank < job->size; rank++) {
    pdv_channel *channel = &net.channels[rank];
    *channel = (pdv_channel){.network = &net, .rank = rank};
    if (pthread_create(&channel->thread, NULL, play_process, channel)) abort();
  }
  for (int rank = 0; rank < job->size; rank++) {
    pthread_join(net.channels[rank].thread, NULL);
    out_errors[rank] = net.channels[rank].error;
  }
  while (net.requests) end_request(&net, net.requests);
}

pdv_error *loopback_run(loopback *job, loopback_main *main, void *arg) {
  pdv_error *errors[LOOPBACK_MOST_PROCESSES];
  loopback_run_each(job, main, arg, errors);
  pdv_error *first = NULL;
  for (int rank = 0; rank < job->size; rank++) first = pdvi_error_first(first, errors[rank]);
  return first;
}
