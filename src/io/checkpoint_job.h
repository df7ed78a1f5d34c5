/* Checkpoints of variables on a device that spans processes. */
#ifndef PDVI_IO_CHECKPOINT_JOB_H
#define PDVI_IO_CHECKPOINT_JOB_H

#include "cluster/funnel.h"
#include "io/checkpoint.h"

/* The cluster whose processes all make this call, or NULL. The arguments need not be sound. */
pdv_cluster *pdvi_checkpoint_cluster(const pdv_scope *scope, const pdv_checkpoint *checkpoint);

/* Whether every per-replica variable has replicas in every process. */
pdv_error *pdvi_checkpoint_check_spans(const pdv_checkpoint *checkpoint);

/* Collective. `values` has each variable's, and the replicas here agree on those that are mirrored.
 * It fails in all processes unless they have the same list and the same mirrored bits. A process
 * that has failed before it calls pdvi_cluster_agree instead. */
pdv_error *pdvi_checkpoint_compare(pdv_cluster *cluster, const char *what, pdv_scope *scope,
                                   const pdv_checkpoint *checkpoint, pdv_tensor *const *values);

/* Adds a value that one replica has to a message for process 0, which reads it as a tensor of
 * `scope` on the host. */
pdv_error *pdvi_put_leaf(pdvi_writer *message, pdv_tensor *leaf);
pdv_tensor *pdvi_get_leaf(pdvi_reader *message, pdv_scope *scope);

#endif
