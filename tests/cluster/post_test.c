/* Messages, transfers and gathers, among threads that play processes. */
#include "base/error.h"
#include "cluster/state.h"
#include "support/harness.h"
#include "support/loopback.h"

#define REQUIRE(condition) \
  if (!(condition)) return pdv_error_new(PDV_INTERNAL, "line %d: %s", __LINE__, #condition)

/* Around a frame's limit, with small ones that must not overtake the large. */
static const size_t sizes[] = {0, 1, 100000, 2, 3994, 3995, 3996, 3, 5000, 4};

static char byte_at(size_t bytes, size_t at) { return (char)(bytes + 7 * at); }

typedef struct counter {
  pdvi_listener listener;
  int heard[LOOPBACK_MOST_PROCESSES];
  atomic_int total;
  atomic_int losses;
  atomic_int worked;
} counter;

static void count_message(pdvi_listener *listener, int from, pdvi_reader *message) {
  counter *self = (counter *)listener;
  size_t bytes = sizes[self->heard[from]++ % COUNT_OF(sizes)];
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

static counter *listen_to(pdv_cluster *cluster) {
  counter *self = malloc(sizeof *self);
  *self = (counter){.listener = {count_message, count_loss, count_work, 0, free_counter}};
  pdvi_post_lock(cluster);
  pdvi_post_listen(cluster, PDVI_TOPIC_FLEETS, &self->listener);
  pdvi_post_unlock(cluster);
  return self;
}

static void send_all_sizes(pdv_cluster *cluster, int to) {
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    pdvi_writer message;
    pdvi_writer_open(&message);
    for (size_t at = 0; at < sizes[i]; at++) pdvi_put_u8(&message, (uint8_t)byte_at(sizes[i], at));
    pdvi_post_lock(cluster);
    pdvi_post_send(cluster, to, PDVI_TOPIC_FLEETS, &message);
    pdvi_post_unlock(cluster);
    pdvi_writer_close(&message);
  }
}

static pdv_error *meet(pdv_cluster *cluster, const char *what, pdv_error *error) {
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

static pdv_error *await_loss(pdv_cluster *cluster, int process) {
  pdv_error *error = NULL;
  AWAIT((error = loss_of(cluster, process)));
  return error;
}

static pdv_error *finish(pdv_cluster *cluster, pdvi_transfer *transfer) {
  pdvi_waiter waiter = pdvi_waiter_at(transfer, true);
  for (;; pdvi_post_pause(cluster, &waiter, PDVI_NEVER)) {
    pdvi_post_lock(cluster);
    bool is_done = pdvi_post_test(cluster, transfer);
    pdv_error *error = pdv_error_retain(cluster->broken);
    pdvi_post_unlock(cluster);
    if (is_done || error) return error;
  }
}

static pdv_error *check_place(pdv_cluster *cluster, void *arg UNUSED) {
  int rank = pdv_cluster_rank(cluster);
  REQUIRE(pdv_cluster_size(cluster) == 5 && pdv_cluster_local_rank(cluster) == rank % 2);
  REQUIRE(pdv_cluster_local_size(cluster) == (rank < 4 ? 2 : 1));
  REQUIRE(pdvi_cluster_host_of(cluster, 3) == 2 && pdvi_post_tag_count(cluster) >= 30000);
  return meet(cluster, "a call", NULL);
}

TEST(processes_know_their_ranks_and_hosts) {
  EXPECT_OK(loopback_run(&(loopback){.size = 5, .processes_a_host = 2}, check_place, NULL));
}

/* Process 0 listens only once all has come. Nobody polls but the clusters' threads. */
static pdv_error *send_to_all(pdv_cluster *cluster, void *arg UNUSED) {
  int rank = pdv_cluster_rank(cluster);
  int size = pdv_cluster_size(cluster);
  counter *heard = rank ? listen_to(cluster) : NULL;
  for (int to = 0; to < size; to++)
    if (to != rank) send_all_sizes(cluster, to);
  if (rank) AWAIT(heard->total == (size - 1) * COUNT_OF(sizes) || heard->losses);
  pdv_error *error = meet(cluster, "a call", NULL);
  if (error) return error;
  if (!rank) heard = listen_to(cluster);
  REQUIRE(heard->total == (size - 1) * COUNT_OF(sizes));
  heard->listener.pending = 1;
  AWAIT(heard->worked);
  return NULL;
}

TEST(messages_of_any_size_arrive_in_order_even_before_their_listener) {
  for (int size = 1; size <= 3; size++)
    EXPECT_OK(loopback_run(&(loopback){.size = size}, send_to_all, NULL));
}

static pdv_error *swap_and_sum(pdv_cluster *cluster, void *arg UNUSED) {
  int rank = pdv_cluster_rank(cluster);
  double own[3] = {rank + 1, rank + 10, rank + 100};
  double got[3] = {0};
  pdvi_transfer transfers[7];
  int tags[] = {0, pdvi_post_tag_count(cluster) - 1, 0};
  double sum = own[0];
  pdvi_post_lock(cluster);
  for (int i = 0; i < 3; i++) {
    pdvi_post_put(cluster, !rank, tags[i], &own[i], sizeof(double), &transfers[i]);
    int slot = i < 2 ? !i : i;
    pdvi_post_get(cluster, !rank, tags[slot], &got[slot], sizeof(double), &transfers[3 + i]);
  }
  pdvi_post_sum(cluster, &sum, sizeof sum, PDV_FLOAT64, &transfers[6]);
  pdvi_post_unlock(cluster);
  for (int i = 0; i < COUNT_OF(transfers); i++) REQUIRE(!finish(cluster, &transfers[i]));
  REQUIRE(got[0] == !rank + 1 && got[1] == !rank + 10 && got[2] == !rank + 100 && sum == 3);
  REQUIRE(!pdvi_cluster_channel_sum(cluster, &own[1], &sum, sizeof sum, PDV_FLOAT64, 2));
  REQUIRE(sum == 21);
  return NULL;
}

TEST(transfers_match_by_tag_and_then_in_order) {
  EXPECT_OK(loopback_run(&(loopback){.size = 2}, swap_and_sum, NULL));
}

static pdv_error *disagree(pdv_cluster *cluster, void *arg) {
  int rank = pdv_cluster_rank(cluster);
  pdv_error *(*errors)[2] = arg;
  errors[rank][0] = meet(cluster, rank == 2 ? "a save" : "a load", NULL);
  errors[rank][1] = meet(cluster, "a load", rank ? pdv_error_new(PDV_NOT_FOUND, "no file") : NULL);
  return meet(cluster, "a load", NULL);
}

TEST(a_gather_fails_in_all_and_the_next_is_right) {
  pdv_error *errors[3][2];
  EXPECT_OK(loopback_run(&(loopback){.size = 3}, disagree, errors));
  for (int rank = 0; rank < 3; rank++) {
    EXPECT_ERROR(errors[rank][0], PDV_FAILED_PRECONDITION,
                 rank == 2 ? "a save: process 0 is in a load" : "a load: process 2 is in a save");
    EXPECT_ERROR(errors[rank][1], PDV_NOT_FOUND, "a load: process 1: no file");
  }
}

static pdv_error *close_early(pdv_cluster *cluster, void *arg UNUSED) {
  if (pdv_cluster_rank(cluster)) {
    send_all_sizes(cluster, 0);
    return NULL;
  }
  counter *heard = listen_to(cluster);
  pdv_error_release(await_loss(cluster, 1));
  REQUIRE(heard->total == COUNT_OF(sizes));
  send_all_sizes(cluster, 1);
  return meet(cluster, "a call", NULL);
}

TEST(a_process_that_closes_is_lost_after_its_messages) {
  pdv_error *errors[2];
  loopback_run_each(&(loopback){.size = 2}, close_early, NULL, errors);
  EXPECT_ERROR(errors[0], PDV_UNAVAILABLE, "a call: process 1 has closed the cluster");
  EXPECT_OK(errors[1]);
}
