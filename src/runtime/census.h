/* The list of a device's buffers, which tells a user who has run out of memory where it went. */
#ifndef PDVI_RUNTIME_CENSUS_H
#define PDVI_RUNTIME_CENSUS_H

#include "runtime/buffer.h"

/* When the device allocates and frees it; a cache hit costs nothing. */
void pdvi_census_add(pdvi_buffer *buffer);
void pdvi_census_remove(pdvi_buffer *buffer);

/* Takes `error`, and returns one that also lists the largest live buffers. */
pdv_error *pdvi_census_explain(pdv_device *device, pdv_error *error);

#endif
