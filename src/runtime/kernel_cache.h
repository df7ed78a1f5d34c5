/* Kernels' states, by kernel, dtype and attributes. The least recently used makes way. */
#ifndef PDVI_RUNTIME_KERNEL_CACHE_H
#define PDVI_RUNTIME_KERNEL_CACHE_H

#include "base/refs.h"
#include "runtime/registry.h"

typedef struct pdvi_kernel_state {
  struct pdvi_kernel_state *next;
  pdvi_refs refs; /* the cache's and the calls', so that eviction spares one in use */
  const pdvi_kernel *kernel;
  void *state;
  pdv_dtype dtype;
  int attr_count;
  pdv_attr attrs[];
} pdvi_kernel_state;

typedef struct pdvi_kernel_cache {
  pdvi_kernel_state *newest;
  int count;
} pdvi_kernel_cache;

/* Finds or makes the state for the call's kernel, and gives the call a reference. */
pdv_error *pdvi_kernel_cache_attach(pdv_call *call);

void pdvi_kernel_state_release(pdvi_kernel_state *entry);
void pdvi_kernel_cache_clear(pdvi_kernel_cache *cache);

#endif
