/* What saving and restoring a checkpoint share: the format's names, and the checks of a call. */
#ifndef PDVI_IO_CHECKPOINT_H
#define PDVI_IO_CHECKPOINT_H

#include <pardev/checkpoint.h>

#include "io/file.h"

#define PDVI_RESERVED_KEYS "pardev."
#define PDVI_VERSION_KEY PDVI_RESERVED_KEYS "checkpoint"
#define PDVI_CHECKPOINT_VERSION "1"

/* Checks the scope and the lists, and waits for what the scope has queued. */
pdv_error *pdvi_checkpoint_begin(pdv_scope *scope, const pdv_checkpoint *given,
                                 pdv_checkpoint *out_checkpoint);

static inline bool pdvi_is_per_replica(const pdv_checkpoint *checkpoint, int index) {
  return checkpoint->is_per_replica && checkpoint->is_per_replica[index];
}

/* How many entries the variables take in the file. */
int pdvi_checkpoint_entry_count(const pdv_checkpoint *checkpoint);

/* "name@3", for pdvi_free; NULL without memory. */
char *pdvi_replica_entry_name(const char *name, int replica);

/* Lends the part that one replica has of a tensor that is ready. Only those here count. */
pdv_tensor *pdvi_leaf_of(pdv_tensor *tensor, int replica);

#endif
