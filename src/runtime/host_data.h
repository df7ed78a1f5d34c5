/* Tensors from the user's memory, and back. */
#ifndef PDVI_RUNTIME_HOST_DATA_H
#define PDVI_RUNTIME_HOST_DATA_H

#include "runtime/tensor.h"

/* A pending tensor with a shape and no memory, on the scope's device if that has memory, else the
 * host. `out_tensor` may be set after an error too. */
pdv_error *pdvi_new_plain(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                          pdv_tensor **out_tensor);

/* Blocks, and gives the tensor's one value as plain data: unwrapped, copied off, or read from its
 * variable. */
pdv_error *pdvi_tensor_plain(pdv_tensor *tensor, pdv_tensor **out_plain);

/* Copies out some bytes of such a tensor. */
pdv_error *pdvi_tensor_read_range(const pdv_tensor *plain, size_t offset, void *out_data,
                                  size_t bytes);

/* Takes `x` off its custom device, and off any that the copy is on, towards `destination`. */
pdv_error *pdvi_copy_off(pdv_scope *scope, pdv_tensor *x, pdv_device *destination,
                         pdv_tensor **out_copy);

/* Closes the scope in which a device's slot copied `source`, and keeps the `result` if it is sound.
 * Takes `error`. */
pdv_error *pdvi_close_with_result(pdv_scope *inner, pdv_error *error, pdv_tensor *result,
                                  const pdv_tensor *source, pdv_tensor **out_result);

/* Puts a plain tensor that is ready on the scope's device. A recording keeps it as a constant. */
pdv_error *pdvi_execute_constant(pdv_scope *scope, pdv_tensor *value, pdv_tensor **out_placed);

#endif
