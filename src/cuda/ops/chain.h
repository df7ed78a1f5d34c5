/* The argument of the kernels in chain.cu. */
#ifndef PDVI_CUDA_OPS_CHAIN_H
#define PDVI_CUDA_OPS_CHAIN_H

#include "cuda/ops/layout.h"
#include "ops/chain.h"

/* Quads a thread. */
enum { PDVI_FLOAT_CHAIN_QUADS = 2, PDVI_DOUBLE_CHAIN_QUADS = 1 };

typedef struct pdvi_chain_input {
  pdvi_operand operand;
  pdvi_divisor period;
} pdvi_chain_input;

typedef struct pdvi_chain_args {
  pdvi_operand out; /* may be any input of its count */
  int64_t count;
  pdvi_chain chain;
  pdvi_chain_input inputs[PDVI_CHAIN_LINKS + 1];
} pdvi_chain_args;

#endif
