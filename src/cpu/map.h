/* What other kernels borrow from the elementwise ones. */
#ifndef PDVI_CPU_MAP_H
#define PDVI_CPU_MAP_H

#include "cpu/loops.h"

/* `out` += `x`. */
void pdvi_accumulate(int64_t count, pdv_dtype dtype, void *out, void *x);

#endif
