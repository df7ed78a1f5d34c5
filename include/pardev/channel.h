/* The channel: a small library that carries bytes between a cluster's processes. The one in mpi/ is
 * built with the user's mpicc. It calls nothing of pardev's, and programs have no need of this.
 *
 * Calls on one channel never overlap, though they come from any thread; `open` and `close` come
 * from the same. Each returns NULL, or why it failed, in text that lasts until its thread's next
 * call. */
#ifndef PARDEV_CHANNEL_H
#define PARDEV_CHANNEL_H

#include <pardev/types.h>

PDV_BEGIN_DECLS

/* Changes when a slot changes its meaning. New slots only add to the table's size. */
enum { PDV_CHANNEL_VERSION = 1 };

enum { PDV_CHANNEL_ANY_PROCESS = -1 };

typedef struct pdv_channel pdv_channel;

typedef struct pdv_channel_facts {
  int rank;
  int size;
  int job_size;   /* all that were launched, as far as the channel can tell */
  char host[256]; /* the same for the processes of one machine */
} pdv_channel_facts;

typedef struct pdv_channel_arrival {
  int from;
  size_t bytes;
} pdv_channel_arrival;

typedef struct pdv_channel_table {
  size_t size;
  int version;
  const char *name; /* such as "Open MPI" */

  /* Collective. `communicator` is that of pdv_cluster_options. It waits for the others for no more
   * than `seconds`, where it has the choice. */
  const char *(*open)(const void *communicator, double seconds, pdv_channel_facts *out_facts,
                      pdv_channel **out_channel);
  /* Ends the channel. If `is_orderly` it is collective, and no request is open; if not, it must
   * neither wait nor touch a request. */
  const char *(*close)(pdv_channel *channel, bool is_orderly);

  /* These three start a request, which may use `data` until it is done. None waits, and `bytes` is
   * at most 1 GiB. Tags are 0 to 32,767. What one process sends another with one tag is received in
   * order. */
  const char *(*send)(pdv_channel *channel, int to, int tag, const void *data, size_t bytes,
                      uint64_t *out_request);
  const char *(*receive)(pdv_channel *channel, int from, int tag, void *data, size_t bytes,
                         uint64_t *out_request);
  /* Collective, in place, of float32 or float64. */
  const char *(*sum)(pdv_channel *channel, void *data, size_t bytes, pdv_dtype dtype,
                     uint64_t *out_request);

  /* Moves every request along, and ends this one if it is done. `out_arrival` is NULL unless it is
   * a receive. */
  const char *(*test)(pdv_channel *channel, uint64_t request, bool *out_is_done,
                      pdv_channel_arrival *out_arrival);
  /* Ends a receive for which nothing was sent. */
  const char *(*cancel)(pdv_channel *channel, uint64_t request);

  /* The transport's own blocking sum, for benchmarks to compare with. `to` may be `from`. */
  const char *(*sum_and_wait)(pdv_channel *channel, const void *from, void *to, size_t bytes,
                              pdv_dtype dtype);

  /* Optional. Called as the process exits, after all else. If the channel initialised the transport
   * and has not finalised it, it ends the whole job with a status other than 0. */
  void (*end_failed_job)(void);
} pdv_channel_table;

/* A channel library's one entry point. The table lasts for good. */
__attribute__((visibility("default"))) const pdv_channel_table *pdv_channel_entry(void);

PDV_END_DECLS

#endif
