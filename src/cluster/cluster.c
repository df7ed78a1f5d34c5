/* A cluster's life, and its own thread. MPI must be finalised by the thread that initialised it, so
 * that thread opens and closes the channel too. */
#include <math.h>

#include "base/error.h"
#include "base/fork.h"
#include "cluster/channel_file.h"
#include "cluster/state.h"

enum {
  DEFAULT_SECONDS = 300,
  /* Each look takes some microseconds from a replica's core, so they thin out when not needed. */
  SHORTEST_REST_NANOSECONDS = 500 * 1000,
  LONGEST_REST_NANOSECONDS = 4 * 1000 * 1000
};

typedef enum phase { OPENING, SERVING, CLOSING } phase;

typedef struct threaded_cluster {
  pdv_cluster cluster;
  const void *communicator;
  pthread_t thread;
  _Atomic phase phase;
  pdv_error *failure; /* of the opening, and later of the closing */
} threaded_cluster;

static bool has_work(pdv_cluster *cluster) {
  for (pdvi_topic topic = 0; topic < PDVI_TOPICS; topic++) {
    pdvi_listener *listener = pdvi_post_listener(cluster, topic);
    if (listener && atomic_load(&listener->pending)) return true;
  }
  return atomic_load_explicit(&cluster->open_bytes, memory_order_relaxed);
}

static unsigned count_polls(const pdv_cluster *cluster) {
  return atomic_load_explicit(&cluster->polls, memory_order_relaxed);
}

/* Until there is nothing to do, or another thread polls. True if there was anything. */
static bool poll_while_needed(threaded_cluster *self) {
  pdv_cluster *cluster = &self->cluster;
  pdvi_waiter waiter = pdvi_waiter_at(&self->phase, true);
  bool was_needed = false;
  while (atomic_load(&self->phase) == SERVING) {
    unsigned polls = count_polls(cluster);
    if (pdvi_post_poll(cluster))
      waiter = pdvi_waiter_at(&self->phase, true);
    else if (has_work(cluster))
      pdvi_post_pause(cluster, &waiter, PDVI_NEVER);
    else
      break;
    was_needed = true;
    if (count_polls(cluster) - polls > 2) break; /* this turn has made two at most */
  }
  return was_needed;
}

static void serve(threaded_cluster *self) {
  int64_t rest = SHORTEST_REST_NANOSECONDS;
  while (atomic_load(&self->phase) == SERVING) {
    unsigned polls = count_polls(&self->cluster);
    int64_t until = pdvi_now() + rest;
    pdvi_waiter waiter = pdvi_waiter_at(&self->phase, true);
    waiter.stage = PDVI_SLEEPING;
    while (atomic_load(&self->phase) == SERVING && !pdvi_is_past(until))
      pdvi_waiter_pause(&waiter, until);
    bool was_needed = count_polls(&self->cluster) == polls && poll_while_needed(self);
    rest = was_needed ? SHORTEST_REST_NANOSECONDS : pdvi_sooner(2 * rest, LONGEST_REST_NANOSECONDS);
  }
}

/* Every process finds the same, so none needs to be told. */
static pdv_error *check_facts(const pdv_cluster *cluster) {
  const pdv_channel_facts *facts = &cluster->facts;
  if (facts->rank < 0 || facts->rank >= facts->size)
    return pdv_error_new(PDV_INTERNAL, "%s says that this is process %d of %d",
                         cluster->table->name, facts->rank, facts->size);
  if (facts->size <= PDVI_MOST_PROCESSES) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "there are %d processes, but the limit is %d",
                       facts->size, PDVI_MOST_PROCESSES);
}

