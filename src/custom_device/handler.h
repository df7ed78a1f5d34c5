/* The op handler: gives each op to a custom device, or to ordinary placement. */
#ifndef PDVI_CUSTOM_DEVICE_HANDLER_H
#define PDVI_CUSTOM_DEVICE_HANDLER_H

#include "runtime/job.h"

pdv_error *pdvi_handle_op(pdvi_job *job);

#endif
