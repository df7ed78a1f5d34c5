/* CPU devices: host memory, and a set of CPUs for the threads that serve them. */
#ifndef PDVI_CPU_DEVICE_H
#define PDVI_CPU_DEVICE_H

#include <pardev/context.h>

/* Adds `count` devices that take the layout's cores or nodes in turn; 0 adds one for each. */
pdv_error *pdvi_cpu_add_devices(pdv_context *context, pdv_cpu_layout layout, int count);

#endif
