/* A kernel's scratch memory, counted in elements. */
#ifndef PDVI_OPS_SCRATCH_H
#define PDVI_OPS_SCRATCH_H

#include <pardev/kernel.h>

#include "base/error.h"

static inline pdv_error *pdvi_scratch(pdv_call *call, int64_t count, size_t size, void **out_data) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) return pdvi_out_of_memory();
  return pdv_call_scratch(call, bytes, out_data);
}

#endif
