/* Finding and loading the channel library that suits the launcher. */
#ifndef PDVI_CLUSTER_CHANNEL_FILE_H
#define PDVI_CLUSTER_CHANNEL_FILE_H

#include <pardev/channel.h>
#include <pardev/error.h>

/* `choice` is that of pdv_cluster_options, and may be NULL. The library is never unloaded. */
pdv_error *pdvi_channel_load(const char *choice, const pdv_channel_table **out_table);

/* An MPI that does not know its launcher makes each process a job of one, and says nothing. */
pdv_error *pdvi_channel_check_launcher(const pdv_channel_table *table,
                                       const pdv_channel_facts *facts);

#endif
