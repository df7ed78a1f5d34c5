/* What a cluster is made of, for the files that stand behind cluster.h and post.h. */
#ifndef PDVI_CLUSTER_STATE_H
#define PDVI_CLUSTER_STATE_H

#include <pardev/channel.h>

#include "base/refs.h"
#include "cluster/post.h"

/* Raised by any change to a message of any topic. */
enum { PDVI_PROTOCOL_VERSION = 1 };

/* The channel's tags. That of greetings is the same in every version of the protocol. */
enum { PDVI_GREETING_TAG, PDVI_FRAME_TAG, PDVI_BODY_TAG, PDVI_FIRST_TRANSFER_TAG };

/* Each message starts as a frame, for which a receive is always open. Its head is the message's
 * size (i32) and topic (u8). The message follows if it fits, and otherwise comes apart as a body.
 *
 * A frame is small enough for MPI to send whole, so a sender that stalls cannot hold up that
 * receive.
 */
enum { PDVI_FRAME_BYTES = 4000, PDVI_HEAD_BYTES = 5 };

/* The topic of a broken process's error, which overtakes the bodies that it may never finish. */
enum { PDVI_TOPIC_LAST_WORDS = PDVI_TOPICS };

/* A message that is on its way, or is being kept. */
typedef struct pdvi_parcel {
  struct pdvi_parcel *next;
  pdvi_transfer frame;
  pdvi_transfer body;
  int from;
  pdvi_topic topic;
  size_t bytes;
  size_t capacity;
  char data[];
} pdvi_parcel;

typedef struct pdvi_parcels {
  pdvi_parcel *first;
  pdvi_parcel *last;
} pdvi_parcels;

/* Without memory, it breaks the cluster and gives NULL. `data` may be NULL. */
pdvi_parcel *pdvi_parcel_new(pdv_cluster *cluster, const void *data, size_t bytes);

static inline void pdvi_parcels_add(pdvi_parcels *parcels, pdvi_parcel *parcel) {
  parcel->next = NULL;
  *(parcels->first ? &parcels->last->next : &parcels->first) = parcel;
  parcels->last = parcel;
}

/* NULL if there are none. */
static inline pdvi_parcel *pdvi_parcels_take(pdvi_parcels *parcels) {
  pdvi_parcel *parcel = parcels->first;
  if (parcel) parcels->first = parcel->next;
  return parcel;
}

typedef struct pdvi_peer {
  int host;
  pdv_error *closed; /* once it has said goodbye */
  int64_t heard_at;  /* while this process closes */
  pdvi_parcels leaving;
  pdvi_parcels arriving; /* a body that has not all come, and what was sent after it */
  pdvi_parcels gathered;
} pdvi_peer;

/* Apart from the cluster, since the channel keeps both once that is broken. */
typedef struct pdvi_frames {
  char inbox[PDVI_FRAME_BYTES];
  char last_words[PDVI_FRAME_BYTES];
} pdvi_frames;

struct pdv_cluster {
  pthread_mutex_t lock;
  atomic_int lock_waiters;    /* to whom pollers give way */
  atomic_uint polls;          /* written under the lock */
  _Atomic int64_t open_bytes; /* of transfers; written under the lock */
  /* When a transfer last began or ended. That leaves 0, for a long wait to read the clock. */
  _Atomic int64_t transfers_changed_at;

  const pdv_channel_table *table;
  pdv_channel *channel; /* NULL once it may not be called */
  pdvi_frames *frames;
  uint64_t inbox_request;
  pdvi_parcel *spare;
  int backlog; /* the parcels that are leaving or arriving */
  pdvi_peer *peers;

  pdv_error *ended; /* why every process is lost: the cluster is broken, or closing */
  pdv_error *broken;
  bool has_new_loss;
  _Atomic(pdvi_listener *) listeners[PDVI_TOPICS];
  pdvi_parcels kept[PDVI_TOPICS];

  /* Those that have said goodbye wait for this one for as long as they hear from it. */
  int64_t reassure_at;
  double reassure_seconds;

  pdvi_refs refs;
  unsigned generation; /* of forks */
  pdv_cluster *next_open;
  pdv_cluster_options options;
  pdv_channel_facts facts;
  int local_rank;
  int local_size;
};

/* cluster.c. pdv_cluster_open, on a channel that is already at hand. */
pdv_error *pdvi_cluster_open_on(const pdv_channel_table *table, const pdv_cluster_options *options,
                                pdv_cluster **out_cluster);

/* exit.c */
void pdvi_channel_watch_exit(const pdv_channel_table *table);
void pdvi_cluster_watch_exit(pdv_cluster *cluster);
void pdvi_cluster_ignore_exit(pdv_cluster *cluster);

/* greeting.c. Checks that the processes can understand each other, and learns their hosts. */
pdv_error *pdvi_cluster_greet(pdv_cluster *cluster);

/* gather.c, which speaks on the cluster's own topic. All but the goodbye need the lock. */
void pdvi_cluster_receive(pdv_cluster *cluster, int from, pdvi_reader *message);
void pdvi_cluster_reassure(pdv_cluster *cluster);
/* Returns when all have said it and nothing is on its way, or else with the cluster broken. */
void pdvi_cluster_say_goodbye(pdv_cluster *cluster);

/* post.c, under the lock. */
void pdvi_post_open_inbox(pdv_cluster *cluster);
/* Even to a process that has said goodbye. */
void pdvi_post_send_anyway(pdv_cluster *cluster, int to, pdvi_topic topic,
                           const pdvi_writer *message);

/* transfer.c, under the lock. Tags are the channel's. */
void pdvi_transfer_send(pdv_cluster *cluster, int to, int tag, const void *data, size_t bytes,
                        pdvi_transfer *out_transfer);
void pdvi_transfer_receive(pdv_cluster *cluster, int from, int tag, void *data, size_t bytes,
                           pdvi_transfer *out_transfer);
void pdvi_channel_fail(pdv_cluster *cluster, const char *reason) __attribute__((cold));

/* Takes a channel call's result. A failure breaks the cluster. */
static inline bool pdvi_channel_did(pdv_cluster *cluster, const char *failure) {
  if (failure) pdvi_channel_fail(cluster, failure);
  return !failure;
}

#endif
