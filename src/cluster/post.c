/* Ordered messages over the channel, and the polling that moves them. */
#include <sched.h>

#include "base/error.h"
#include "cluster/state.h"

enum {
  LARGEST_IN_A_FRAME = PDVI_FRAME_BYTES - PDVI_HEAD_BYTES,
  SMALLEST_PARCEL = 384,
  /* So that a flood keeps the lock from nobody for long. */
  FRAMES_A_POLL = 32,
  /* A few microseconds, which is longer than most holders need. */
  LOCK_SPINS = 128,
  BUSY_POLLS_A_CLOCK_READ = 32,
  LONG_WAIT_NANOSECONDS = 500 * 1000,
  /* How long transfers may take on a slow network, if the other end is there. */
  TRANSFER_NANOSECONDS = 20 * 1000 * 1000,
  NANOSECONDS_A_BYTE = 10,
  /* A sleep adds no more than this part to a wait. */
  SLEEPS_A_WAIT = 16,
  LONGEST_SLEEP_NANOSECONDS = 1000 * 1000
};

void pdvi_post_lock(pdv_cluster *cluster) {
  if (!pthread_mutex_trylock(&cluster->lock)) return;
  atomic_fetch_add_explicit(&cluster->lock_waiters, 1, memory_order_relaxed);
  int spins = LOCK_SPINS;
  while (spins && pthread_mutex_trylock(&cluster->lock)) {
    pdvi_relax();
    spins--;
  }
  if (!spins) pthread_mutex_lock(&cluster->lock);
  atomic_fetch_sub_explicit(&cluster->lock_waiters, 1, memory_order_relaxed);
}

void pdvi_post_unlock(pdv_cluster *cluster) { pthread_mutex_unlock(&cluster->lock); }

pdv_error *pdvi_post_check(const pdv_cluster *cluster, int process) {
  return cluster->ended ? cluster->ended : cluster->peers[process].closed;
}

static void write_head(char *frame, size_t bytes, int topic) {
  int32_t size = (int32_t)bytes;
  memcpy(frame, &size, sizeof size);
  frame[sizeof size] = (char)topic;
}

/* Takes `error`. */
static void fall_silent(pdv_cluster *cluster, pdv_error *error) {
  cluster->broken = error;
  if (!cluster->ended) cluster->ended = pdv_error_retain(error);
  cluster->channel = NULL;
  atomic_store_explicit(&cluster->open_bytes, 0, memory_order_relaxed);
  cluster->has_new_loss = true;
}

/* Allocates nothing, since memory may be what failed. The requests are left open. */
static void send_last_words(pdv_cluster *cluster, const pdv_error *error) {
  char *frame = cluster->frames->last_words;
  const char *text = pdv_error_message(error);
  size_t length = strnlen(text, LARGEST_IN_A_FRAME - 2);
  size_t bytes = length + 2;
  write_head(frame, bytes, PDVI_TOPIC_LAST_WORDS);
  frame[PDVI_HEAD_BYTES] = (char)pdv_error_code(error);
  memcpy(frame + PDVI_HEAD_BYTES + 1, text, length);
  frame[PDVI_HEAD_BYTES + 1 + length] = '\0';
  for (int to = 0; to < cluster->facts.size; to++) {
    uint64_t request = 0;
    if (to != cluster->facts.rank)
      cluster->table->send(cluster->channel, to, PDVI_FRAME_TAG, frame, PDVI_HEAD_BYTES + bytes,
                           &request);
  }
}

static void hear_last_words(pdv_cluster *cluster, int from, pdvi_reader *message) {
  uint8_t code = pdvi_get_u8(message);
  const char *text = pdvi_get_text(message, PDVI_FRAME_BYTES);
  pdvi_reader_expect(message, code != PDV_OK && code <= PDV_UNAUTHENTICATED);
  if (pdvi_reader_end(message))
    fall_silent(cluster, pdv_error_new((pdv_code)code, "process %d gave up: %s", from, text));
}

