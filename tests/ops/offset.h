/* Tensors that lie at any offset in a device's own memory. */
#ifndef TESTS_OPS_OFFSET_H
#define TESTS_OPS_OFFSET_H

#include <pardev/pardev.h>

/* Copies the host's `buffer` to the scope's device, and borrows all but its first `skipped`
 * elements there. The device's allocation ends with the last element. Only that scope's queue may
 * run ops on the result. */
pdv_tensor *borrow_at_offset(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                             const void *buffer, int64_t skipped, int64_t count);

#endif
