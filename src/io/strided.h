/* Gathering an array of the host, in any layout, into row-major order. */
#ifndef PDVI_IO_STRIDED_H
#define PDVI_IO_STRIDED_H

#include <pardev/types.h>

typedef struct pdvi_strided {
  const void *data; /* the element whose indices are all zero; it need not be aligned */
  size_t element_bytes;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  int64_t strides[PDV_MAX_RANK]; /* in elements; they may be zero or negative */
} pdvi_strided;

void pdvi_strided_gather(const pdvi_strided *from, void *out_data);

#endif
