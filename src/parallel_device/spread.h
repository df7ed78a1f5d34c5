/* The ops that bring a plain tensor to the replicas. */
#ifndef PDVI_PARALLEL_DEVICE_SPREAD_H
#define PDVI_PARALLEL_DEVICE_SPREAD_H

#include <pardev/context.h>

pdv_error *pdvi_spread_register(pdv_context *context);

/* Where a replica's share of the rows begins, and so where the one before it ends. */
int64_t pdvi_first_row(int64_t rows, int64_t replica, int64_t replica_count);

#endif
