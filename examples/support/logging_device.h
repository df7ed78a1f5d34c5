/* A custom device that reports each op and hands it to the device that it wraps. It can wrap a
 * parallel device, and be a component of one. */
#ifndef LOGGING_DEVICE_H
#define LOGGING_DEVICE_H

#include <pardev/pardev.h>

/* Runs on whichever thread executes the op, and so possibly on several at once. */
typedef void logging_fn(void *arg, const char *device, const char *op);

/* Registers the next LOG device, over `inner`. */
pdv_error *logging_device_create(pdv_context *context, pdv_device *inner, logging_fn *log,
                                 void *arg, pdv_device **out_device);

#endif
