/* Finding and loading the channel library that suits the launcher. */
#ifndef PDVI_CLUSTER_CHANNEL_FILE_H
#define PDVI_CLUSTER_CHANNEL_FILE_H

#include <pardev/channel.h>
#include <pardev/error.h>

/* `path` may be NULL. The library is never unloaded. */
pdv_error *pdvi_channel_load(const char *path, const pdv_channel_table **out_table);

#endif
