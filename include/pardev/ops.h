/* The built-in ops, each a thin wrapper of pdv_apply; docs/ops.md has their rules in full.
 *
 * Broadcasting, negative axes and indices, and NaN are as in NumPy. No dtype is converted
 * implicitly. Integer arithmetic wraps. Bad input, an index out of range or an integer division by
 * zero fails the scope with INVALID_ARGUMENT. A `like` input lends only its shape, which lets
 * replicas differ in it. */
#ifndef PARDEV_OPS_H
#define PARDEV_OPS_H

#include <pardev/types.h>

PDV_BEGIN_DECLS

/* Making tensors. A value that an integer dtype cannot hold exactly is an error. */

/* Every element is `value`. */
PDV_API pdv_tensor *pdv_full(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                             double value);
PDV_API pdv_tensor *pdv_full_like(pdv_scope *scope, pdv_tensor *like, double value);

/* start, start + step, and so on, ending before `stop`. */
PDV_API pdv_tensor *pdv_arange(pdv_scope *scope, pdv_dtype dtype, double start, double stop,
                               double step);

/* Floats in [0, 1), or of mean 0 and variance 1. They are a pure function of `seed` and `counter`,
 * a tensor of one integer, and with `per_replica` of the replica too. */
PDV_API pdv_tensor *pdv_random_uniform(pdv_scope *scope, pdv_dtype dtype, int rank,
                                       const int64_t *dims, uint64_t seed, pdv_tensor *counter,
                                       bool per_replica);
PDV_API pdv_tensor *pdv_random_normal(pdv_scope *scope, pdv_dtype dtype, int rank,
                                      const int64_t *dims, uint64_t seed, pdv_tensor *counter,
                                      bool per_replica);