void pdvi_post_break(pdv_cluster *cluster, pdv_error *error) {
  if (!cluster->channel) {
    pdv_error_release(error);
    return;
  }
  send_last_words(cluster, error);
  fall_silent(cluster, error);
}

pdvi_parcel *pdvi_parcel_new(pdv_cluster *cluster, const void *data, size_t bytes) {
  pdvi_parcel *parcel = cluster->spare;
  size_t capacity = bytes < SMALLEST_PARCEL ? SMALLEST_PARCEL : bytes;
  if (parcel && bytes <= parcel->capacity) {
    capacity = parcel->capacity;
    cluster->spare = NULL;
  } else if (!(parcel = pdvi_allocate(sizeof *parcel + capacity))) {
    pdvi_post_break(cluster, pdvi_out_of_memory());
    return NULL;
  }
  parcel->frame.is_open = parcel->body.is_open = false;
  parcel->bytes = bytes;
  parcel->capacity = capacity;
  if (data) memcpy(parcel->data, data, bytes);
  return parcel;
}

static void recycle(pdv_cluster *cluster, pdvi_parcel *parcel) {
  if (parcel->capacity > PDVI_FRAME_BYTES) {
    pdvi_free(parcel);
    return;
  }
  if (cluster->spare) pdvi_free(cluster->spare);
  cluster->spare = parcel;
}

static bool is_complete(pdv_cluster *cluster, pdvi_parcel *parcel) {
  return pdvi_post_test(cluster, &parcel->frame) && pdvi_post_test(cluster, &parcel->body);
}

void pdvi_post_send_anyway(pdv_cluster *cluster, int to, pdvi_topic topic,
                           const pdvi_writer *message) {
  size_t bytes = message->size;
  if (message->failed) pdvi_post_break(cluster, pdvi_out_of_memory());
  if (bytes > PDVI_LARGEST_MESSAGE)
    pdvi_post_break(cluster, pdv_error_new(PDV_RESOURCE_EXHAUSTED,
                                           "a message to process %d has %zu bytes; the most is %d",
                                           to, bytes, PDVI_LARGEST_MESSAGE));
  pdvi_parcel *parcel =
      cluster->channel ? pdvi_parcel_new(cluster, NULL, PDVI_HEAD_BYTES + bytes) : NULL;
  if (!parcel) return;

  char *body = parcel->data + PDVI_HEAD_BYTES;
  write_head(parcel->data, bytes, topic);
  memcpy(body, message->data, bytes);
  bool fits = bytes <= LARGEST_IN_A_FRAME;
  pdvi_transfer_send(cluster, to, PDVI_FRAME_TAG, parcel->data,
                     fits ? parcel->bytes : PDVI_HEAD_BYTES, &parcel->frame);
  if (!fits) pdvi_transfer_send(cluster, to, PDVI_BODY_TAG, body, bytes, &parcel->body);
  if (is_complete(cluster, parcel)) {
    recycle(cluster, parcel);
  } else {
    pdvi_parcels_add(&cluster->peers[to].leaving, parcel);
    cluster->backlog++;
  }
}

void pdvi_post_send(pdv_cluster *cluster, int to, pdvi_topic topic, const pdvi_writer *message) {
  if (!pdvi_post_check(cluster, to)) pdvi_post_send_anyway(cluster, to, topic, message);
}

pdvi_listener *pdvi_post_listener(pdv_cluster *cluster, pdvi_topic topic) {
  /* Pairs with pdvi_post_listen, for a poll that has the listeners work. */
  return atomic_load_explicit(&cluster->listeners[topic], memory_order_acquire);
}

static void refuse(pdv_cluster *cluster, int from, const char *fault) {
  pdvi_post_break(cluster,
                  pdv_error_new(PDV_DATA_LOSS, "a message from process %d to process %d %s", from,
                                cluster->facts.rank, fault));
}

void pdvi_post_refuse(pdv_cluster *cluster, int from) { refuse(cluster, from, "is malformed"); }

