/* Reading and writing a peer's elements, wherever they are. */
#ifndef PDVI_COLLECTIVE_SPAN_H
#define PDVI_COLLECTIVE_SPAN_H

#include "collective/entry.h"

pdvi_span pdvi_span_of(pdv_tensor *tensor);

/* Both block until the bytes have moved. */
pdv_error *pdvi_span_read(pdv_executor *executor, void *to, pdvi_span from, size_t offset,
                          size_t bytes);
pdv_error *pdvi_span_write(pdv_executor *executor, pdvi_span to, size_t offset, const void *from,
                           size_t bytes);

#endif
