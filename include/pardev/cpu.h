/* CPU devices beyond those that a context starts with. */
#ifndef PARDEV_CPU_H
#define PARDEV_CPU_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

/* Adds a CPU device whose threads run on `cpus`, a list of the system's CPU numbers such as
 * "0-3,8"; NULL leaves them unpinned. `name` is as in pdv_device_def, and NULL takes the next id.
 * The device is lent as by pdv_context_device; `out_device` may be NULL. */
PDV_API PDV_MUST_USE pdv_error *pdv_cpu_device_add(pdv_context *context, const char *name,
                                                   const char *cpus, pdv_device **out_device);

PDV_END_DECLS

#endif
