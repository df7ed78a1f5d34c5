/* From listed devices to a parallel one, and from its tensors to their parts. */
#ifndef TOOL_REPLICAS_H
#define TOOL_REPLICAS_H

#include <pardev/pardev.h>

typedef struct device_list {
  int count;
  pdv_device *devices[PDV_MAX_REPLICAS];
} device_list;

/* The spec of `components` that take the `count` devices in turn, from turn `first`. Free it. */
char *devices_in_turn(pdv_device *const *devices, int count, int first, int components);

/* A parallel device whose `components` take the `count` devices in turn. */
pdv_error *parallel_over(pdv_context *context, pdv_device *const *devices, int count,
                         int components, pdv_device **out_parallel);

/* That replica's part, through any nesting; `x` itself if its device is one replica. */
pdv_tensor *replica_part(pdv_scope *s, pdv_tensor *x, int replica);

#endif
