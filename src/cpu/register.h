/* The CPU back end. */
#ifndef PDVI_CPU_REGISTER_H
#define PDVI_CPU_REGISTER_H

#include <pardev/context.h>

/* Registers its kernels, whose ops must be there already, and the devices that the options ask for.
 * They are of full size and have been checked. */
PDV_MUST_USE pdv_error *pdvi_cpu_register(pdv_context *context, const pdv_context_options *options);

#endif
