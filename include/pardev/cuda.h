/* Your own CUDA kernels, memory and streams on the GPU devices. This header needs no toolkit: its
 * streams and events are those of the driver API and the runtime API alike. Each GPU is used
 * through its primary context. A device that is not one of the library's GPUs is INVALID_ARGUMENT.
 */
#ifndef PARDEV_CUDA_H
#define PARDEV_CUDA_H

#include <pardev/cuda_alarm.h>
#include <pardev/kernel.h>
#include <pardev/tensor.h>

PDV_BEGIN_DECLS

struct CUstream_st;
struct CUevent_st;

/* CUDA's number for the GPU beneath the device; -1 if there is none. */
PDV_API int pdv_cuda_ordinal(const pdv_device *device);

/* These three are for a kernel registered for "GPU", while it runs. Its GPU's context is current,
 * and its arrays' `data` are device pointers. It queues its work and returns without waiting. */

/* The stream for that work, lent for the call. */
PDV_API PDV_MUST_USE pdv_error *pdv_cuda_stream(pdv_call *call, struct CUstream_st **out_stream);

typedef struct pdv_cuda_launch_def {
  size_t size;
  /* A fatbin, a cubin, or PTX that ends in a NUL. It must outlive the context, and is loaded once
   * for each GPU. */
  const void *image;
  const char *name; /* of an extern "C" kernel */
  uint32_t grid[3]; /* 0 counts as 1 in the last two, and in the first launches nothing */
  uint32_t block[3];
  uint32_t shared_bytes; /* at most 48 KiB, with the kernel's static ones */
  void **arguments;      /* the address of each, as for cuLaunchKernel; they are copied */
} pdv_cuda_launch_def;

/* Launches on that stream, so that a program need not link the driver. */
PDV_API PDV_MUST_USE pdv_error *pdv_cuda_launch(pdv_call *call, const pdv_cuda_launch_def *def);

/* Makes the argument for one launch that may meet bad data, or that changes a variable. If it is
 * raised, the next read or wait returns `code` with `before`, the value and `after`; with a NULL
 * `after` the value is left out. A launch that only asks pdv_cuda_is_stopped passes a NULL
 * `before`. */
PDV_API PDV_MUST_USE pdv_error *pdv_cuda_alarm_set(pdv_call *call, pdv_code code,
                                                   const char *before, const char *after,
                                                   pdv_cuda_alarm *out_alarm);

/* The rest take a scope on one GPU device, and never make the host wait for the GPU. */

/* `done` passes when the library's last use of the memory has ended, and is lent for the call: have
 * a stream wait for it. It is NULL if no use is left. */
typedef void pdv_cuda_release_fn(void *arg, struct CUevent_st *done);

/* As pdv_borrow, of device memory that is written once `ready`, which may be NULL, has passed. */
PDV_API pdv_tensor *pdv_cuda_borrow(pdv_scope *scope, pdv_dtype dtype, int rank,
                                    const int64_t *dims, const void *data, struct CUevent_st *ready,
                                    pdv_cuda_release_fn *release, void *arg);

/* Gives the address of `x`, and makes `stream` wait until it is written. Keep `x` until you have
 * queued your reads there and called pdv_cuda_end_read, after which it may be released. */
PDV_API PDV_MUST_USE pdv_error *pdv_cuda_begin_read(pdv_scope *scope, pdv_tensor *x,
                                                    struct CUstream_st *stream,
                                                    const void **out_data);
PDV_API PDV_MUST_USE pdv_error *pdv_cuda_end_read(pdv_scope *scope, pdv_tensor *x,
                                                  struct CUstream_st *stream);

PDV_END_DECLS

#endif
