/* An op of the program's own, with a kernel for CPUs, one for GPUs, and a gradient. */
#ifndef SUPPORT_CAUSAL_MASK_H
#define SUPPORT_CAUSAL_MASK_H

#include <pardev/pardev.h>

pdv_error *causal_mask_register(pdv_context *context);

/* `x` is float32 [..., queries, keys]. The result is scale * x, but `fill` wherever the key comes
 * after the query. */
pdv_tensor *causal_mask(pdv_scope *s, pdv_tensor *x, double scale, double fill);

#endif
