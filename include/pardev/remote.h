/* One process of a cluster, the client, drives the others, its workers; see docs/remote.md. The
 * workers are tasks 0, 1 and so on, in the order of their ranks. */
#ifndef PARDEV_REMOTE_H
#define PARDEV_REMOTE_H

#include <pardev/cluster.h>
#include <pardev/context.h>

PDV_BEGIN_DECLS

typedef struct pdv_worker_options {
  size_t size;
  int client; /* its rank */
  /* Each context that connects gets a new one here, made with these options. `prepare` may add ops,
   * kernels and devices to it; its error goes to the client. */
  const pdv_context_options *context;
  pdv_error *(*prepare)(pdv_context *context, void *arg);
  void *arg;
} pdv_worker_options;

/* Offers this process's devices, and blocks until the client calls pdv_cluster_close or the cluster
 * breaks. By then all that the client made here is freed. */
PDV_API PDV_MUST_USE pdv_error *pdv_worker_serve(pdv_cluster *cluster,
                                                 const pdv_worker_options *options);

/* A filter is a list of device patterns with commas. NULL lets every device through. */
typedef struct pdv_remote_options {
  size_t size;
  const int *tasks; /* the first members; default: every other process */
  int task_count;
  /* Either side gives up on the other after this much silence; default: the cluster's `seconds`. */
  double keep_alive_seconds;
  const char *filter; /* the remote devices that the context gets */
  /* By task: the devices of other workers that it may take data from. NULL beyond the count. */
  const char *const *worker_filters;
  int worker_filter_count;
} pdv_remote_options;

/* Adds the members' devices to the context, as /job:worker/replica:0/task:N/device:TYPE:ID. It
 * blocks. If a worker fails, it and pdv_remote_update return the error and keep the other members.
 * Closing the context frees all that it has on the workers; its remote tensors are then unreadable.
 */
PDV_API PDV_MUST_USE pdv_error *pdv_remote_connect(pdv_context *context, pdv_cluster *cluster,
                                                   const pdv_remote_options *options);

/* Begins the next view, with these members, and blocks. The devices of those that leave are
 * removed, as is any device that wraps one, but stay lent until the context is closed. A member
 * that was lost joins anew. Those that stay keep their tensors. */
PDV_API PDV_MUST_USE pdv_error *pdv_remote_update(pdv_context *context, const int *tasks,
                                                  int task_count);

typedef struct pdv_worker_info {
  size_t size;
  uint64_t context_id;
  int64_t view_id;  /* from 0 */
  int device_count; /* its own, and those of other members that its filter lets through */
  int function_count;
  int64_t tensor_count;
  int64_t tensor_bytes;
  int64_t batch_count; /* the messages of work that it has run */
} pdv_worker_info;

/* Blocks until a member has done what was sent to it, and tells what it has for this context. */
PDV_API PDV_MUST_USE pdv_error *pdv_remote_describe(pdv_context *context, int task,
                                                    pdv_worker_info *out_info);

PDV_END_DECLS

#endif
