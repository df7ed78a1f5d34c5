/* What importing and exporting share: reading a managed tensor, dtypes and options. */
#ifndef PDVI_IO_DLPACK_H
#define PDVI_IO_DLPACK_H

#include "io/dlpack_abi.h"
#include "io/strided.h"

/* A managed tensor that has been checked, so that no address within it overflows. */
typedef struct pdvi_foreign {
  pdvi_dl_device device;
  uint64_t flags;
  pdv_dtype dtype;
  int64_t count;
  pdvi_strided layout; /* an axis that is never stepped along has stride 0 */
  bool is_row_major;
  /* The run of memory that holds every element, and where in it `layout.data` is, in elements. */
  const void *span;
  int64_t span_count;
  int64_t first;
} pdvi_foreign;

pdv_error *pdvi_foreign_read(pdv_dlpack managed, pdvi_foreign *out_foreign);

static inline bool pdvi_foreign_is_on_host(const pdvi_foreign *foreign) {
  return foreign->device.type == PDVI_DL_CPU || foreign->device.type == PDVI_DL_CUDA_HOST;
}

static inline bool pdvi_foreign_is_aligned(const pdvi_foreign *foreign) {
  return (uintptr_t)foreign->span % foreign->layout.element_bytes == 0;
}

pdvi_dl_dtype pdvi_dl_dtype_of(pdv_dtype dtype);

pdv_error *pdvi_dlpack_read_options(const pdv_dlpack_options *given,
                                    pdv_dlpack_options *out_options);

/* NULL unless a copy is needed, for a `reason` that is not NULL, and the options forbid it. */
pdv_error *pdvi_dlpack_check_copy(const pdv_dlpack_options *options, const char *reason);

#endif
