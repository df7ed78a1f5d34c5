/* IDX files of bytes, gzipped or not: the format of MNIST and its relatives. */
#ifndef SUPPORT_IDX_H
#define SUPPORT_IDX_H

#include <pardev/pardev.h>

enum { IDX_MAX_RANK = 3, IDX_PATH_BYTES = 4096 };

typedef struct idx_file {
  char path[IDX_PATH_BYTES];
  int64_t dims[IDX_MAX_RANK];
  uint8_t *data; /* the caller's to free; NULL after an error */
} idx_file;

/* Reads `folder`/`name`, or else that with ".gz". It must have `rank` axes, none of them empty. */
pdv_error *idx_read(const char *folder, const char *name, int rank, idx_file *out_file);

#endif
