#include "cluster/talk.h"

#include <stdlib.h>

#include "cluster/state.h"
#include "support/threads.h"

/* Around a frame's limit, with small ones that must not overtake the large. */
static const size_t sizes[MESSAGE_SIZES] = {0, 1, 100000, 2, 3994, 3995, 3996, 3, 5000, 4};

static char byte_at(size_t bytes, size_t at) { return (char)(bytes + 7 * at); }

static void count_message(pdvi_listener *listener, int from, pdvi_reader *message) {
  counter *self = (counter *)listener;
  size_t bytes = sizes[self->heard[from]++ % MESSAGE_SIZES];
  for (size_t at = 0; at < bytes; at++)
    pdvi_reader_expect(message, (char)pdvi_get_u8(message) == byte_at(bytes, at));
  self->total += pdvi_reader_end(message);
}

static void count_loss(pdvi_listener *listener) { ((counter *)listener)->losses++; }

static bool count_work(pdvi_listener *listener) {
  ((counter *)listener)->worked += atomic_exchange(&listener->pending, 0);
  return true;
}

static void free_counter(pdvi_listener *listener) { free(listener); }

counter *listen_to(pdv_cluster *cluster) {
  counter *self = malloc(sizeof *self);
  *self = (counter){.listener = {count_message, count_loss, count_work, 0, free_counter}};
  pdvi_post_lock(cluster);
  pdvi_post_listen(cluster, PDVI_TOPIC_FLEETS, &self->listener);
  pdvi_post_unlock(cluster);
  return self;
}

void send_all_sizes(pdv_cluster *cluster, int to) {
  for (int i = 0; i < MESSAGE_SIZES; i++) {
    pdvi_writer message;
    pdvi_writer_open(&message);
    for (size_t at = 0; at < sizes[i]; at++) pdvi_put_u8(&message, (uint8_t)byte_at(sizes[i], at));
    pdvi_post_lock(cluster);
    pdvi_post_send(cluster, to, PDVI_TOPIC_FLEETS, &message);
    pdvi_post_unlock(cluster);
    pdvi_writer_close(&message);
  }
}

pdv_error *meet(pdv_cluster *cluster, const char *what, pdv_error *error) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_put_bytes(&message, "abcdef", (size_t)pdv_cluster_rank(cluster));
  pdvi_reader *messages = NULL;
  error = pdvi_cluster_gather(cluster, what, &message, error, &messages);
  for (int rank = 0; !error && rank < pdv_cluster_size(cluster); rank++)
    REQUIRE(messages[rank].left == (size_t)rank && !memcmp(messages[rank].at, "abcdef", rank));
  pdvi_free(messages);
  return error;
}

static pdv_error *loss_of(pdv_cluster *cluster, int process) {
  pdvi_post_lock(cluster);
  pdv_error *error = pdv_error_retain(pdvi_post_check(cluster, process));
  pdvi_post_unlock(cluster);
  return error;
}

pdv_error *await_loss(pdv_cluster *cluster, int process) {
  pdv_error *error = NULL;
  AWAIT((error = loss_of(cluster, process)));
  return error;
}

pdv_error *finish(pdv_cluster *cluster, pdvi_transfer *transfer) {
  pdvi_waiter waiter = pdvi_waiter_at(transfer, true);
  for (;; pdvi_post_pause(cluster, &waiter, PDVI_NEVER)) {
    pdvi_post_lock(cluster);
    bool is_done = pdvi_post_test(cluster, transfer);
    pdv_error *error = pdv_error_retain(cluster->broken);
    pdvi_post_unlock(cluster);
    if (is_done || error) return error;
  }
}

/* Process 0 listens only once all has come. Nobody polls but the clusters' threads. */
pdv_error *exchange_messages(pdv_cluster *cluster, void *unused) {
  (void)unused;
  int rank = pdv_cluster_rank(cluster);
  int size = pdv_cluster_size(cluster);
  counter *heard = rank ? listen_to(cluster) : NULL;
  for (int to = 0; to < size; to++)
    if (to != rank) send_all_sizes(cluster, to);
  if (rank) AWAIT(heard->total == (size - 1) * MESSAGE_SIZES || heard->losses);
  pdv_error *error = meet(cluster, "a call", NULL);
  if (error) return error;
  if (!rank) heard = listen_to(cluster);
  REQUIRE(heard->total == (size - 1) * MESSAGE_SIZES);
  heard->listener.pending = 1;
  AWAIT(heard->worked);
  return NULL;
}

enum { PIECES = 3, PIECE = 40000 };

/* Around a ring. The middle piece has a tag of its own, and is asked for first. */
static pdv_error *pass_pieces(pdv_cluster *cluster, double (*own)[PIECE], double (*got)[PIECE]) {
  int rank = pdv_cluster_rank(cluster);
  int size = pdv_cluster_size(cluster);
  int tags[PIECES] = {0, PDVI_TRANSFER_TAGS - 1, 0};
  pdvi_transfer transfers[2 * PIECES];
  pdvi_post_lock(cluster);
  for (int i = 0; i < PIECES; i++) {
    int asked = i < 2 ? !i : i;
    pdvi_post_put(cluster, (rank + 1) % size, tags[i], own[i], sizeof own[i], &transfers[i]);
    pdvi_post_get(cluster, (rank + size - 1) % size, tags[asked], got[asked], sizeof got[i],
                  &transfers[PIECES + i]);
  }
  pdvi_post_unlock(cluster);
  pdv_error *error = NULL;
  for (int i = 0; i < 2 * PIECES && !error; i++) error = finish(cluster, &transfers[i]);
  return error;
}

static pdv_error *sum_both_ways(pdv_cluster *cluster) {
  int size = pdv_cluster_size(cluster);
  float narrow[2] = {1, 2};
  double wide[2] = {3, 4};
  double total[2] = {0};
  pdvi_transfer transfer;
  pdvi_post_lock(cluster);
  pdvi_post_sum(cluster, narrow, sizeof narrow, PDV_FLOAT32, &transfer);
  pdvi_post_unlock(cluster);
  pdv_error *error = finish(cluster, &transfer);
  if (!error) error = pdv_cluster_channel_sum(cluster, wide, total, sizeof wide, PDV_FLOAT64, 2);
  REQUIRE(error || ((int)narrow[1] == 2 * size && (int)total[1] == 4 * size));
  return error;
}

pdv_error *swap_and_sum(pdv_cluster *cluster, void *unused) {
  (void)unused;
  int rank = pdv_cluster_rank(cluster);
  int before = (rank + pdv_cluster_size(cluster) - 1) % pdv_cluster_size(cluster);
  double(*own)[PIECE] = pdvi_allocate_zeroed(sizeof *own * 2 * PIECES);
  double(*got)[PIECE] = own + PIECES;
  for (int i = 0; i < PIECES; i++) own[i][PIECE - 1] = 10 * rank + i + 1;
  pdv_error *error = pass_pieces(cluster, own, got);
  bool is_right = true;
  for (int i = 0; i < PIECES; i++) is_right &= (int)got[i][PIECE - 1] == 10 * before + i + 1;
  (error ? pdvi_post_forsake : free)(own);
  REQUIRE(error || is_right);
  return error ? error : sum_both_ways(cluster);
}
