/* The ops that work on one row at a time: softmax, layer_norm, cross_entropy and their kin. */
#ifndef PDVI_OPS_ROWS_H
#define PDVI_OPS_ROWS_H

#include "ops/shapes.h"

typedef enum pdvi_row_op {
  PDVI_SOFTMAX,
  PDVI_LOG_SOFTMAX,
  PDVI_LAYER_NORM,
  PDVI_CROSS_ENTROPY,
  PDVI_CROSS_ENTROPY_GRAD,
  PDVI_ROW_OP_COUNT
} pdvi_row_op;

/* The first input, which is not empty, split around the axis along which its rows lie. */
pdvi_split pdvi_rows_of(const pdv_call *call);

double pdvi_layer_norm_epsilon(const pdv_call *call);

#define PDVI_LAYER_NORM_EPSILON 1e-5 /* the default */

#endif
