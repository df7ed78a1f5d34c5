/* A tensor that is about to be saved, as the writers of both formats' headers see it. */
#ifndef PDVI_IO_SAVED_H
#define PDVI_IO_SAVED_H

#include <pardev/types.h>

typedef struct pdvi_saved {
  const char *name;
  pdv_tensor *tensor;
  pdv_dtype dtype;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  size_t bytes;
} pdvi_saved;

#endif
