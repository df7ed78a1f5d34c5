/* The one place that knows which BLAS is used. It must be safe in many threads at once and start
 * none of its own. */
#ifndef PDVI_CPU_BLAS_H
#define PDVI_CPU_BLAS_H

#include "ops/matmul.h"

/* out = a b, in float32 or float64. No length is 0, and `out` is not read. */
void pdvi_blas_multiply(pdv_dtype dtype, const pdvi_product *product, void *out, void *a, void *b);

#endif
