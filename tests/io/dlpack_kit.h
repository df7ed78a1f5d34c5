/* The other library in a DLPack exchange, for the tests on CPUs and on GPUs. */
#ifndef TESTS_IO_DLPACK_KIT_H
#define TESTS_IO_DLPACK_KIT_H

#include "io/dlpack_abi.h"
#include "support/harness.h"

#define OPTIONS(...) (&(pdv_dlpack_options){.size = sizeof(pdv_dlpack_options), __VA_ARGS__})
#define DIMS(...) ((int64_t[]){__VA_ARGS__})

/* What was last offered, which a test may alter. Its deleter only counts. */
extern struct producer {
  pdvi_dl_versioned versioned;
  pdvi_dl_legacy legacy;
  int64_t shape[PDV_MAX_RANK], strides[PDV_MAX_RANK];
  atomic_int deletions;
} producer;

/* Floats on the host; `strides` may be NULL. It sets the deletions to 0. */
pdv_dlpack offer(const void *data, int rank, const int64_t *shape, const int64_t *strides);

/* The same offer, with any changes, in the legacy struct. */
pdv_dlpack as_legacy(void);

const pdvi_dl_tensor *contents(pdv_dlpack managed);
uint64_t flags_of(pdv_dlpack managed);

/* Exports, and expects no error. */
pdv_dlpack export_of(pdv_scope *scope, pdv_tensor *x, const pdv_dlpack_options *options);

/* Imports views of `memory`, which holds the same bytes as `image`, in seeded random layouts, and
 * checks every element. */
enum { IMAGE_BYTES = 1 << 14 };
void check_random_layouts(pdv_scope *scope, const unsigned char *image, void *memory,
                          pdvi_dl_device device, const pdv_dlpack_options *options, int trials);
const unsigned char *random_image(void);

#endif
