/* Handing a call on to a device's components. */
#ifndef PDVI_CUSTOM_DEVICE_FORWARD_H
#define PDVI_CUSTOM_DEVICE_FORWARD_H

#include "runtime/job.h"

/* Gives the call one prepared child for each component, and its outputs their parts. Each child
 * holds the call, so each must be given an executor and run. With `as_replicas` they are numbered
 * as a team's. */
pdv_error *pdvi_call_spawn(pdv_call *call, bool as_replicas);

/* pdv_call_set_output, for a call on any device. */
pdv_error *pdvi_call_set_output(pdv_call *call, int output, pdv_tensor *tensor);

#endif
