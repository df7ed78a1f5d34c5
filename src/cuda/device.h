/* The GPUs' device table. */
#ifndef PDVI_CUDA_DEVICE_H
#define PDVI_CUDA_DEVICE_H

#include <pardev/device.h>

extern const pdv_device_table pdvi_gpu_table;

#endif
