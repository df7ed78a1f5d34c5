#include "cublas/handle.h"

#include <pthread.h>
#include <stdlib.h>

enum { WORKSPACE_ALIGNMENT = 256 };

static const char object_kind[] = "cuBLAS handle";
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cublasHandle_t live_handles;

static cublasHandle_t *link_to(cublasHandle_t handle) {
  cublasHandle_t *link = &live_handles;
  while (*link && *link != handle) link = &(*link)->next;
  return link;
}

static cublasStatus_t check_handle(const char *function, cublasHandle_t handle) {
  pthread_mutex_lock(&lock);
  bool is_live = *link_to(handle) != NULL;
  pthread_mutex_unlock(&lock);
  if (!is_live) {
    sim_finding("cublas", "%s: the handle was destroyed, or never made", function);
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  /* The driver may be made to fail even here, which says nothing about the caller. */
  CUcontext current;
  if (cuCtxGetCurrent(&current) != CUDA_SUCCESS || current == handle->context)
    return CUBLAS_STATUS_SUCCESS;
  sim_finding("cublas", "%s: the handle's context is not the current one", function);
  return CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t sim_blas_enter(const char *function, cublasHandle_t handle) {
  return sim_should_fail(function) ? CUBLAS_STATUS_INTERNAL_ERROR : check_handle(function, handle);
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  if (sim_should_fail("cublasCreate")) return CUBLAS_STATUS_ALLOC_FAILED;
  CUcontext context;
  if (!handle || cuCtxGetCurrent(&context) != CUDA_SUCCESS) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!context) {
    sim_finding("cublas", "cublasCreate: no context is current, so cuBLAS would take GPU 0's");
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  cublasHandle_t made = calloc(1, sizeof *made);
  if (!made) return CUBLAS_STATUS_ALLOC_FAILED;
  made->context = context;
  pthread_mutex_lock(&lock);
  made->next = live_handles;
  live_handles = made;
  pthread_mutex_unlock(&lock);
  sim_count_object(object_kind, 1);
  *handle = made;
  return CUBLAS_STATUS_SUCCESS;
}

/* No failure is injected here, because a caller could do nothing about it. */
cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  cublasStatus_t status = check_handle("cublasDestroy", handle);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  sim_wait_for_device("cublasDestroy");
  pthread_mutex_lock(&lock);
  *link_to(handle) = handle->next;
  pthread_mutex_unlock(&lock);
  free(handle);
  sim_count_object(object_kind, -1);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  cublasStatus_t status = sim_blas_enter("cublasSetStream", handle);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  handle->stream = streamId;
  handle->has_lost_workspace |= handle->workspace_bytes > 0;
  handle->workspace_bytes = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
  cublasStatus_t status = sim_blas_enter("cublasSetWorkspace", handle);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT != 0) {
    sim_finding("cublas", "cublasSetWorkspace: the workspace is not aligned to %d bytes",
                WORKSPACE_ALIGNMENT);
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->workspace = (uintptr_t)workspace;
  handle->workspace_bytes = workspaceSizeInBytes;
  handle->has_lost_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  cublasStatus_t status = sim_blas_enter("cublasSetMathMode", handle);
  if (status != CUBLAS_STATUS_SUCCESS) return status;
  unsigned base = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  if (base != CUBLAS_DEFAULT_MATH && base != CUBLAS_PEDANTIC_MATH &&
      base != CUBLAS_TF32_TENSOR_OP_MATH) {
    sim_finding("cublas", "cublasSetMathMode: mode %u is unknown, or not simulated", mode);
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->math = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion(cublasHandle_t handle, int *version) {
  (void)handle;
  if (!version) return CUBLAS_STATUS_INVALID_VALUE;
  *version = CUBLAS_VERSION;
  return CUBLAS_STATUS_SUCCESS;
}

#define STATUSES(X)                                         \
  X(SUCCESS, "success")                                     \
  X(NOT_INITIALIZED, "the library was not initialized")     \
  X(ALLOC_FAILED, "a resource could not be allocated")      \
  X(INVALID_VALUE, "a parameter has an invalid value")      \
  X(ARCH_MISMATCH, "the GPU lacks a feature")               \
  X(MAPPING_ERROR, "the GPU's memory could not be reached") \
  X(EXECUTION_FAILED, "the GPU program failed to execute")  \
  X(INTERNAL_ERROR, "an internal operation failed")         \
  X(NOT_SUPPORTED, "the request is not supported")          \
  X(LICENSE_ERROR, "the license could not be checked")

const char *cublasGetStatusName(cublasStatus_t status) {
#define X(name, text) \
  if (status == CUBLAS_STATUS_##name) return "CUBLAS_STATUS_" #name;
  STATUSES(X)
#undef X
  return "<unknown>";
}

const char *cublasGetStatusString(cublasStatus_t status) {
#define X(name, text) \
  if (status == CUBLAS_STATUS_##name) return text;
  STATUSES(X)
#undef X
  return "<unknown>";
}
