/* The ops that work on one row at a time: softmax, layer_norm, cross_entropy and their kin. */
#ifndef PDVI_OPS_ROWS_H
#define PDVI_OPS_ROWS_H

#include "ops/shapes.h"

/* The first input, which is not empty, split around the axis along which its rows lie. */
pdvi_split pdvi_rows_of(const pdv_call *call);

double pdvi_layer_norm_epsilon(const pdv_call *call);

#endif
