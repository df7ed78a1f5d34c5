/* The gradient rules of the built-in ops, and what they share. */
#ifndef PDVI_OPS_GRADIENTS_H
#define PDVI_OPS_GRADIENTS_H

#include <pardev/gradient.h>

#include "ops/formulas.h"
#include "ops/shapes.h"

/* For an op that takes no float's value, or hides it. */
pdv_gradient_fn pdvi_no_gradient;

#define PDVI_FORMULA_RULE(ID, name, form, dtypes, summary) pdv_gradient_fn pdvi_##name##_gradient;
PDVI_FORMULAS(PDVI_FORMULA_RULE) /* but a comparison has none */
#undef PDVI_FORMULA_RULE

pdv_gradient_fn pdvi_identity_gradient, pdvi_cast_gradient, pdvi_where_gradient,
    pdvi_sum_to_gradient, pdvi_reshape_gradient, pdvi_broadcast_gradient, pdvi_transpose_gradient,
    pdvi_gather_gradient, pdvi_scatter_add_gradient, pdvi_softmax_gradient,
    pdvi_log_softmax_gradient, pdvi_layer_norm_gradient, pdvi_cross_entropy_gradient;

/* These read shapes. */
pdv_gradient_fn pdvi_sum_gradient, pdvi_mean_gradient, pdvi_extreme_gradient, pdvi_slice_gradient,
    pdvi_concat_gradient, pdvi_matmul_gradient, pdvi_cross_entropy_grad_gradient;

#define PDVI_LATE_GRADIENT(rule) .flags = PDV_OP_GRADIENT_READS_SHAPES, .gradient = (rule)

int64_t pdvi_backward_int(const pdv_backward *backward, const char *name, int64_t fallback);
double pdvi_backward_float(const pdv_backward *backward, const char *name, double fallback);

/* A scalar of `like`'s dtype. */
pdv_tensor *pdvi_number_like(pdv_scope *scope, pdv_tensor *like, double value);

/* `x` in the dtype that it is computed in, or in `like`'s. Neither runs an op needlessly. */
pdv_tensor *pdvi_widen(pdv_scope *scope, pdv_tensor *x);
pdv_tensor *pdvi_cast_like(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like);

/* For rules that read shapes. If it fails the scope, the shape is a scalar's. */
pdvi_shape pdvi_shape_now(pdv_scope *scope, pdv_tensor *x);

/* Counted from 0. An axis that the shape lacks, as after such a failure, becomes 0. */
int pdvi_axis_in(const pdvi_shape *shape, int64_t axis);

#endif
