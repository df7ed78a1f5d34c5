/* Where a process's remote messages arrive: one listener, for its clients and its server. */
#ifndef PDVI_CLUSTER_REMOTE_STATION_H
#define PDVI_CLUSTER_REMOTE_STATION_H

#include "cluster/post.h"
#include "cluster/remote/protocol.h"

/* The start of a client's or a server's own type. Both functions run under the cluster's lock. */
typedef struct pdvi_party pdvi_party;
struct pdvi_party {
  pdvi_party *next;
  uint64_t context_id; /* 0 for the server */
  void (*receive)(pdvi_party *self, int from, const pdvi_envelope *envelope, pdvi_reader *message);
  void (*notice_loss)(pdvi_party *self);
};

/* Both take the lock. */
pdv_error *pdvi_station_enter(pdv_cluster *cluster, pdvi_party *party);
void pdvi_station_leave(pdv_cluster *cluster, pdvi_party *party);

/* Under the lock: sends an envelope, and after it `error` unless that is NULL. */
void pdvi_station_send(pdv_cluster *cluster, int to, pdvi_envelope envelope,
                       const pdv_error *error);

#endif
