/* For fuzz.c: a fleet of one replica in each process, with calls of every course open. */
#ifndef TESTS_CLUSTER_FUZZ_FLEET_H
#define TESTS_CLUSTER_FUZZ_FLEET_H

#include <pardev/cluster.h>

void *start_fleet(pdv_cluster *cluster);
void stop_fleet(void *started);

#endif
