/* The built-in ops, apart from those that are defined beside their own mechanism. */
#ifndef PDVI_OPS_REGISTER_H
#define PDVI_OPS_REGISTER_H

#include <pardev/types.h>

/* Registers their definitions, and the kernels that serve every type of device. */
PDV_MUST_USE pdv_error *pdvi_ops_register(pdv_context *context);

#endif
