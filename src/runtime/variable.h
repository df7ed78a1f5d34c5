/* Variables on devices with memory. One on a wrapping device is a tensor whose parts are these. */
#ifndef PDVI_RUNTIME_VARIABLE_H
#define PDVI_RUNTIME_VARIABLE_H

#include "runtime/job.h"

typedef struct pdvi_variable pdvi_variable;

pdv_error *pdvi_variables_register(pdv_context *context);

void pdvi_variable_destroy(pdvi_variable *variable);

/* A ready tensor that shares the value as it is now. */
pdv_error *pdvi_variable_snapshot(pdv_call *call, pdv_tensor *handle, pdv_tensor **out_snapshot);

/* The value itself, outside any op. */
pdv_error *pdvi_variable_value(pdv_tensor *handle, pdv_tensor **out_value);

/* Where its value is, for the call that has claimed the variable or is making it. */
pdv_tensor **pdvi_variable_slot(const pdv_tensor *handle);

/* Reserves the variables that the call updates, and swaps each for a value that it alone holds. */
pdv_error *pdvi_variables_claim(pdv_call *call);
void pdvi_variables_release(pdv_call *call);

/* The same outside a call. It sorts the list, and leaves in it those that it has reserved, once
 * each. They must be returned after an error too. */
pdv_error *pdvi_variables_borrow(pdv_scope *scope, pdv_tensor **handles, int *count);
void pdvi_variables_return(pdv_tensor *const *handles, int count);

/* Whether it is not poisoned; and how often it has been written, for a thread that alone has it. */
bool pdvi_variable_is_sound(const pdv_tensor *handle);
uint64_t pdvi_variable_writes(const pdv_tensor *handle);

/* Marks every variable beneath `handle` as unusable, unless it has been assigned since `clock`. */
void pdvi_variable_poison(pdv_tensor *handle, uint64_t clock, pdv_error *cause);

#endif
