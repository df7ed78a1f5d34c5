/* DLPack's structs as its version 1 lays them out, under names of our own. */
#ifndef PDVI_IO_DLPACK_ABI_H
#define PDVI_IO_DLPACK_ABI_H

#include <pardev/dlpack.h>

enum { PDVI_DL_MAJOR = 1, PDVI_DL_MINOR = 3 };
enum { PDVI_DL_CPU = 1, PDVI_DL_CUDA = 2, PDVI_DL_CUDA_HOST = 3, PDVI_DL_CUDA_MANAGED = 13 };
enum { PDVI_DL_INT = 0, PDVI_DL_UINT = 1, PDVI_DL_FLOAT = 2, PDVI_DL_BFLOAT = 4, PDVI_DL_BOOL = 6 };
enum { PDVI_DL_READ_ONLY = 1, PDVI_DL_IS_COPIED = 2 };

typedef struct pdvi_dl_device {
  int32_t type;
  int32_t id;
} pdvi_dl_device;

typedef struct pdvi_dl_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} pdvi_dl_dtype;

typedef struct pdvi_dl_tensor {
  void *data;
  pdvi_dl_device device;
  int32_t ndim;
  pdvi_dl_dtype dtype;
  int64_t *shape;
  int64_t *strides; /* in elements; older producers give NULL for row-major */
  uint64_t byte_offset;
} pdvi_dl_tensor;

typedef struct pdvi_dl_legacy {
  pdvi_dl_tensor tensor;
  void *context;
  void (*deleter)(struct DLManagedTensor *self);
} pdvi_dl_legacy;

/* Another major version keeps only the fields before `tensor`. */
typedef struct pdvi_dl_versioned {
  uint32_t major;
  uint32_t minor;
  void *context;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  pdvi_dl_tensor tensor;
} pdvi_dl_versioned;

#endif
