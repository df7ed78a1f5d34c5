/* Slices of the runtime's work, for when pdvi_is_tracing. `began` is from pdvi_trace_clock. */
#ifndef PDVI_RUNTIME_TRACING_H
#define PDVI_RUNTIME_TRACING_H

#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/scope.h"

/* pdvi_kernel_run, with a slice and a sample of the device's memory. */
pdv_error *pdvi_trace_kernel(pdv_call *call) __attribute__((noinline));

/* Fills in the slice's device and replica. */
void pdvi_trace_in_scope(const pdv_scope *scope, pdvi_trace_slice slice, int64_t began);

/* `executor` may be NULL, and then has no track. */
void pdvi_trace_copy(pdv_executor *executor, const char *name, const pdv_device *device,
                     size_t bytes, int64_t began);

#endif
