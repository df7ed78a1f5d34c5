/* Messages that are spoilt, peers that differ, fall silent or fail, and want of memory. */
#include "base/error.h"
#include "cluster/state.h"
#include "cluster/talk.h"
#include "support/harness.h"
#include "support/loopback.h"
#include "support/shortage.h"

/* Spoils the first message from process 1 to process 0 that has this tag and, unless 0, size. */
typedef struct damage {
  int tag;
  size_t bytes;
  size_t cut;
  size_t at;
  const char *replacement;
  size_t length;
  pdv_code code;
  const char *message;
} damage;

#define PUT(offset, text) .at = (offset), .replacement = (text), .length = sizeof(text) - 1

static void spoil(loopback_message *message, void *arg) {
  damage *it = arg;
  if (message->from != 1 || message->to != 0 || message->tag != it->tag) return;
  if (it->bytes && message->bytes != it->bytes) return;
  message->bytes -= it->cut;
  if (it->length) memcpy(message->data + it->at, it->replacement, it->length);
  it->tag = -1;
}

static pdv_error *send_and_swap(pdv_cluster *cluster, void *arg UNUSED) {
  listen_to(cluster);
  send_all_sizes(cluster, !pdv_cluster_rank(cluster));
  pdv_error *error = meet(cluster, "a call", NULL);
  return error ? error : swap_and_sum(cluster, NULL);
}

static void expect_damage_named(damage it) {
  pdv_error *errors[2];
  loopback job = {.size = 2, .tamper = spoil, .tamper_arg = &it};
  loopback_run_each(&job, send_and_swap, NULL, errors);
  EXPECT_ERROR(errors[0], it.code, it.message);
  EXPECT_ERROR(errors[1], it.code, "process 0 gave up", it.message);
}

TEST(a_cut_or_malformed_message_is_named_in_both_processes) {
  static const char head[] = "from process 1 to process 0 has a cut or malformed head";
  enum { SMALL = PDVI_HEAD_BYTES + 4, PART = PDVI_HEAD_BYTES + 10 };
  static const damage damages[] = {
      {PDVI_FRAME_TAG, SMALL, .cut = 1, .message = "a message from process 1 to process 0 was cut"},
      {PDVI_FRAME_TAG, SMALL, .cut = 6, .message = head},
      {PDVI_FRAME_TAG, SMALL, .cut = SMALL, .message = head},
      {PDVI_FRAME_TAG, SMALL, PUT(0, "\xFF\xFF\xFF\xFF"), .message = head},
      {PDVI_FRAME_TAG, SMALL, PUT(0, "\1\1\1\1"), .message = head},
      {PDVI_FRAME_TAG, SMALL, PUT(4, "\x7F"), .message = head},
      {PDVI_FRAME_TAG, SMALL, PUT(4, "\3\0"), .message = "is malformed"},
      {PDVI_FRAME_TAG, SMALL, PUT(6, "?"), .message = "from process 1 to process 0 is malformed"},
      {PDVI_FRAME_TAG, PART, PUT(5, "\x7F"), .message = "is malformed"},
      {PDVI_FRAME_TAG, PART, PUT(12, "???"), .message = "is malformed"},
      {PDVI_BODY_TAG, 5000, .cut = 1, .message = "was cut: 4999 bytes of 5000 came"},
      {PDVI_BODY_TAG, 5000, PUT(4999, "?"), .message = "is malformed"},
      {PDVI_FIRST_TRANSFER_TAG, .cut = 8, .message = "data from process 1 to process 0 was cut"},
  };
  for (int i = 0; i < COUNT_OF(damages); i++) {
    damage it = damages[i];
    it.code = PDV_DATA_LOSS;
    expect_damage_named(it);
  }
}

TEST(a_peer_of_another_version_or_byte_order_is_named) {
  static const int32_t version = 99;
  uint32_t swapped = 0x04030201;
  const damage damages[] = {
      {PDVI_GREETING_TAG, .at = 12, .replacement = (const char *)&version, .length = 4,
       .code = PDV_FAILED_PRECONDITION,
       .message = "process 1 speaks version 99 of the protocol (pardev " PDV_VERSION ")"},
      {PDVI_GREETING_TAG, .at = 8, .replacement = (const char *)&swapped, .length = 4,
       .code = PDV_FAILED_PRECONDITION, .message = "process 1 has another byte order"},
      {PDVI_GREETING_TAG, PUT(0, "GET /"), .code = PDV_DATA_LOSS,
       .message = "the greeting of process 1 is malformed"},
      {PDVI_GREETING_TAG, .cut = 1, .code = PDV_DATA_LOSS, .message = "was cut"},
  };
  for (int i = 0; i < COUNT_OF(damages); i++) expect_damage_named(damages[i]);
}

