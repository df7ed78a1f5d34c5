/* What the CUDA back end adds to a context. */
#ifndef PDVI_CUDA_REGISTER_H
#define PDVI_CUDA_REGISTER_H

#include <pardev/context.h>

/* The kernels. It does not touch the driver. */
pdv_error *pdvi_cuda_register(pdv_context *context);

/* The devices; or why there is none. */
pdv_error *pdvi_cuda_add_devices(pdv_context *context, const pdv_context_options *options);

#endif
