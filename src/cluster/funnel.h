/* Bringing a message of any size from every process to process 0. */
#ifndef PDVI_CLUSTER_FUNNEL_H
#define PDVI_CLUSTER_FUNNEL_H

#include <pardev/cluster.h>

#include "cluster/wire.h"

/* As pdvi_cluster_gather, but `*out_messages` is NULL in every process except 0. One that
 * has an error may give it to pdvi_cluster_agree instead. */
pdv_error *pdvi_cluster_funnel(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                               pdv_error *error, pdvi_reader **out_messages);

/* A gather of nothing. It takes `error`, and all get that of the first process that has one. */
pdv_error *pdvi_cluster_agree(pdv_cluster *cluster, const char *what, pdv_error *error);

pdv_error *pdvi_cluster_malformed(int process);

#endif
