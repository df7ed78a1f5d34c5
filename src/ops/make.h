/* What the kernels of the ops that make tensors are to write. */
#ifndef PDVI_OPS_MAKE_H
#define PDVI_OPS_MAKE_H

#include <pardev/kernel.h>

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

/* For an op whose result is one int64 that the host knows: size, replica_id and the like. */
typedef int64_t pdvi_number_fn(const pdv_call *call);
pdvi_number_fn pdvi_size_number, pdvi_replica_id_number, pdvi_replica_count_number;

#endif
