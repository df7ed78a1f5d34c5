/* The CPUs that this process may use, as hwloc sees them. */
#ifndef PDVI_CPU_TOPOLOGY_H
#define PDVI_CPU_TOPOLOGY_H

#include <hwloc.h>

#include <pardev/context.h>

#include "base/text.h"

/* It holds only what the process's affinity mask allows now, and is the caller's alone, to read,
 * until it is released. */
pdv_error *pdvi_topology_acquire(hwloc_topology_t *out_topology);
void pdvi_topology_release(hwloc_topology_t topology);

/* The layout's cores or nodes in order, so that neighbours share a node. Pass NULL for the first;
 * NULL follows the last. There is always one. */
hwloc_obj_t pdvi_topology_next(hwloc_topology_t topology, pdv_cpu_layout layout,
                               hwloc_obj_t previous);

/* Reads a list such as "0-3,8" into `cpus`, and refuses a CPU that the topology lacks. */
pdv_error *pdvi_topology_parse(hwloc_topology_t topology, const char *list, hwloc_bitmap_t cpus);

/* "CPUs 0-3, NUMA node 0, " and the processor's name. */
void pdvi_topology_describe(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, pdvi_text *text);

#endif