static pdv_error *do_nothing(pdv_cluster *cluster UNUSED, void *arg UNUSED) { return NULL; }

TEST(a_process_that_never_greets_is_named) {
  loopback job = {.size = 2, .options.seconds = 0.05, .frozen[1] = true};
  EXPECT_ERROR(loopback_run(&job, do_nothing, NULL), PDV_DEADLINE_EXCEEDED,
               "pdv_cluster_open: process 1 sent no greeting within 0.05 s");
}

/* So that a slow start cannot be taken for silence. */
static pdv_error *meet_and_hurry(pdv_cluster *cluster, double seconds) {
  pdv_error *error = meet(cluster, "a call", NULL);
  pdvi_post_lock(cluster);
  cluster->options.seconds = seconds;
  pdvi_post_unlock(cluster);
  return error;
}

static pdv_error *come_late(pdv_cluster *cluster, void *arg UNUSED) {
  pdv_error *error = meet_and_hurry(cluster, 0.05);
  if (!error && pdv_cluster_rank(cluster)) pdv_error_release(await_loss(cluster, 0));
  return error ? error : meet(cluster, "a save", NULL);
}

TEST(a_process_that_is_late_is_named_and_learns_of_it) {
  pdv_error *errors[3];
  loopback_run_each(&(loopback){.size = 3}, come_late, NULL, errors);
  for (int rank = 0; rank < 3; rank++)
    EXPECT_ERROR(errors[rank], PDV_DEADLINE_EXCEEDED,
                 "a save: ", "process 1, process 2 did not arrive within 0.05 s");
}

static pdv_error *linger(pdv_cluster *cluster, void *job) {
  pdv_error *error = meet_and_hurry(cluster, job ? 0.05 : 0.4);
  if (error || !pdv_cluster_rank(cluster)) return error;
  if (job) ((loopback *)job)->frozen[1] = true;
  pdv_error_release(await_loss(cluster, 0));
  if (!job) nap(0.6);
  return NULL;
}

TEST(closing_waits_for_a_process_that_is_busy) {
  EXPECT_OK(loopback_run(&(loopback){.size = 2}, linger, NULL));
}

TEST(closing_names_a_process_that_is_silent) {
  loopback job = {.size = 2};
  EXPECT_ERROR(loopback_run(&job, linger, &job), PDV_DEADLINE_EXCEEDED,
               "pdv_cluster_close: process 1 has been silent for 0.05 s");
}

static pdv_error *abandon_a_transfer(pdv_cluster *cluster, void *data) {
  pdvi_post_lock(cluster);
  if (!pdv_cluster_rank(cluster)) pdvi_post_get(cluster, 1, 0, data, 1, &(pdvi_transfer){0});
  pdvi_post_unlock(cluster);
  return NULL;
}

TEST(closing_with_a_transfer_open_is_an_error) {
  EXPECT_ERROR(loopback_run(&(loopback){.size = 2}, abandon_a_transfer, &(char){0}),
               PDV_FAILED_PRECONDITION, "process 0 closed the cluster with data on its way");
}

static pdv_error *lose_the_channel(pdv_cluster *cluster, void *job) {
  counter *heard = listen_to(cluster);
  ((loopback *)job)->failing[0] = true;
  AWAIT(heard->losses);
  pdvi_transfer transfer;
  pdvi_post_lock(cluster);
  pdvi_post_sum(cluster, &(float){0}, sizeof(float), PDV_FLOAT32, &transfer);
  bool is_done = pdvi_post_test(cluster, &transfer);
  pdvi_post_unlock(cluster);
  REQUIRE(!is_done);
  return meet(cluster, "a call", NULL);
}

TEST(a_channel_that_fails_breaks_the_cluster_for_good) {
  loopback job = {.size = 1};
  EXPECT_ERROR(loopback_run(&job, lose_the_channel, &job), PDV_UNAVAILABLE,
               "a call: the loopback failed in process 0: the loopback was told to fail");
}

static void ignore(pdvi_listener *listener UNUSED) {}
static bool always_move(pdvi_listener *listener UNUSED) { return true; }

static pdv_error *wait_amid_traffic(pdv_cluster *cluster, void *arg UNUSED) {
  static pdvi_listener busy = {
      .notice_loss = ignore, .work = always_move, .pending = 1, .destroy = ignore};
  pdvi_post_lock(cluster);
  pdvi_post_listen(cluster, PDVI_TOPIC_REMOTE, &busy);
  pdvi_post_unlock(cluster);
  pdvi_waiter waiter = pdvi_waiter_at(&busy, false);
  while (waiter.stage != PDVI_SLEEPING) pdvi_post_pause(cluster, &waiter, PDVI_NEVER);
  REQUIRE(waiter.started);
  return NULL;
}

