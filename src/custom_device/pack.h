/* Making a custom device's tensors, and taking them apart. */
#ifndef PDVI_CUSTOM_DEVICE_PACK_H
#define PDVI_CUSTOM_DEVICE_PACK_H

#include <pardev/scope.h>

pdv_error *pdvi_packing_register(pdv_context *context);

/* Both leave the scope on the tensor's device, if that has parts. The first takes a composite
 * tensor too, on which no op can run. In the second, part `index` is `part`. */
pdv_tensor *pdvi_zeros_like(pdv_scope *scope, pdv_tensor *x);
pdv_tensor *pdvi_pack_among_zeros(pdv_scope *scope, pdv_tensor *like, int64_t index,
                                  pdv_tensor *part);

#endif
