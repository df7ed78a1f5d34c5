/* Checkpoints: variables in an ordinary safetensors file. docs/checkpoints.md has the format.
 *
 * Both calls block, under the scope's deadline and cancellation. In an async scope they first wait
 * for the executor, and return its error if it has one. The scope must not be a replica's, nor be
 * recording; the variables may be on any devices of its context.
 *
 * If one is on a device that spans a cluster, the call is collective: every process gives the same
 * list, and gets the same outcome. Process 0 writes; each reads for itself. */
#ifndef PARDEV_CHECKPOINT_H
#define PARDEV_CHECKPOINT_H

#include <pardev/file.h>

PDV_BEGIN_DECLS

/* What is saved or restored. The first three lists have `count` entries. */
typedef struct pdv_checkpoint {
  size_t size;
  const char *const *names;     /* none may end in '@' and digits */
  pdv_tensor *const *variables; /* a save takes plain tensors too */
  const bool *is_per_replica;   /* default: all are mirrored */
  int count;

  /* For a save: the program's own metadata. Keys that start with "pardev." are reserved. */
  const char *const *keys;
  const char *const *values;
  int key_count;

  /* For a restore: the file may hold more, such as an optimizer's state beside the weights. */
  bool allows_others;
} pdv_checkpoint;

/* Replaces `path` at once or not at all. A mirrored variable is stored once; if its replicas differ
 * in any bit, that is DATA_LOSS and nothing is written. */
PDV_API PDV_MUST_USE pdv_error *pdv_checkpoint_save(pdv_scope *scope, const char *path,
                                                    const pdv_checkpoint *checkpoint);

/* Checks the file and loads every value before it assigns any, so for a moment it holds the old
 * values and the new. A mirrored variable fits any number of replicas, and a per-replica one only
 * as many as were saved. Another model's file is FAILED_PRECONDITION, and a later format's
 * UNIMPLEMENTED. If a device fails in the assignments themselves, the error says so. */
PDV_API PDV_MUST_USE pdv_error *pdv_checkpoint_restore(pdv_scope *scope, const pdv_file *file,
                                                       const pdv_checkpoint *checkpoint);

PDV_END_DECLS

#endif
