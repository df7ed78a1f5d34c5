/* Loading kernels. See stream.h for launching them. */
#ifndef PDVI_CUDA_MODULE_H
#define PDVI_CUDA_MODULE_H

#include "cuda/gpu.h"

/* Both have the GPU's context current, and its machine's start_lock or no other user. */
pdv_error *pdvi_modules_load_own(pdvi_gpu *gpu);
void pdvi_modules_unload(pdvi_gpu *gpu);

#endif
