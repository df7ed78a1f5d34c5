/* Collectives: ops in which all replicas meet, in a parallel scope or in a per-replica callback.
 *
 * They match by call order. A difference between replicas, a failure on one, or one that returns or
 * misses the deadline is an error on all of them, and the next call works. Values are combined over
 * a fixed tree of replicas, so the bits depend on the replica count alone. */
#ifndef PARDEV_COLLECTIVE_H
#define PARDEV_COLLECTIVE_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

typedef enum pdv_reduction { PDV_SUM = 0, PDV_MEAN = 1 } pdv_reduction;

/* Integer sums wrap; an integer mean is exact, and divides toward zero. */
PDV_API pdv_tensor *pdv_allreduce(pdv_scope *scope, pdv_tensor *x, pdv_reduction reduction);

/* sum(weight * x) / sum(weight), for floats. `weight` is one finite number a replica, not negative,
 * such as its row count. A replica of weight 0 adds nothing, not even NaN. */
PDV_API pdv_tensor *pdv_allreduce_weighted(pdv_scope *scope, pdv_tensor *x, pdv_tensor *weight);

PDV_END_DECLS

#endif
