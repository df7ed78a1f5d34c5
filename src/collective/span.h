/* Reading and writing a peer's elements, wherever they are. When one of these returns, the bytes
 * are there, or their tensor has the fence after which they will be. */
#ifndef PDVI_COLLECTIVE_SPAN_H
#define PDVI_COLLECTIVE_SPAN_H

#include "collective/entry.h"

/* A device's copies are made this large, to be worth their cost. */
enum { PDVI_DEVICE_CHUNK = 256 * 1024 };

pdvi_span pdvi_span_of(pdv_tensor *tensor);

static inline bool pdvi_span_on_host(pdvi_span span) { return span.host || !span.tensor; }

pdv_error *pdvi_span_read(pdv_executor *executor, void *to, pdvi_span from, size_t offset,
                          size_t bytes);
pdv_error *pdvi_span_write(pdv_executor *executor, pdvi_span to, size_t offset, const void *from,
                           size_t bytes);
pdv_error *pdvi_span_copy(pdv_executor *executor, pdvi_span to, size_t to_offset, pdvi_span from,
                          size_t from_offset, size_t bytes);

#endif
