/* A cuBLAS handle, and what every entry point checks of it. */
#ifndef SIMULATOR_CUBLAS_HANDLE_H
#define SIMULATOR_CUBLAS_HANDLE_H

#pragma GCC visibility push(default)
#include <cublas_v2.h>
#pragma GCC visibility pop

#include "extension.h"

struct cublasContext {
  CUcontext context;
  CUstream stream;
  cublasMath_t math;
  uintptr_t workspace;
  size_t workspace_bytes;
  bool has_lost_workspace;
  unsigned loaded_types; /* a bit for each cudaDataType that it has multiplied */
  struct cublasContext *next;
};

/* Fails if the handle is not a live one of the current context, or if a failure is due. */
cublasStatus_t sim_blas_enter(const char *function, cublasHandle_t handle);

#endif
