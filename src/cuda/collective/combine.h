/* What the GPU's reductions across replicas offer the rest of the back end. */
#ifndef PDVI_CUDA_COLLECTIVE_COMBINE_H
#define PDVI_CUDA_COLLECTIVE_COMBINE_H

#include <pardev/device.h>

#include "cuda/stream.h"

/* The table's `combine`, with the stream's context current. Devices' states are pdvi_gpu_device. */
pdv_error *pdvi_cuda_combine(pdvi_stream *stream, const pdv_combination *combination);

/* Its images, up to a NULL. All are loaded when a GPU starts. */
extern const void *const pdvi_cuda_combine_images[];

/* Any thread that has waited a while for a GPU calls this again and again, perhaps with the shared
 * lock. It aborts an NCCL call that has failed or is past its deadline, which frees its streams. */
void pdvi_nccl_watch(pdvi_machine *machine);

/* Asked after a fence of that GPU has passed: the error of an aborted call, once; or NULL. */
pdv_error *pdvi_nccl_take_error(pdvi_gpu *gpu);

/* Before the machine's GPUs are stopped. All queues have closed. */
void pdvi_nccl_close(pdvi_machine *machine);

#endif