/* int64 scalars, each replica's own. The local ones count within this process. */
PDV_API pdv_tensor *pdv_size(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_axis_size(pdv_scope *scope, pdv_tensor *x, int axis);
PDV_API pdv_tensor *pdv_replica_id(pdv_scope *scope);
PDV_API pdv_tensor *pdv_replica_count(pdv_scope *scope);
PDV_API pdv_tensor *pdv_local_replica_id(pdv_scope *scope);
PDV_API pdv_tensor *pdv_local_replica_count(pdv_scope *scope);

/* `x` on the scope's device, copied there under any policy. */
PDV_API pdv_tensor *pdv_identity(pdv_scope *scope, pdv_tensor *x);

/* `x`'s value, as a constant that no gradient passes through. */
PDV_API pdv_tensor *pdv_stop_gradient(pdv_scope *scope, pdv_tensor *x);

/* Floats become integers by truncating and saturating, NaN as 0. Integers wrap. */
PDV_API pdv_tensor *pdv_cast(pdv_scope *scope, pdv_tensor *x, pdv_dtype dtype);

/* Elementwise, for integers and floats. */
PDV_API pdv_tensor *pdv_neg(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_abs(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_relu(pdv_scope *scope, pdv_tensor *x);

/* Elementwise, for floats. `gelu` is the exact form, with erf. */
PDV_API pdv_tensor *pdv_exp(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_log(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_sqrt(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_tanh(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_sigmoid(pdv_scope *scope, pdv_tensor *x);
PDV_API pdv_tensor *pdv_gelu(pdv_scope *scope, pdv_tensor *x);

/* Elementwise with broadcasting. Integer division truncates. Comparisons return bools. */
PDV_API pdv_tensor *pdv_add(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_sub(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_mul(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_div(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_pow(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_maximum(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_minimum(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_equal(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_less(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_greater(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);
PDV_API pdv_tensor *pdv_where(pdv_scope *scope, pdv_tensor *condition, pdv_tensor *x,
                              pdv_tensor *y);

/* Reductions over `axes`, or over all if that is NULL. They keep the dtype, and combine in an order
 * that depends on the shape alone. `max`, `min` and `argmax` refuse an empty axis. */
PDV_API pdv_tensor *pdv_sum(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                            bool keepdims);
PDV_API pdv_tensor *pdv_mean(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                             bool keepdims);
PDV_API pdv_tensor *pdv_max(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                            bool keepdims);
PDV_API pdv_tensor *pdv_min(pdv_scope *scope, pdv_tensor *x, int axis_count, const int64_t *axes,
                            bool keepdims);
PDV_API pdv_tensor *pdv_sum_all(pdv_scope *scope, pdv_tensor *x);

/* Undoes broadcasting: sums over the axes that `like` lacks or has as 1. */
PDV_API pdv_tensor *pdv_sum_to(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like);

/* The int64 position of the first maximum, or of the first NaN. */
PDV_API pdv_tensor *pdv_argmax(pdv_scope *scope, pdv_tensor *x, int axis, bool keepdims);

/* Shares `x`'s memory. One of `dims` may be -1, for what is left over. */
PDV_API pdv_tensor *pdv_reshape(pdv_scope *scope, pdv_tensor *x, int rank, const int64_t *dims);
PDV_API pdv_tensor *pdv_reshape_like(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like);

/* `x`, repeated to fill the shape. */
PDV_API pdv_tensor *pdv_broadcast_to(pdv_scope *scope, pdv_tensor *x, int rank,
                                     const int64_t *dims);
PDV_API pdv_tensor *pdv_broadcast_like(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like);

/* Axis i of the result is axis perm[i] of `x`; NULL reverses the axes. */
PDV_API pdv_tensor *pdv_transpose(pdv_scope *scope, pdv_tensor *x, int rank, const int64_t *perm);

/* Python's starts[i]:ends[i]:steps[i] on axis axes[i]; bounds beyond the axis are clamped. NULL
 * `axes` are 0, 1 and so on, and NULL `steps` are all 1. */
PDV_API pdv_tensor *pdv_slice(pdv_scope *scope, pdv_tensor *x, int axis_count,
                              const int64_t *starts, const int64_t *ends, const int64_t *axes,
                              const int64_t *steps);

/* Joins parts of one dtype, whose shapes may differ on `axis` alone. */
PDV_API pdv_tensor *pdv_concat(pdv_scope *scope, pdv_tensor *const *parts, int count, int axis);

/* NumPy's `take`: `indices`, of any rank and integer dtype, stand in the place of `axis`. */
PDV_API pdv_tensor *pdv_gather(pdv_scope *scope, pdv_tensor *x, pdv_tensor *indices, int axis);

/* `x` plus `updates`, each added where pdv_gather would have read it, in index order. */
PDV_API pdv_tensor *pdv_scatter_add(pdv_scope *scope, pdv_tensor *x, pdv_tensor *indices,
                                    pdv_tensor *updates, int axis);

/* NumPy's `matmul`, with vectors and broadcast batches. Transposing the last two axes is free. */
PDV_API pdv_tensor *pdv_matmul(pdv_scope *scope, pdv_tensor *a, pdv_tensor *b);
PDV_API pdv_tensor *pdv_matmul_transposed(pdv_scope *scope, pdv_tensor *a, pdv_tensor *b,
                                          bool transpose_a, bool transpose_b);

/* exp(x) over its sum along `axis`, and the logarithm of that. Large values do not overflow. */
PDV_API pdv_tensor *pdv_softmax(pdv_scope *scope, pdv_tensor *x, int axis);
PDV_API pdv_tensor *pdv_log_softmax(pdv_scope *scope, pdv_tensor *x, int axis);

/* Normalizes the last axis; `scale` and `bias` have its length. */
PDV_API pdv_tensor *pdv_layer_norm(pdv_scope *scope, pdv_tensor *x, pdv_tensor *scale,
                                   pdv_tensor *bias, double epsilon);

/* One loss a row. Classes are on the last axis; `labels` has one integer a row. */
PDV_API pdv_tensor *pdv_cross_entropy(pdv_scope *scope, pdv_tensor *logits, pdv_tensor *labels);

/* Backward steps. `upstream` is the gradient of the forward op's result. */

/* `upstream` where x > 0, and 0 elsewhere. `x` may be relu's input or its result. */
PDV_API pdv_tensor *pdv_relu_grad(pdv_scope *scope, pdv_tensor *x, pdv_tensor *upstream);

/* `upstream` times gelu's derivative at `x`, gelu's input. */
PDV_API pdv_tensor *pdv_gelu_grad(pdv_scope *scope, pdv_tensor *x, pdv_tensor *upstream);

/* (softmax(logits) - one_hot(labels)) * upstream, which is one number, or one a row. */
PDV_API pdv_tensor *pdv_cross_entropy_grad(pdv_scope *scope, pdv_tensor *logits, pdv_tensor *labels,
                                           pdv_tensor *upstream);

/* Updates of variables, in place. `delta` and `gradient` have the variable's dtype and shape.
 * `learning_rate` is one float of any dtype. */
PDV_API void pdv_assign_add(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *delta);
PDV_API void pdv_apply_sgd(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *gradient,
                           pdv_tensor *learning_rate);

/* Adam with bias correction. The moments `m` and `v` are variables that start as zeros; `step` is
 * one integer that counts from 1. The usual constants are 0.9, 0.999 and 1e-8. */
PDV_API void pdv_apply_adam(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *m, pdv_tensor *v,
                            pdv_tensor *gradient, pdv_tensor *learning_rate, pdv_tensor *step,
                            double beta1, double beta2, double epsilon);

/* Fails unless every bool of `condition` is true. `message` may be NULL, and is cut at 95 bytes. */
PDV_API void pdv_assert(pdv_scope *scope, pdv_tensor *condition, const char *message);

PDV_END_DECLS

#endif
