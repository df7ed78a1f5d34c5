/* What the simulated GPUs say of themselves. */
#include <stdio.h>

#include "call.h"

sim_gpu sim_gpus[SIM_MOST_GPUS];

CUresult sim_find_device(CUdevice device, sim_gpu **out_gpu) {
  if (device < 0 || device >= sim_options.gpu_count) return CUDA_ERROR_INVALID_DEVICE;
  *out_gpu = &sim_gpus[device];
  return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device) {
  sim_gpu *gpu;
  return sim_find_device(device, &gpu);
}

bool sim_has_failed(int gpu) { return sim_gpus[gpu].failure != CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int *out_count) {
  SIM_ENTER(SIM_SURVIVES, NULL);
  SIM_REQUIRE(out_count);
  *out_count = sim_options.gpu_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out_device, int ordinal) {
  SIM_ENTER(SIM_SURVIVES, NULL);
  SIM_REQUIRE(out_device);
  SIM_TRY(check_device(ordinal));
  *out_device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *out_name, int bytes, CUdevice device) {
  SIM_ENTER(SIM_SURVIVES, NULL);
  SIM_REQUIRE(out_name && bytes > 0);
  SIM_TRY(check_device(device));
  snprintf(out_name, bytes, "simulated GPU");
  return CUDA_SUCCESS;
}

/* In a domain that real machines lack, so that nothing is found under it in sysfs. */
CUresult cuDeviceGetPCIBusId(char *out_id, int bytes, CUdevice device) {
  SIM_ENTER(SIM_SURVIVES, NULL);
  SIM_REQUIRE(out_id && bytes > 0);
  SIM_TRY(check_device(device));
  snprintf(out_id, bytes, "FFFE:%02X:00.0", (unsigned)device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *out_bytes, CUdevice device) {
  SIM_ENTER(SIM_SURVIVES, NULL);
  SIM_REQUIRE(out_bytes);
  SIM_TRY(check_device(device));
  *out_bytes = sim_options.memory_bytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *out_can, CUdevice device, CUdevice peer) {
  SIM_ENTER(SIM_SURVIVES, NULL);
  SIM_REQUIRE(out_can);
  SIM_TRY(check_device(device));
  SIM_TRY(check_device(peer));
  *out_can = sim_options.has_peer_access && device != peer;
  return CUDA_SUCCESS;
}

/* Few multiprocessors keep grids small, and make grid-stride loops go round. */
static int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 2;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return SIM_MOST_THREADS;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return SIM_MOST_BLOCK_Z;
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return SIM_MOST_GRID_YZ;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return SIM_MOST_SHARED_BYTES;
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return sim_options.has_pools;
  case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: return 0xfffe;
  case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return device;
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
  case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS: return 1;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
  case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
  case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
  case CU_DEVICE_ATTRIBUTE_INTEGRATED:
  case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
  case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: return 0;
  default: return -1;
  }
}

CUresult cuDeviceGetAttribute(int *out_value, CUdevice_attribute attribute, CUdevice device) {
  SIM_ENTER(SIM_SURVIVES, NULL);
  SIM_REQUIRE(out_value);
  SIM_TRY(check_device(device));
  *out_value = attribute_of(device, attribute);
  if (*out_value >= 0) return CUDA_SUCCESS;
  return sim_misuse(CUDA_ERROR_NOT_SUPPORTED, "unsupported", "attribute %d is not simulated",
                    (int)attribute);
}
