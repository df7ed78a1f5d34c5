/* What the kernels of the ops that make tensors are to write. */
#ifndef PDVI_OPS_MAKE_H
#define PDVI_OPS_MAKE_H

#include <pardev/kernel.h>

#include "base/inline.h"

/* Element i is start + i * step, computed in `dtype` and then cast. */
typedef struct pdvi_range {
  pdv_dtype dtype; /* int64, which wraps, or float64 */
  int64_t count;
  union {
    int64_t i;
    double f;
  } start, step;
} pdvi_range;

pdv_error *pdvi_resolve_range(const pdv_call *call, pdvi_range *out_range);

PDVI_INLINE double pdvi_range_real(const pdvi_range *range, int64_t i) {
  return range->start.f + (double)i * range->step.f;
}

PDVI_INLINE int64_t pdvi_range_integer(const pdvi_range *range, int64_t i) {
  return (int64_t)(range->start.i + (uint64_t)i * range->step.i);
}

/* The `replica` of a random op's stream. */
static inline uint64_t pdvi_random_replica(const pdv_call *call) {
  return pdv_call_int(call, "per_replica", false) ? pdv_call_replica(call) : 0;
}

/* For an op whose result is one int64 that the host knows: size, replica_id and the like. */
typedef int64_t pdvi_number_fn(const pdv_call *call);
pdvi_number_fn pdvi_size_number, pdvi_replica_id_number, pdvi_replica_count_number,
    pdvi_local_id_number, pdvi_local_count_number;

#endif
