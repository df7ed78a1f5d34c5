/* A cluster as the library sees it: ordered messages, and transfers of bulk data, between
 * processes.
 *
 * MPI makes progress only while it is called. So a thread that waits for another process polls, and
 * the cluster's own thread polls when nobody else has for a while. One lock covers the channel and
 * whatever the listeners keep. Under it nothing waits, and no user's code runs. */
#ifndef PDVI_CLUSTER_POST_H
#define PDVI_CLUSTER_POST_H

#include <pardev/cluster.h>

#include "base/wait.h"
#include "cluster/wire.h"

enum { PDVI_LARGEST_MESSAGE = 1 << 30, PDVI_MOST_PROCESSES = PDV_MAX_REPLICAS };

/* The memory and the lock last as long as any reference. After a close, all else is an error. */
pdv_cluster *pdvi_cluster_retain(pdv_cluster *cluster);
void pdvi_cluster_release(pdv_cluster *cluster);

/* With `seconds` filled in, and `chunk_bytes` 0 unless the user chose it. The pointers are NULL. */
const pdv_cluster_options *pdvi_cluster_options(const pdv_cluster *cluster);

/* The lowest rank on the same host as that process. */
int pdvi_cluster_host_of(const pdv_cluster *cluster, int process);

/* Collective, and blocks, without the lock. Gives each process every one's message, by rank, in
 * memory that the caller frees with one pdvi_free. A process that passes an `error`, which this
 * takes, fails the call in all. `what` names the call: a process that gives another, that is late
 * by the cluster's `seconds` or that has closed is named in the error. Lateness also breaks the
 * cluster. */
pdv_error *pdvi_cluster_gather(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                               pdv_error *error, pdvi_reader **out_messages);

/* The same, but only process 0 is sent the messages; in the others they are empty. */
pdv_error *pdvi_cluster_gather_at_0(pdv_cluster *cluster, const char *what,
                                    const pdvi_writer *message, pdv_error *error,
                                    pdvi_reader **out_messages);

void pdvi_post_lock(pdv_cluster *cluster);
void pdvi_post_unlock(pdv_cluster *cluster);

/* Without the lock: delivers what has come, and has the listeners work. True if anything moved. */
bool pdvi_post_poll(pdv_cluster *cluster);

/* One turn of a wait that another process ends, in place of pdvi_waiter_pause. It polls, and if
 * nothing moved it pauses. Its sleeps are short, since no ring announces a message. It leaves the
 * waiter's `started` and stage as pdvi_waiter_pause would, so that callers can watch for a
 * deadline.
 */
void pdvi_post_pause(pdv_cluster *cluster, pdvi_waiter *waiter, int64_t deadline);

/* All that follows needs the lock. */

typedef enum pdvi_topic {
  PDVI_TOPIC_CLUSTER,
  PDVI_TOPIC_FLEETS,
  PDVI_TOPIC_REMOTE,
  PDVI_TOPICS
} pdvi_topic;

/* The start of a listener's own type. A topic has one, until the cluster's last reference goes. */
typedef struct pdvi_listener pdvi_listener;
struct pdvi_listener {
  /* Under the lock. The message is lent. Leaving the reader failed breaks the cluster. */
  void (*receive)(pdvi_listener *self, int from, pdvi_reader *message);
  /* Under the lock: pdvi_post_check has a new answer, as a process closed or the cluster broke. */
  void (*notice_loss)(pdvi_listener *self);
  /* Optional. Without the lock, on any polling thread and on several at once, while `pending` is
   * not zero; the cluster's thread does not go idle meanwhile. True if anything moved. */
  bool (*work)(pdvi_listener *self);
  atomic_int pending;
  void (*destroy)(pdvi_listener *self);
};

/* NULL until one is set. Messages of a topic that has no listener yet are kept, and it receives
 * them as it is set. */
pdvi_listener *pdvi_post_listener(pdv_cluster *cluster, pdvi_topic topic);
void pdvi_post_listen(pdv_cluster *cluster, pdvi_topic topic, pdvi_listener *listener);

/* Copies the message and never waits; `receive` may call it too. Messages from one process to
 * another arrive in the order that they were sent. One that cannot be sent, as when its writer has
 * failed, breaks the cluster. One to a process that is lost is dropped. `to` is not this process.
 */
void pdvi_post_send(pdv_cluster *cluster, int to, pdvi_topic topic, const pdvi_writer *message);

/* Lent, and NULL unless nothing more will come from that process. A process that closes is lost
 * only after all its messages have been delivered. */
pdv_error *pdvi_post_check(const pdv_cluster *cluster, int process);

/* Takes `error`. For good: every process is lost, the others are told why if they can be, and MPI
 * is not called again. The listeners hear from the next poll, and never from within this or a send.
 */
void pdvi_post_break(pdv_cluster *cluster, pdv_error *error);

/* Breaks it for a message that was kept, and has turned out to be malformed. */
void pdvi_post_refuse(pdv_cluster *cluster, int from);

/* Transfers go straight between the callers' memory. Those with one pair of processes and one tag
 * match in the order that they were started. A failure breaks the cluster. */
typedef struct pdvi_transfer {
  uint64_t request;
  size_t bytes;
  bool is_open; /* all zeros is a transfer that is done */
  bool is_receive;
} pdvi_transfer;

/* Tags for transfers count from 0. With the post's own, they are within what every MPI allows. */
enum { PDVI_TRANSFER_TAGS = 32000 };

/* `bytes` is 1 to PDVI_LARGEST_MESSAGE. */
void pdvi_post_put(pdv_cluster *cluster, int to, int tag, const void *data, size_t bytes,
                   pdvi_transfer *out_transfer);
void pdvi_post_get(pdv_cluster *cluster, int from, int tag, void *data, size_t bytes,
                   pdvi_transfer *out_transfer);

/* MPI's own sum, in place, of float32 or float64. Every process starts these in one order. */
void pdvi_post_sum(pdv_cluster *cluster, void *data, size_t bytes, pdv_dtype dtype,
                   pdvi_transfer *out_transfer);

/* Whether it is done. Once the cluster is broken, one that is open stays so. */
bool pdvi_post_test(pdv_cluster *cluster, pdvi_transfer *transfer);

/* Takes memory from pdvi_allocate that an open transfer of a broken cluster may still touch, and
 * keeps it for the life of the process. */
void pdvi_post_forsake(void *memory);

#endif
