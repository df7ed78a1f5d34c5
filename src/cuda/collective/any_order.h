/* A combination through NCCL, which the stream's later work follows. */
#ifndef PDVI_CUDA_COLLECTIVE_ANY_ORDER_H
#define PDVI_CUDA_COLLECTIVE_ANY_ORDER_H

#include <pardev/combine.h>

#include "cuda/stream.h"

pdv_error *pdvi_combine_in_any_order(pdvi_stream *stream, const pdv_combination *combination);

#endif
