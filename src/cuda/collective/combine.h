/* What the GPU's reductions across replicas offer the rest of the back end. */
#ifndef PDVI_CUDA_COLLECTIVE_COMBINE_H
#define PDVI_CUDA_COLLECTIVE_COMBINE_H

#include <pardev/device.h>

#include "cuda/stream.h"

/* The table's `combine`, with the stream's context current. Devices' states are pdvi_gpu_device. */
pdv_error *pdvi_cuda_combine(pdvi_stream *stream, const pdv_combination *combination);

/* Its images, up to a NULL. All are loaded when a GPU starts. */
extern const void *const pdvi_cuda_combine_images[];

/* A stream that launches a call on several GPUs stands for their shares of it too, until its own
 * GPU is lost. Then the host must wait here, before it lets go of memory that they may be using. */
void pdvi_nccl_await_survivors(pdvi_machine *machine);

/* Before the machine's GPUs are stopped. All queues have closed. */
void pdvi_nccl_close(pdvi_machine *machine);

#endif
