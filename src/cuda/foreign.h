/* What the layers above need for memory and streams of other libraries. `queue` is a GPU device's,
 * and any context may be current. This header needs no toolkit. */
#ifndef PDVI_CUDA_FOREIGN_H
#define PDVI_CUDA_FOREIGN_H

#include <pardev/cuda.h>

struct CUstream_st *pdvi_cuda_queue_stream(void *queue);

/* Refuses an array that the queue's kernels could not read, and notes one that peers' cannot. */
pdv_error *pdvi_cuda_check_memory(void *queue, const pdv_array *array);

/* The queue's later work follows the stream's so far; and the reverse. */
pdv_error *pdvi_cuda_follow(void *queue, struct CUstream_st *stream);
pdv_error *pdvi_cuda_lead(void *queue, struct CUstream_st *stream);

/* Blocks until a stream of the device's GPU is idle. It needs no queue and no memory. */
void pdvi_cuda_await(const pdv_device *device, struct CUstream_st *stream);

/* The kernel of slice and transpose. Its data points to a pdvi_view_fn. */
pdv_error *pdvi_cuda_view_kernel(pdv_call *call);

#endif