static void keep(pdv_cluster *cluster, int from, pdvi_topic topic, pdvi_reader message) {
  pdvi_parcel *parcel = pdvi_parcel_new(cluster, message.at, message.left);
  if (!parcel) return;
  parcel->from = from;
  pdvi_parcels_add(&cluster->kept[topic], parcel);
}

static void deliver(pdv_cluster *cluster, int from, pdvi_topic topic, pdvi_reader message) {
  pdvi_listener *listener = pdvi_post_listener(cluster, topic);
  if (topic == PDVI_TOPIC_CLUSTER)
    pdvi_cluster_receive(cluster, from, &message);
  else if (cluster->ended)
    return;
  else if (listener)
    listener->receive(listener, from, &message);
  else
    keep(cluster, from, topic, message);
  if (message.failed) pdvi_post_refuse(cluster, from);
}

void pdvi_post_listen(pdv_cluster *cluster, pdvi_topic topic, pdvi_listener *listener) {
  atomic_store_explicit(&cluster->listeners[topic], listener, memory_order_release);
  for (pdvi_parcel *parcel; (parcel = pdvi_parcels_take(&cluster->kept[topic]));) {
    deliver(cluster, parcel->from, topic, pdvi_reader_of(parcel->data, parcel->bytes));
    recycle(cluster, parcel);
  }
}

/* `message` is NULL if it comes as a body. */
static void hold_back(pdv_cluster *cluster, int from, pdvi_topic topic, const void *message,
                      size_t bytes) {
  pdvi_parcel *parcel = pdvi_parcel_new(cluster, message, bytes);
  if (!parcel) return;
  parcel->topic = topic;
  if (!message)
    pdvi_transfer_receive(cluster, from, PDVI_BODY_TAG, parcel->data, bytes, &parcel->body);
  pdvi_parcels_add(&cluster->peers[from].arriving, parcel);
  cluster->backlog++;
}

static void take_frame(pdv_cluster *cluster, int from, pdvi_reader frame) {
  size_t bytes = (size_t)pdvi_get_between(&frame, 0, PDVI_LARGEST_MESSAGE);
  int topic = pdvi_get_u8(&frame);
  bool fits = bytes <= LARGEST_IN_A_FRAME;
  size_t expected = fits ? bytes : 0;
  if (frame.failed || topic > PDVI_TOPIC_LAST_WORDS || frame.left > expected) {
    refuse(cluster, from, "has a cut or malformed head");
  } else if (frame.left < expected) {
    refuse(cluster, from, "was cut");
  } else if (topic == PDVI_TOPIC_LAST_WORDS) {
    hear_last_words(cluster, from, &frame);
    if (frame.failed) pdvi_post_refuse(cluster, from);
  } else if (fits && !cluster->peers[from].arriving.first) {
    deliver(cluster, from, (pdvi_topic)topic, frame);
  } else {
    hold_back(cluster, from, (pdvi_topic)topic, fits ? frame.at : NULL, bytes);
  }
}

void pdvi_post_open_inbox(pdv_cluster *cluster) {
  if (!cluster->channel) return;
  pdvi_channel_did(cluster, cluster->table->receive(cluster->channel, PDV_CHANNEL_ANY_PROCESS,
                                                    PDVI_FRAME_TAG, cluster->frames->inbox,
                                                    PDVI_FRAME_BYTES, &cluster->inbox_request));
}

static bool take_next_frame(pdv_cluster *cluster) {
  if (!cluster->channel) return false;
  bool has_come = false;
  pdv_channel_arrival arrival;
  const char *failure =
      cluster->table->test(cluster->channel, cluster->inbox_request, &has_come, &arrival);
  if (!pdvi_channel_did(cluster, failure) || !has_come) return false;
  take_frame(cluster, arrival.from, pdvi_reader_of(cluster->frames->inbox, arrival.bytes));
  pdvi_post_open_inbox(cluster);
  return true;
}

static pdvi_parcel *take_if_complete(pdv_cluster *cluster, pdvi_parcels *parcels) {
  if (!parcels->first || !cluster->channel || !is_complete(cluster, parcels->first)) return NULL;
  cluster->backlog--;
  return pdvi_parcels_take(parcels);
}

