/* A channel within one process, on which threads play a cluster's processes.
 *
 *     static pdv_error *process_main(pdv_cluster *cluster, void *arg) { ... }
 *     EXPECT_OK(loopback_run(&(loopback){.size = 3}, process_main, &arg));
 *
 * As in MPI, frames and greetings are copied when they are sent. All other data is read from the
 * sender's memory only once it is matched and the receiver polls. */
#ifndef TESTS_SUPPORT_LOOPBACK_H
#define TESTS_SUPPORT_LOOPBACK_H

#include <stdatomic.h>

#include <pardev/cluster.h>

enum { LOOPBACK_MOST_PROCESSES = 16 };

typedef struct loopback_message {
  int from;
  int to;
  int tag; /* the channel's, as in cluster/state.h */
  char *data;
  size_t bytes; /* may be lowered */
} loopback_message;

typedef struct loopback {
  int size;
  int processes_a_host;        /* default: all on one */
  pdv_cluster_options options; /* `size` is filled in, and `seconds` is by default 20 */

  /* Optional. Sees each message as it is received, under the loopback's lock, and may spoil it. */
  void (*tamper)(loopback_message *message, void *arg);
  void *tamper_arg;

  /* While its flag is set, nothing reaches a process, and what it sends meanwhile is held. A flag
   * is ignored once all the other processes have ended. */
  atomic_bool frozen[LOOPBACK_MOST_PROCESSES];
  /* The channel's calls fail in a process whose flag is set. */
  atomic_bool failing[LOOPBACK_MOST_PROCESSES];
} loopback;

/* Runs on a thread of its own, so it must not assert. It does not close the cluster. */
typedef pdv_error *loopback_main(pdv_cluster *cluster, void *arg);

/* Each process opens its cluster, runs `main` and closes. Its error is the first of those three. */
void loopback_run_each(loopback *job, loopback_main *main, void *arg, pdv_error **out_errors);

/* The same, with the lowest rank's error. */
pdv_error *loopback_run(loopback *job, loopback_main *main, void *arg);

#endif
