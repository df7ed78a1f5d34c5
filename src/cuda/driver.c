#include "cuda/driver.h"

#include <pthread.h>

#include "base/fork.h"

#define TITLE "the NVIDIA driver"
#define SONAME "libcuda.so.1"

/* The kernels are compiled by CUDA 13, which no earlier driver runs. */
enum { LEAST_VERSION = 13000 };

struct pdvi_driver pdvi_driver;

static pthread_once_t opening = PTHREAD_ONCE_INIT;
static pdv_error *open_error; /* kept for the life of the process */
static unsigned opened_in;    /* a fork generation */

pdv_error *pdvi_driver_error(const char *function, CUresult result) {
  const char *name = "an unknown error";
  const char *text = "no description";
  const char *found = NULL;
  if (pdvi_driver.cuGetErrorName(result, &found) == CUDA_SUCCESS) name = found;
  if (pdvi_driver.cuGetErrorString(result, &found) == CUDA_SUCCESS) text = found;
  pdv_code code = PDV_INTERNAL;
  const char *advice = "";
  switch (result) {
  case CUDA_ERROR_OUT_OF_MEMORY: code = PDV_RESOURCE_EXHAUSTED; break;
  case CUDA_ERROR_NOT_FOUND: code = PDV_NOT_FOUND; break;
  case CUDA_ERROR_INVALID_IMAGE:
  case CUDA_ERROR_INVALID_PTX: code = PDV_INVALID_ARGUMENT; break;
  case CUDA_ERROR_DEVICE_UNAVAILABLE:
    advice = "; another process may have it: see its compute mode in nvidia-smi";
    code = PDV_UNAVAILABLE;
    break;
  case CUDA_ERROR_SYSTEM_NOT_READY:
  case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
  case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: code = PDV_UNAVAILABLE; break;
  case CUDA_ERROR_NO_BINARY_FOR_GPU:
    advice = "; the kernels were not compiled for this GPU, which must be of sm_75 or later";
    code = PDV_UNAVAILABLE;
    break;
  case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
  case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    advice = "; the driver cannot compile the kernels: update it, or build for this GPU with "
             "--cuda-arch";
    code = PDV_UNAVAILABLE;
    break;
  case CUDA_ERROR_DEINITIALIZED:
    advice = "; the process is exiting";
    code = PDV_UNAVAILABLE;
    break;
  default:
    if (!pdvi_driver_is_fatal(result)) break;
    advice = "; earlier work may be the cause, and this GPU is lost until the process restarts";
    code = PDV_UNAVAILABLE;
  }
  return pdv_error_new(code, "%s failed with %s (%d: %s)%s", function, name, (int)result, text,
                       advice);
}

bool pdvi_driver_is_fatal(CUresult result) {
  switch (result) {
  case CUDA_ERROR_ECC_UNCORRECTABLE:
  case CUDA_ERROR_NVLINK_UNCORRECTABLE:
  case CUDA_ERROR_CONTAINED:
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_LAUNCH_TIMEOUT:
  case CUDA_ERROR_ASSERT:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_LAUNCH_FAILED:
  case CUDA_ERROR_TENSOR_MEMORY_LEAK:
  case CUDA_ERROR_MPS_CLIENT_TERMINATED:
  case CUDA_ERROR_EXTERNAL_DEVICE: return true;
  default: return false;
  }
}

static pdv_error *stub_error(void) {
  return pdv_error_new(PDV_UNAVAILABLE,
                       SONAME " is the CUDA toolkit's stub library, which is only for linking; "
                              "take its folder off the library path");
}

/* First, since an old driver lacks some of the functions, and its version says more. */
static pdv_error *check_version(void) {
  __typeof__(cuDriverGetVersion) *get_version = NULL;
  pdv_error *error =
      pdvi_library_load(TITLE, SONAME, PDVI_FUNCTION_NAME(cuDriverGetVersion), &get_version);
  if (error) return error;
  int version = 0;
  CUresult result = get_version(&version);
  if (result == CUDA_ERROR_STUB_LIBRARY) return stub_error();
  if (result != CUDA_SUCCESS)
    return pdv_error_new(PDV_UNAVAILABLE, "cuDriverGetVersion failed with error %d", (int)result);
  if (version >= LEAST_VERSION) return NULL;
  return pdv_error_new(PDV_UNAVAILABLE,
                       TITLE " is too old: it supports CUDA %d.%d, and 13.0 (driver 580) is needed",
                       version / 1000, version % 1000 / 10);
}

static pdv_error *initialise(void) {
  CUresult result = pdvi_driver.cuInit(0);
  switch (result) {
  case CUDA_SUCCESS: return NULL;
  case CUDA_ERROR_STUB_LIBRARY: return stub_error();
  case CUDA_ERROR_NO_DEVICE:
    return pdv_error_new(PDV_UNAVAILABLE, TITLE " finds no GPU; is CUDA_VISIBLE_DEVICES set?");
  case CUDA_ERROR_NOT_INITIALIZED:
    return pdv_error_new(PDV_UNAVAILABLE, "cuInit failed with CUDA_ERROR_NOT_INITIALIZED, as it "
                                          "does after a fork from a process that used CUDA");
  default: return pdvi_driver_error("cuInit", result);
  }
}

static void open_once(void) {
  opened_in = pdvi_fork_generation();
  open_error = check_version();
  if (!open_error)
    open_error =
        pdvi_library_load(TITLE, SONAME, PDVI_DRIVER_FUNCTIONS(PDVI_FUNCTION_NAME), &pdvi_driver);
  if (!open_error) open_error = initialise();
}

pdv_error *pdvi_driver_open(void) {
  pthread_once(&opening, open_once);
  return open_error ? pdv_error_retain(open_error) : pdvi_driver_check_process();
}

pdv_error *pdvi_driver_check_process(void) {
  if (opened_in == pdvi_fork_generation()) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "CUDA cannot be used after a fork from a process that has used it; fork "
                       "first, or exec");
}
