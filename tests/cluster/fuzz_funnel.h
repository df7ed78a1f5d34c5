/* For fuzz.c: the calls in which the other processes send process 0 more than a few numbers. */
#ifndef TESTS_CLUSTER_FUZZ_FUNNEL_H
#define TESTS_CLUSTER_FUZZ_FUNNEL_H

#include <pardev/cluster.h>

#include "cluster/wire.h"

void *start_funnel(pdv_cluster *cluster);
void stop_funnel(void *started);

/* The first byte picks the call, and the rest is what the others give it. */
void gather_by_funnel(pdv_cluster *cluster, pdvi_reader input);

#endif
