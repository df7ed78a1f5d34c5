/* Parallel devices that go on in other processes. Their collectives meet if every process gives its
 * own the same collective ops, function calls and runs, in the same order. */
#ifndef PDVI_CLUSTER_FLEET_H
#define PDVI_CLUSTER_FLEET_H

#include <pardev/cluster.h>

struct pdvi_fleet;

/* Ids with this bit are pdv_cluster_parallel_create's. */
#define PDVI_FLEET_OF_ALL (UINT64_C(1) << 63)

typedef struct pdvi_fleet_def {
  uint64_t id;           /* the same in each process, and never used again in the cluster */
  const int *process_of; /* by replica */
  int count;
  size_t chunk_bytes; /* as in pdv_cluster_options, and the same in each */
} pdvi_fleet_def;

/* Makes a parallel device that has run nothing yet this process's part of a fleet: its replicas
 * are, in order, those that `def` gives this process. Each process that has any calls it, at any
 * time; it does not wait for the others. The part ends with the device. */
pdv_error *pdvi_fleet_enrol(pdv_cluster *cluster, const pdvi_fleet_def *def, pdv_device *device);

/* Lent for as long as the fleet lasts. */
pdv_cluster *pdvi_fleet_cluster(struct pdvi_fleet *fleet);

#endif
