/* The CUDA driver API, loaded at run time. */
#ifndef PDVI_CUDA_DRIVER_H
#define PDVI_CUDA_DRIVER_H

#include <cuda.h>

#include "base/error.h"
#include "cuda/library.h"

/* clang-format off */
#define PDVI_DRIVER_FUNCTIONS(X)                                                                  \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                           \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceTotalMem)                       \
  X(cuDeviceGetAttribute) X(cuDeviceGetPCIBusId) X(cuDeviceCanAccessPeer)                         \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease)                                        \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxEnablePeerAccess)                                 \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamQuery) X(cuStreamSynchronize)                    \
  X(cuStreamWaitEvent)                                                                            \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery)                             \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuPointerGetAttributes)         \
  X(cuMemPoolCreate) X(cuMemPoolDestroy) X(cuMemPoolSetAttribute) X(cuMemPoolSetAccess)           \
  X(cuMemPoolTrimTo) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync)                                 \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuMemcpyPeerAsync)             \
  X(cuMemsetD8Async)                                                                              \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuModuleGetFunctionCount)        \
  X(cuModuleEnumerateFunctions) X(cuFuncLoad) X(cuLaunchKernel)
/* clang-format on */

extern struct pdvi_driver { PDVI_DRIVER_FUNCTIONS(PDVI_FUNCTION_POINTER) } pdvi_driver;

/* Loads and initialises the driver, once in the process. The error says why there is no GPU. */
pdv_error *pdvi_driver_open(void);

/* NULL unless this process was forked from one that had opened the driver. */
pdv_error *pdvi_driver_check_process(void);

/* An error that names the function and the result. */
pdv_error *pdvi_driver_error(const char *function, CUresult result) __attribute__((cold));

/* Whether the result leaves its GPU unusable until the process ends. */
bool pdvi_driver_is_fatal(CUresult result);

static inline CUdeviceptr pdvi_address(const void *pointer) { return (uintptr_t)pointer; }

static inline void *pdvi_pointer(CUdeviceptr address) {
  return (void *)address; // NOLINT(performance-no-int-to-ptr): the host never follows it
}

#endif
