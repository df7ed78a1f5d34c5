/* The parallel device: an op placed on it runs on every component, each on its own thread, and the
 * results come back as one tensor. pdv_pack and pdv_unpack, in device.h, join and split those. */
#ifndef PARDEV_PARALLEL_H
#define PARDEV_PARALLEL_H

#include <pardev/device.h>

PDV_BEGIN_DECLS

typedef struct pdv_parallel_options {
  size_t size;
  const char *name;   /* as in pdv_device_def; default "PARALLEL" */
  size_t stack_bytes; /* of each component's thread; default: the system's */
} pdv_parallel_options;

/* Makes and registers a parallel device over what `spec` selects; see pdv_context_select_devices.
 * Components may repeat, and may be custom or parallel devices. The device is lent as by
 * pdv_context_device. */
PDV_API PDV_MUST_USE pdv_error *pdv_parallel_create(pdv_context *context, const char *spec,
                                                    const pdv_parallel_options *options,
                                                    pdv_device **out_device);

/* A copy of the plain tensor `x` on every replica. */
PDV_API pdv_tensor *pdv_replicate(pdv_scope *scope, pdv_tensor *x);

/* Each replica's share of axis 0. The first replicas take the remainder, and a share may be empty.
 * Both work in a replica's scope too, and on a plain device, which is one replica. */
PDV_API pdv_tensor *pdv_shard(pdv_scope *scope, pdv_tensor *x);

/* Runs on one replica's thread, with a sync scope on its component that it must not close. Ops in
 * that scope take this replica's part of any parallel input. The replica fails if the scope has
 * failed when the callback returns; see pdv_scope_fail. */
typedef void pdv_replica_fn(pdv_scope *scope, void *arg);

typedef struct pdv_run_options {
  size_t size;
  pdv_scope *limit; /* its deadline, cancellation and copy policy apply to the replicas */
  /* Called with `arg` once no replica can use it, after a failure too. With it, a run that has
   * failed or is past its limit returns without a replica that is stuck; the device is then
   * UNAVAILABLE until that one is back. */
  pdv_release_fn *release;
} pdv_run_options;

/* Runs `callback` once for each replica, and blocks until all have returned. The first failure
 * cancels the others; the error is the lowest replica's real one. On a replica's thread it is
 * FAILED_PRECONDITION, as is any op there on a parallel device that is not its component. */
PDV_API PDV_MUST_USE pdv_error *pdv_parallel_run(pdv_device *device, pdv_replica_fn *callback,
                                                 void *arg, const pdv_run_options *options);

/* Makes the calling thread replica `replica`, and gives it the scope that a callback would get. It
 * blocks until a thread has attached as each replica, or until `limit` or the context's deadline
 * for collectives ends the wait. `limit` may be NULL. Ops run on the calling thread, in no order
 * with what is queued on the device's own. */
PDV_API PDV_MUST_USE pdv_error *pdv_attach(pdv_device *device, int replica, pdv_scope *limit,
                                           pdv_scope **out_scope);

/* Counts as that callback returning. It closes the scope and returns its error. */
PDV_API PDV_MUST_USE pdv_error *pdv_detach(pdv_scope *scope);

/* Finds or makes a composite device: a name for a list of devices of one type, which packs and
 * unpacks but runs no ops. A composite that has `name` wins; then one with the same list. `name`
 * may be NULL. The device is lent as by pdv_context_device. */
PDV_API PDV_MUST_USE pdv_error *pdv_composite_device(pdv_context *context, const char *spec,
                                                     const char *name, pdv_device **out_device);

PDV_END_DECLS

#endif