static bool clear_backlog(pdv_cluster *cluster) {
  bool moved = false;
  for (int process = 0; process < cluster->facts.size; process++) {
    pdvi_peer *peer = &cluster->peers[process];
    for (pdvi_parcel *parcel; (parcel = take_if_complete(cluster, &peer->leaving)); moved = true)
      recycle(cluster, parcel);
    for (pdvi_parcel *parcel; (parcel = take_if_complete(cluster, &peer->arriving)); moved = true) {
      deliver(cluster, process, parcel->topic, pdvi_reader_of(parcel->data, parcel->bytes));
      recycle(cluster, parcel);
    }
  }
  return moved;
}

static bool announce_loss(pdv_cluster *cluster) {
  if (!cluster->has_new_loss) return false;
  cluster->has_new_loss = false;
  for (pdvi_topic topic = 0; topic < PDVI_TOPICS; topic++) {
    pdvi_listener *listener = pdvi_post_listener(cluster, topic);
    if (listener) listener->notice_loss(listener);
  }
  return true;
}

static bool move_messages(pdv_cluster *cluster) {
  unsigned polls = atomic_load_explicit(&cluster->polls, memory_order_relaxed);
  atomic_store_explicit(&cluster->polls, polls + 1, memory_order_relaxed);
  int frames = 0;
  while (frames < FRAMES_A_POLL && take_next_frame(cluster)) frames++;
  bool moved = frames > 0;
  if (cluster->backlog) moved |= clear_backlog(cluster);
  if (cluster->reassure_at != PDVI_NEVER) pdvi_cluster_reassure(cluster);
  return announce_loss(cluster) || moved;
}

bool pdvi_post_poll(pdv_cluster *cluster) {
  bool moved = false;
  if (!atomic_load_explicit(&cluster->lock_waiters, memory_order_relaxed) &&
      !pthread_mutex_trylock(&cluster->lock)) {
    moved = move_messages(cluster);
    pdvi_post_unlock(cluster);
  }
  for (pdvi_topic topic = 0; topic < PDVI_TOPICS; topic++) {
    pdvi_listener *listener = pdvi_post_listener(cluster, topic);
    if (listener && listener->work && atomic_load(&listener->pending))
      moved |= listener->work(listener);
  }
  return moved;
}

/* Others' traffic must not hide from a waiter how long it has waited. */
static void age(pdvi_waiter *waiter) {
  if (++waiter->spins % BUSY_POLLS_A_CLOCK_READ) return;
  int64_t now = pdvi_now();
  if (!waiter->started) waiter->started = now;
  if (now - waiter->started > LONG_WAIT_NANOSECONDS) waiter->stage = PDVI_SLEEPING;
}

/* MPI moves data in pieces, only while both ends poll, and does not say that it has. A sleep would
 * then cost bandwidth. */
static bool may_be_transferring(pdv_cluster *cluster, int64_t now) {
  int64_t bytes = atomic_load_explicit(&cluster->open_bytes, memory_order_relaxed);
  int64_t since = atomic_load_explicit(&cluster->transfers_changed_at, memory_order_relaxed);
  if (!since)
    atomic_store_explicit(&cluster->transfers_changed_at, since = now, memory_order_relaxed);
  return bytes && now - since < TRANSFER_NANOSECONDS + bytes * NANOSECONDS_A_BYTE;
}

void pdvi_post_pause(pdv_cluster *cluster, pdvi_waiter *waiter, int64_t deadline) {
  if (pdvi_post_poll(cluster)) {
    age(waiter);
  } else if (waiter->stage != PDVI_SLEEPING) {
    pdvi_waiter_pause(waiter, deadline);
  } else {
    int64_t now = pdvi_now();
    int64_t sleep = pdvi_sooner((now - waiter->started) / SLEEPS_A_WAIT, LONGEST_SLEEP_NANOSECONDS);
    if (may_be_transferring(cluster, now))
      sched_yield();
    else
      pdvi_waiter_pause(waiter, pdvi_sooner(deadline, now + sleep));
  }
}
