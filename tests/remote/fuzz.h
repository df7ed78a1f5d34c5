/* For tests/cluster/fuzz.c: a listener that reads what a client sends to a worker. */
#ifndef TESTS_REMOTE_FUZZ_H
#define TESTS_REMOTE_FUZZ_H

#include <pardev/cluster.h>

void *start_worker(pdv_cluster *cluster);
void stop_worker(void *started);

#endif
