/* Copying a foreign tensor into row-major order, on the device where it lies. */
#ifndef PDVI_IO_DLPACK_GATHER_H
#define PDVI_IO_DLPACK_GATHER_H

#include "io/dlpack.h"

/* `loan` holds the foreign tensor's span. The copy is ready, and on the loan's device. */
pdv_error *pdvi_foreign_gather(pdv_scope *scope, const pdvi_foreign *foreign, pdv_tensor *loan,
                               pdv_tensor **out_copy);

#endif
