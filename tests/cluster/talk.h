/* What the processes of a cluster do in the tests of its post, on any channel. */
#ifndef TESTS_CLUSTER_TALK_H
#define TESTS_CLUSTER_TALK_H

#include "cluster/post.h"

#define REQUIRE(condition) \
  if (!(condition)) return pdv_error_new(PDV_INTERNAL, "line %d: %s", __LINE__, #condition)

enum { MOST_TALKERS = 8, MESSAGE_SIZES = 10 };

/* A listener that checks what send_all_sizes sends. */
typedef struct counter {
  pdvi_listener listener;
  int heard[MOST_TALKERS];
  atomic_int total;
  atomic_int losses;
  atomic_int worked;
} counter;

counter *listen_to(pdv_cluster *cluster);
void send_all_sizes(pdv_cluster *cluster, int to);

/* A gather, checked. Takes `error`. */
pdv_error *meet(pdv_cluster *cluster, const char *what, pdv_error *error);

pdv_error *await_loss(pdv_cluster *cluster, int process);
pdv_error *finish(pdv_cluster *cluster, pdvi_transfer *transfer);

/* Whole parts, for any number of processes, and for any above one. */
pdv_error *exchange_messages(pdv_cluster *cluster, void *unused);
pdv_error *swap_and_sum(pdv_cluster *cluster, void *unused);

#endif
