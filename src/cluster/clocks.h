/* How far one process's clock is ahead of another's. */
#ifndef PDVI_CLUSTER_CLOCKS_H
#define PDVI_CLUSTER_CLOCKS_H

#include <pardev/cluster.h>

enum { PDVI_CLOCK_ROUNDS = 16 };

/* When a process entered and left each of some meetings of all, by its own clock. */
typedef struct pdvi_clock_rounds {
  int64_t entered[PDVI_CLOCK_ROUNDS];
  int64_t left[PDVI_CLOCK_ROUNDS];
} pdvi_clock_rounds;

/* Collective, as pdvi_cluster_gather. */
pdv_error *pdvi_clock_measure(pdv_cluster *cluster, const char *what,
                              pdvi_clock_rounds *out_rounds);

int64_t pdvi_clock_lead(const pdvi_clock_rounds *own, const pdvi_clock_rounds *theirs);

#endif