static pdv_error *join_the_others(pdv_cluster *cluster) {
  pdv_error *error = check_facts(cluster);
  if (error) return error;
  cluster->frames = pdvi_allocate(sizeof *cluster->frames);
  cluster->peers = pdvi_allocate_zeroed(cluster->facts.size * sizeof *cluster->peers);
  if (!cluster->frames || !cluster->peers) return pdvi_out_of_memory();
  error = pdvi_channel_check_launcher(cluster->table, &cluster->facts);
  if (!error) error = pdvi_cluster_greet(cluster);
  if (error)
    pdvi_post_break(cluster, error);
  else
    pdvi_post_open_inbox(cluster);
  return pdv_error_retain(cluster->broken);
}

static pdv_error *close_channel(pdv_cluster *cluster, pdv_channel *channel) {
  pdvi_post_lock(cluster);
  if (atomic_load(&cluster->open_bytes))
    pdvi_post_break(cluster, pdv_error_new(PDV_FAILED_PRECONDITION,
                                           "process %d closed the cluster with data on its way",
                                           cluster->facts.rank));
  if (cluster->channel)
    pdvi_channel_did(cluster, cluster->table->cancel(channel, cluster->inbox_request));
  cluster->channel = NULL;
  pdv_error *error = pdv_error_retain(cluster->broken);
  pdvi_post_unlock(cluster);

  const char *failure = cluster->table->close(channel, !error);
  return error || !failure ? error : pdv_error_new(PDV_UNAVAILABLE, "%s", failure);
}

static void enter_phase(threaded_cluster *self, phase next) {
  atomic_store(&self->phase, next);
  pdvi_wake(&self->phase);
}

static void *run_thread(void *arg) {
  threaded_cluster *self = arg;
  pdv_cluster *cluster = &self->cluster;
  pdv_channel *channel = NULL;
  const char *failure =
      cluster->table->open(self->communicator, cluster->options.seconds, &cluster->facts, &channel);
  cluster->channel = channel;
  self->failure =
      failure ? pdv_error_new(PDV_FAILED_PRECONDITION, "%s", failure) : join_the_others(cluster);
  if (self->failure) {
    if (!failure) cluster->table->close(channel, false);
    enter_phase(self, CLOSING);
    return NULL;
  }
  enter_phase(self, SERVING);
  serve(self);
  self->failure = close_channel(cluster, channel);
  return NULL;
}

static pdv_error *read_options(const pdv_cluster_options *given, pdv_cluster_options *out) {
  pdv_error *error = pdvi_read_sized("pdv_cluster_open", given, out, sizeof *out);
  if (error) return error;
  if (isnan(out->seconds) || out->seconds < 0)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "pdv_cluster_open: seconds is %g", out->seconds);
  if (out->chunk_bytes > PDVI_LARGEST_MESSAGE)
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "pdv_cluster_open: chunk_bytes is %zu; the most is %d", out->chunk_bytes,
                         PDVI_LARGEST_MESSAGE);
  if (out->seconds == 0) out->seconds = DEFAULT_SECONDS;
  out->size = sizeof *out;
  return NULL;
}

pdv_error *pdvi_cluster_open_on(const pdv_channel_table *table, const pdv_cluster_options *options,
                                pdv_cluster **out_cluster) {
  *out_cluster = NULL;
  pdv_cluster_options chosen;
  pdv_error *error = read_options(options, &chosen);
  if (error) return error;
  threaded_cluster *self = pdvi_allocate_zeroed(sizeof *self);
  if (!self) return pdvi_out_of_memory();
  self->communicator = chosen.communicator;
  chosen.communicator = chosen.channel = NULL;
  pdv_cluster *cluster = &self->cluster;
  *cluster = (pdv_cluster){.lock = PTHREAD_MUTEX_INITIALIZER,
                           .table = table,
                           .reassure_at = PDVI_NEVER,
                           .refs = 1,
                           .generation = pdvi_fork_generation(),
                           .options = chosen};

  error = pdvi_thread_start(run_thread, self, 0, &self->thread);
  pdvi_waiter waiter = pdvi_waiter_at(&self->phase, true);
  while (!error && atomic_load(&self->phase) == OPENING) pdvi_waiter_pause(&waiter, PDVI_NEVER);
  if (!error && (error = self->failure)) pdvi_thread_join(self->thread);
  if (error) {
    pdvi_cluster_release(cluster);
    return pdvi_error_prefix(error, "pdv_cluster_open");
  }
  pdvi_cluster_watch_exit(cluster);
  *out_cluster = cluster;
  return NULL;
}

