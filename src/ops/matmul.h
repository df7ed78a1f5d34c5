/* A matmul as a batch of plain matrix products. */
#ifndef PDVI_OPS_MATMUL_H
#define PDVI_OPS_MATMUL_H

#include "ops/walk.h"

/* [m, k] times [k, n], dense and row-major. A transposed operand is stored the other way round. */
typedef struct pdvi_product {
  int64_t m, n, k;
  bool transpose_a, transpose_b;
} pdvi_product;

/* For a call that passed its shape rule and has no empty input. The walk's operands 0 and 1 count
 * whole matrices of a and b, and the results lie one after another. */
void pdvi_plan_matmul(const pdv_call *call, pdvi_product *out_product, pdvi_walk *out_batch);

#endif
