/* The ops that bring a plain tensor to the replicas. */
#ifndef PDVI_PARALLEL_DEVICE_SPREAD_H
#define PDVI_PARALLEL_DEVICE_SPREAD_H

#include <pardev/context.h>

pdv_error *pdvi_spread_register(pdv_context *context);

#endif
