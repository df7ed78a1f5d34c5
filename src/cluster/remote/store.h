/* The tensors that one of a worker's devices holds for a client, by the ids that the client chose.
 * A failed op leaves poisoned ones. For one thread, but for the counts. */
#ifndef PDVI_CLUSTER_REMOTE_STORE_H
#define PDVI_CLUSTER_REMOTE_STORE_H

#include "cluster/remote/protocol.h"
#include "runtime/tensor.h"

/* Starts as all zeros. */
typedef struct pdvi_store {
  struct pdvi_shelf *shelves;
  size_t capacity; /* a power of two */
  atomic_int_fast64_t count;
  atomic_int_fast64_t bytes;
} pdvi_store;

/* Lent, or NULL. */
pdv_tensor *pdvi_store_find(const pdvi_store *store, uint64_t id);

/* Takes `tensor`, on failure too, in place of any other of that id. With id 0 it keeps nothing. */
pdv_error *pdvi_store_put(pdvi_store *store, uint64_t id, pdv_tensor *tensor);

void pdvi_store_remove(pdvi_store *store, uint64_t id);
void pdvi_store_clear(pdvi_store *store);

#endif
