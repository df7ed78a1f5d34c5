/* Carrying out orders on one device. Nothing here knows of other threads or processes. */
#ifndef PDVI_CLUSTER_REMOTE_ORDERS_H
#define PDVI_CLUSTER_REMOTE_ORDERS_H

#include "cluster/remote/store.h"
#include "runtime/job.h"

typedef struct pdvi_bench {
  pdv_scope *scope;   /* on the device; cancelling it stops every op */
  pdvi_job *stand_in; /* for the client's job, to ops that ask which replica they are */
  pdvi_store store;
} pdvi_bench;

/* It must be closed after an error too. */
pdv_error *pdvi_bench_open(pdvi_bench *bench, pdv_device *device);
void pdvi_bench_close(pdvi_bench *bench);

/* Frees, writes or moves. A failure is left in the block for whatever uses it next. */
void pdvi_bench_tend(pdvi_bench *bench, const pdvi_order *order);

void pdvi_bench_read(pdvi_bench *bench, const pdvi_order *order, pdvi_writer *answer);

/* The rest are for an order to run, and share `tensors`: its inputs, and then its outputs. */

/* Fills in references to the inputs, and NULL for the outputs. */
pdv_error *pdvi_bench_fetch(pdvi_bench *bench, const pdvi_order *order, pdv_tensor **tensors);

/* A scope for the order, which the caller closes. */
pdv_scope *pdvi_bench_open_scope(pdvi_bench *bench, const pdvi_order *order);

pdv_error *pdvi_order_execute(const pdvi_order *order, pdv_scope *scope, pdv_tensor **tensors);

/* Takes the tensors and `error`, after a failed fetch too. It stores the outputs or their poison,
 * writes the answer unless that is NULL, and returns the order's error. */
pdv_error *pdvi_bench_finish(pdvi_bench *bench, const pdvi_order *order, pdv_tensor **tensors,
                             pdv_error *error, pdvi_writer *answer);

#endif
