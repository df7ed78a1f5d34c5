/* Gradients, in reverse mode. They work alike in any scope: plain, parallel, a replica's, or one
 * that records a function. With several replicas, what is differentiated is the sum of theirs, and
 * each gets the gradient for its own part of a tensor. One that goes through pdv_replicate or
 * pdv_shard is one tensor for all, and gets the total. docs/gradients.md has the rules. */
#ifndef PARDEV_GRADIENT_H
#define PARDEV_GRADIENT_H

#include <pardev/kernel.h>

PDV_BEGIN_DECLS

/* From now on the scope, and those nested in it later, note the ops that depend on these float
 * tensors or variables. */
PDV_API void pdv_watch(pdv_scope *scope, pdv_tensor *const *xs, int count);

/* The gradient of the sum of `y`'s elements for each of `xs`, which are watched or computed from
 * what is; zeros where `y` does not depend on one. It fills `out_gradients` with handles of the
 * scope, and ends the watch. An op on the way that has no gradient is UNIMPLEMENTED, and named. */
PDV_API void pdv_gradients(pdv_scope *scope, pdv_tensor *y, pdv_tensor *const *xs, int count,
                           pdv_tensor **out_gradients);

/* What data-parallel training needs: the same for the mean of `losses`, which has an element for
 * each example, over the examples of all the group's replicas. So a replica counts by the size of
 * its shard, which may be empty. All get the same gradients, and that mean as the result. */
PDV_API pdv_tensor *pdv_mean_gradients(pdv_scope *scope, pdv_tensor *losses, pdv_tensor *const *xs,
                                       int count, pdv_tensor **out_gradients);

/* What an op's gradient rule is given, for the call alone. The rule sets `gradients[i]`, which
 * starts as NULL for "none", to a handle with input i's dtype and shape. Unless the op has
 * PDV_OP_GRADIENT_READS_SHAPES, tensors may be symbols or ragged, and it may only run ops on them.
 */
struct pdv_backward {
  size_t size;
  const char *op;
  const pdv_attr *attrs;
  int attr_count;
  int input_count;
  int output_count;
  pdv_tensor *const *inputs; /* a variable's value as the op saw it */
  pdv_tensor *const *outputs;
  pdv_tensor *const *upstreams; /* each output's gradient; NULL for one that is no float */
  const bool *is_wanted;        /* by input; the others' gradients are ignored */
  pdv_tensor **gradients;
};

/* NULL if the op was not given it. */
PDV_API const pdv_attr *pdv_backward_attr(const pdv_backward *backward, const char *name);

PDV_END_DECLS

#endif