TEST(a_wait_ages_even_if_every_poll_moves_something) {
  EXPECT_OK(loopback_run(&(loopback){.size = 1}, wait_amid_traffic, NULL));
}

static pdv_error *meet_twice(pdv_cluster *cluster, void *arg UNUSED) {
  pdv_error *error = meet(cluster, "a call", NULL);
  return error ? error : meet(cluster, "another", NULL);
}

static pdv_error *run_alone(void) { return loopback_run(&(loopback){.size = 1}, meet_twice, NULL); }

TEST(want_of_memory_is_an_error) { sweep(run_alone, NULL); }

TEST(bad_options_are_refused_before_a_channel_is_sought) {
  pdv_cluster *cluster = NULL;
  pdv_cluster_options options = {.size = sizeof options, .seconds = NAN};
  EXPECT_ERROR(pdv_cluster_open(&options, &cluster), PDV_INVALID_ARGUMENT, "seconds is nan");
  options.seconds = -1;
  EXPECT_ERROR(pdv_cluster_open(&options, &cluster), PDV_INVALID_ARGUMENT, "seconds is -1");
  options = (pdv_cluster_options){.size = sizeof options, .chunk_bytes = ((size_t)1 << 30) + 1};
  EXPECT_ERROR(pdv_cluster_open(&options, &cluster), PDV_INVALID_ARGUMENT, "chunk_bytes");
  EXPECT_ERROR(pdv_cluster_open(NULL, NULL), PDV_INVALID_ARGUMENT, "out_cluster");
  options = (pdv_cluster_options){.size = sizeof options, .channel = "/no/such.so"};
  EXPECT_ERROR(pdv_cluster_open(&options, &cluster), PDV_UNAVAILABLE, "/no/such.so");
  assert_int_equal(pdv_cluster_size(cluster), 0);
  EXPECT_OK(pdv_cluster_close(cluster));
}

/* A channel that claims the facts it is given, and carries nothing. */

static const char *claim_facts(const void *facts, double seconds UNUSED,
                               pdv_channel_facts *out_facts, pdv_channel **out_channel) {
  *out_facts = *(const pdv_channel_facts *)facts;
  *out_channel = (pdv_channel *)out_facts;
  return NULL;
}

static const char *close_nothing(pdv_channel *channel UNUSED, bool is_orderly UNUSED) {
  return NULL;
}

static const char *refuse_to_send(pdv_channel *channel UNUSED, int to UNUSED, int tag UNUSED,
                                  const void *data UNUSED, size_t bytes UNUSED,
                                  uint64_t *out_request UNUSED) {
  return "it was asked to send";
}

static const char *refuse_to_receive(pdv_channel *channel UNUSED, int from UNUSED, int tag UNUSED,
                                     void *data UNUSED, size_t bytes UNUSED,
                                     uint64_t *out_request UNUSED) {
  return "it was asked to receive";
}

static pdv_error *open_as(int rank, int size) {
  static const pdv_channel_table table = {.size = sizeof table,
                                          .version = PDV_CHANNEL_VERSION,
                                          .name = "the claimant",
                                          .open = claim_facts,
                                          .close = close_nothing,
                                          .send = refuse_to_send,
                                          .receive = refuse_to_receive};
  pdv_cluster_options options = {sizeof options,
                                 .communicator = &(pdv_channel_facts){rank, size, size, "host"}};
  pdv_cluster *cluster = NULL;
  pdv_error *error = pdvi_cluster_open_on(&table, &options, &cluster);
  assert_null(cluster);
  return error;
}

TEST(too_many_processes_are_refused_before_any_is_greeted) {
  EXPECT_ERROR(open_as(0, 1024), PDV_UNAVAILABLE, "it was asked to receive");
  EXPECT_ERROR(open_as(0, 1025), PDV_INVALID_ARGUMENT, "1025 processes", "the limit is 1024");
  EXPECT_ERROR(open_as(5, INT32_MAX), PDV_INVALID_ARGUMENT, "the limit is 1024");
}

TEST(so_is_a_rank_that_is_not_among_them) {
  EXPECT_ERROR(open_as(2, 2), PDV_INTERNAL, "the claimant", "process 2 of 2");
  EXPECT_ERROR(open_as(-1, 2), PDV_INTERNAL, "process -1 of 2");
  EXPECT_ERROR(open_as(0, 0), PDV_INTERNAL, "process 0 of 0");
}
