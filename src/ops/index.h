/* Indices that are data, and so are checked by kernels. */
#ifndef PDVI_OPS_INDEX_H
#define PDVI_OPS_INDEX_H

#include <pardev/kernel.h>

#include "base/inline.h"

/* Indices run from `least` up to `length`. Those of gather and scatter_add start at -length, to
 * count from the end; a label starts at 0, since -1 is more often a mistake than the last class. */
typedef struct pdvi_index_range {
  int64_t least, length;
} pdvi_index_range;

/* `index` is an element of any integer dtype, cast to int64. */
PDVI_INLINE bool pdvi_index_fits(pdvi_index_range range, pdv_dtype dtype, int64_t index) {
  return index >= (dtype == PDV_UINT64 ? 0 : range.least) && index < range.length;
}

/* The error for one that does not fit, found at that flat position of the input. */
pdv_error *pdvi_index_refusal(const pdv_call *call, int input, pdvi_index_range range,
                              int64_t position, int64_t index);

#endif
