/* Tensors: dense, row-major, immutable and reference-counted. A handle is pending until the op that
 * makes it has run; then it is ready, or poisoned with that op's error. Handles may cross threads,
 * and outlive their device and context. */
#ifndef PARDEV_TENSOR_H
#define PARDEV_TENSOR_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

/* Copies `data` onto the scope's device, before it returns. A parallel device gets it mirrored. */
PDV_API pdv_tensor *pdv_constant(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                                 const void *data);

/* A constant of rank 0. A value that an integer dtype cannot hold exactly is an error. */
PDV_API pdv_tensor *pdv_scalar(pdv_scope *scope, pdv_dtype dtype, double value);

/* Uses `data` in place. It is memory of the scope's device, or of the host if that device has none
 * of its own, aligned to an element. It must not change until `release` runs, which it does exactly
 * once, after a failure too. `release` may be NULL. */
PDV_API pdv_tensor *pdv_borrow(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                               const void *data, pdv_release_fn *release, void *arg);

/* A copy of `x` on `device`, whatever the copy policy. */
PDV_API pdv_tensor *pdv_copy(pdv_scope *scope, pdv_tensor *x, pdv_device *device);

/* Take and drop a reference, on any thread. Both accept NULL; the first returns its argument. */
PDV_API pdv_tensor *pdv_tensor_retain(pdv_tensor *tensor);
PDV_API void pdv_tensor_release(pdv_tensor *tensor);

/* Known while the handle is pending. The device is lent for as long as the tensor lives. A handle
 * that a scope poisoned has neither. */
PDV_API pdv_dtype pdv_tensor_dtype(const pdv_tensor *tensor);
PDV_API pdv_device *pdv_tensor_device(const pdv_tensor *tensor);

/* True once the handle is ready or poisoned. */
PDV_API bool pdv_tensor_is_done(const pdv_tensor *tensor);

/* Blocks until the handle is done, and returns its poison. Like every wait that takes a `limit`, it
 * gives up at that scope's deadline or cancellation; NULL sets no limit. On a device with fences,
 * done means queued: a read, or the executor's wait, waits for the device itself. */
PDV_API PDV_MUST_USE pdv_error *pdv_tensor_wait(pdv_tensor *tensor, pdv_scope *limit);

/* `error` is the poison, lent for the call. It must not wait for other ops. */
typedef void pdv_done_fn(void *arg, pdv_error *error);

/* Calls `done` once: now if the handle is done, else on the thread that completes it. */
PDV_API PDV_MUST_USE pdv_error *pdv_tensor_on_done(pdv_tensor *tensor, pdv_done_fn *done,
                                                   void *arg);

/* Blocks until done. An axis on which a parallel tensor's parts differ has length -1; parts of
 * different ranks are UNIMPLEMENTED. */
PDV_API PDV_MUST_USE pdv_error *pdv_tensor_shape(pdv_tensor *tensor, int *out_rank,
                                                 int64_t out_dims[PDV_MAX_RANK]);

/* Blocks until done, and copies the elements out; `bytes` must be their exact size. A tensor of
 * several parts has no one value: unpack it. */
PDV_API PDV_MUST_USE pdv_error *pdv_tensor_read(pdv_tensor *tensor, void *out_data, size_t bytes);

/* Blocks until done, and writes text such as {"CPU:0": [1, 2], "CPU:1": [3]}, or the poison. The
 * text always ends in NUL, and in "..." where it was cut. Returns `out_text`. */
PDV_API const char *pdv_tensor_summary(pdv_tensor *tensor, char *out_text, size_t capacity);

PDV_END_DECLS

#endif
