/* The life of a context's GPUs. Listing one asks the driver a few questions; only its first use
 * takes its CUDA context, which costs time and memory. */
#ifndef PDVI_CUDA_MACHINE_H
#define PDVI_CUDA_MACHINE_H

#include <pardev/context.h>

#include "cuda/gpu.h"

/* It has one GPU at least. */
pdv_error *pdvi_machine_create(const pdv_context_options *options, pdvi_machine **out_machine);
void pdvi_machine_release(pdvi_machine *machine);

/* Does nothing the second time. A failure is the GPU's for good. */
pdv_error *pdvi_gpu_start(pdvi_gpu *gpu);

#endif
