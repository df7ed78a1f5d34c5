/* Messages, transfers and gathers, among threads that play processes. */
#include "base/error.h"
#include "cluster/state.h"
#include "cluster/talk.h"
#include "support/harness.h"
#include "support/loopback.h"

static pdv_error *check_place(pdv_cluster *cluster, void *arg UNUSED) {
  int rank = pdv_cluster_rank(cluster);
  REQUIRE(pdv_cluster_size(cluster) == 5 && pdv_cluster_local_rank(cluster) == rank % 2);
  REQUIRE(pdv_cluster_local_size(cluster) == (rank < 4 ? 2 : 1));
  REQUIRE(pdvi_cluster_host_of(cluster, 3) == 2);
  return meet(cluster, "a call", NULL);
}

TEST(processes_know_their_ranks_and_hosts) {
  EXPECT_OK(loopback_run(&(loopback){.size = 5, .processes_a_host = 2}, check_place, NULL));
}

TEST(messages_of_any_size_arrive_in_order_even_before_their_listener) {
  for (int size = 1; size <= 3; size++)
    EXPECT_OK(loopback_run(&(loopback){.size = size}, exchange_messages, NULL));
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
  REQUIRE(heard->total == MESSAGE_SIZES);
  send_all_sizes(cluster, 1);
  return meet(cluster, "a call", NULL);
}

TEST(a_process_that_closes_is_lost_after_its_messages) {
  pdv_error *errors[2];
  loopback_run_each(&(loopback){.size = 2}, close_early, NULL, errors);
  EXPECT_ERROR(errors[0], PDV_UNAVAILABLE, "a call: process 1 has closed the cluster");
  EXPECT_OK(errors[1]);
}
