/* Ordinary placement: choosing among the devices that have kernels. */
#ifndef PDVI_RUNTIME_PLACEMENT_H
#define PDVI_RUNTIME_PLACEMENT_H

#include "runtime/registry.h"

typedef struct pdvi_job pdvi_job;

enum { PDVI_PLACEMENTS_CACHED = 64 };

/* Searches by pattern, by their whole key. A change of devices or kernels empties it. */
typedef struct pdvi_placement_cache {
  struct pdvi_placement {
    const pdvi_op *op;
    pdv_device *device;
    pdv_dtype dtype;
    pdvi_name pattern;
  } entries[PDVI_PLACEMENTS_CACHED];
  int count;
  int oldest;
} pdvi_placement_cache;

/* The caller holds the context's lock. */
static inline void pdvi_placement_forget(pdvi_placement_cache *cache) {
  cache->count = cache->oldest = 0;
}

/* Sets the device of the job's root call. No input is on a custom device. */
pdv_error *pdvi_place(pdvi_job *job);

/* NOT_FOUND: `device`, or with NULL every device, has no kernel for the call. */
pdv_error *pdvi_no_kernel_error(const pdv_call *call, const pdv_device *device);

#endif