pdv_error *pdv_cluster_open(const pdv_cluster_options *options, pdv_cluster **out_cluster) {
  if (!out_cluster) return pdvi_null_argument(__func__, "out_cluster");
  *out_cluster = NULL;
  pdv_cluster_options chosen;
  pdv_error *error = read_options(options, &chosen);
  if (error) return error;
  const pdv_channel_table *table = NULL;
  error = pdvi_channel_load(chosen.channel, &table);
  if (error) return pdvi_error_prefix(error, "%s", __func__);
  pdvi_channel_watch_exit(table);
  return pdvi_cluster_open_on(table, &chosen, out_cluster);
}

pdv_error *pdv_cluster_close(pdv_cluster *cluster) {
  if (!cluster) return NULL;
  threaded_cluster *self = (threaded_cluster *)cluster;
  if (cluster->generation != pdvi_fork_generation())
    return pdv_error_new(PDV_FAILED_PRECONDITION, "%s: the cluster was opened before a fork",
                         __func__);
  pdvi_cluster_say_goodbye(cluster);
  pdvi_cluster_ignore_exit(cluster);
  enter_phase(self, CLOSING);
  pdvi_thread_join(self->thread);
  pdvi_post_poll(cluster); /* for the listeners to hear of it */
  pdv_error *error = self->failure ? pdvi_error_prefix(self->failure, "%s", __func__) : NULL;
  pdvi_cluster_release(cluster);
  return error;
}

pdv_cluster *pdvi_cluster_retain(pdv_cluster *cluster) {
  if (cluster) pdvi_ref(&cluster->refs);
  return cluster;
}

static void let_go(void *memory, bool may_be_touched) {
  if (may_be_touched)
    pdvi_post_forsake(memory);
  else
    pdvi_free(memory);
}

static void discard(pdvi_parcels *parcels) {
  for (pdvi_parcel *parcel; (parcel = pdvi_parcels_take(parcels));)
    let_go(parcel, parcel->frame.is_open || parcel->body.is_open);
}

void pdvi_cluster_release(pdv_cluster *cluster) {
  if (!cluster || !pdvi_unref(&cluster->refs)) return;
  for (pdvi_topic topic = 0; topic < PDVI_TOPICS; topic++) {
    pdvi_listener *listener = pdvi_post_listener(cluster, topic);
    if (listener) listener->destroy(listener);
    discard(&cluster->kept[topic]);
  }
  for (int process = 0; cluster->peers && process < cluster->facts.size; process++) {
    pdvi_peer *peer = &cluster->peers[process];
    pdv_error_release(peer->closed);
    discard(&peer->leaving);
    discard(&peer->arriving);
    discard(&peer->gathered);
  }
  let_go(cluster->frames, cluster->broken);
  pdv_error_release(cluster->broken);
  pdv_error_release(cluster->ended);
  pdvi_free(cluster->peers);
  pdvi_free(cluster->spare);
  pthread_mutex_destroy(&cluster->lock);
  pdvi_free(cluster);
}

const pdv_cluster_options *pdvi_cluster_options(const pdv_cluster *cluster) {
  return &cluster->options;
}

int pdvi_cluster_host_of(const pdv_cluster *cluster, int process) {
  return cluster->peers[process].host;
}

int pdv_cluster_rank(const pdv_cluster *cluster) { return cluster ? cluster->facts.rank : 0; }
int pdv_cluster_size(const pdv_cluster *cluster) { return cluster ? cluster->facts.size : 0; }
int pdv_cluster_local_rank(const pdv_cluster *cluster) { return cluster ? cluster->local_rank : 0; }
int pdv_cluster_local_size(const pdv_cluster *cluster) { return cluster ? cluster->local_size : 0; }
