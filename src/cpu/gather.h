/* Indices of any integer dtype, made safe to use. */
#ifndef PDVI_CPU_GATHER_H
#define PDVI_CPU_GATHER_H

#include "ops/index.h"

/* Checks input 1, which is not empty, and returns it in scratch memory, counted from 0. */
pdv_error *pdvi_load_indices(pdv_call *call, pdvi_index_range range, const int64_t **out_indices);

#endif
