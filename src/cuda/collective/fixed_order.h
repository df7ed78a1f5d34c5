/* A combination over the fixed tree, all of it on one stream. */
#ifndef PDVI_CUDA_COLLECTIVE_FIXED_ORDER_H
#define PDVI_CUDA_COLLECTIVE_FIXED_ORDER_H

#include <pardev/combine.h>

#include "cuda/stream.h"

pdv_error *pdvi_combine_in_fixed_order(pdvi_stream *stream, const pdv_combination *combination);

#endif
