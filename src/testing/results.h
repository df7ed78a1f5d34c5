/* The results of a call that a tap has just run and that has not ended: its outputs, and then the
 * variables that it updates. */
#ifndef PDVI_TESTING_RESULTS_H
#define PDVI_TESTING_RESULTS_H

#include "io/values.h"

int pdvi_result_count(const pdv_call *call);

/* The output, or the variable's handle. */
pdv_tensor *pdvi_result_at(const pdv_call *call, int index);

/* Blocks until a kernel that deferred its call has finished it, and returns its error. */
pdv_error *pdvi_results_await(pdv_call *call);

/* After that, these two. The first gives one value. The second leaves the old memory as it is, for
 * whoever shares it. */
pdv_error *pdvi_result_read(pdv_call *call, int index, pdvi_values *out_values);
pdv_error *pdvi_result_replace(pdv_call *call, int index, const pdv_array *value);

#endif
