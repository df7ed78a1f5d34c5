/* NCCL, loaded at run time. */
#ifndef PDVI_CUDA_COLLECTIVE_NCCL_LIBRARY_H
#define PDVI_CUDA_COLLECTIVE_NCCL_LIBRARY_H

#include <nccl.h>

#include "cuda/library.h"

/* clang-format off */
#define PDVI_NCCL_FUNCTIONS(X)                                                  \
  X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetUniqueId)                    \
  X(ncclCommInitRankConfig) X(ncclCommGetAsyncError) X(ncclCommAbort)           \
  X(ncclGroupStart) X(ncclGroupEnd) X(ncclAllReduce)
/* clang-format on */

typedef struct pdvi_nccl_library {
  PDVI_NCCL_FUNCTIONS(PDVI_FUNCTION_POINTER)
} pdvi_nccl_library;

pdv_error *pdvi_nccl_load(pdvi_nccl_library *out_library);

/* Calls one of them, and returns NULL or its error. Being in progress is none. */
#define PDVI_NCCL(library, function, ...) \
  pdvi_nccl_check(library, #function, (library)->function(__VA_ARGS__))

pdv_error *pdvi_nccl_check(const pdvi_nccl_library *library, const char *what, ncclResult_t result);

#endif
