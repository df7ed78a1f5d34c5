/* The gradient rules of the ops in reduce.c, rearrange.c and index.c. */
#include <pardev/tensor.h>

#include "ops/define.h"
#include "ops/gradients.h"

/* The result's shape, with the reduced axes kept as 1. */
static pdvi_shape kept_shape(const pdv_backward *backward, const pdvi_shape *x) {
  const pdv_attr *axes = pdv_backward_attr(backward, "axes");
  if (!axes) return (pdvi_shape){0};
  pdvi_shape kept = *x;
  for (int i = 0; i < axes->count; i++) kept.dims[pdvi_axis_in(x, axes->ints[i])] = 1;
  return kept;
}

static void spread(pdv_scope *scope, const pdv_backward *backward, bool is_mean) {
  pdvi_shape x = pdvi_shape_now(scope, backward->inputs[0]);
  pdvi_shape kept = kept_shape(backward, &x);
  pdv_tensor *each = pdv_reshape(scope, backward->upstreams[0], kept.rank, kept.dims);
  if (is_mean) {
    double count = 1;
    for (int axis = 0; axis < x.rank; axis++)
      if (!kept.rank || kept.dims[axis] == 1) count *= (double)x.dims[axis];
    /* float16 cannot hold a large count. */
    pdv_tensor *wide = pdvi_widen(scope, each);
    each = pdvi_cast_like(scope, pdv_div(scope, wide, pdvi_number_like(scope, wide, count)), each);
  }
  backward->gradients[0] = pdv_broadcast_to(scope, each, x.rank, x.dims);
}

void pdvi_sum_gradient(pdv_scope *scope, const pdv_backward *backward) {
  spread(scope, backward, false);
}

void pdvi_mean_gradient(pdv_scope *scope, const pdv_backward *backward) {
  spread(scope, backward, true);
}

/* A tie is shared evenly. */
void pdvi_extreme_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdv_tensor *x = backward->inputs[0];
  pdvi_shape shape = pdvi_shape_now(scope, x);
  pdvi_shape kept = kept_shape(backward, &shape);
  pdv_tensor *extreme = pdv_reshape(scope, backward->outputs[0], kept.rank, kept.dims);
  pdv_tensor *whole = pdvi_widen(scope, pdv_reshape_like(scope, backward->upstreams[0], extreme));
  pdv_tensor *hits = pdvi_cast_like(scope, pdv_equal(scope, x, extreme), whole);
  pdv_tensor *share = pdv_div(scope, whole, pdv_sum_to(scope, hits, extreme));
  backward->gradients[0] = pdvi_cast_like(scope, pdv_mul(scope, hits, share), x);
}

void pdvi_sum_to_gradient(pdv_scope *scope, const pdv_backward *backward) {
  if (backward->is_wanted[0])
    backward->gradients[0] = pdv_broadcast_like(scope, backward->upstreams[0], backward->inputs[0]);
}

void pdvi_reshape_gradient(pdv_scope *scope, const pdv_backward *backward) {
  if (backward->is_wanted[0])
    backward->gradients[0] = pdv_reshape_like(scope, backward->upstreams[0], backward->inputs[0]);
}

void pdvi_broadcast_gradient(pdv_scope *scope, const pdv_backward *backward) {
  if (backward->is_wanted[0])
    backward->gradients[0] = pdv_sum_to(scope, backward->upstreams[0], backward->inputs[0]);
}

void pdvi_transpose_gradient(pdv_scope *scope, const pdv_backward *backward) {
  const pdv_attr *perm = pdv_backward_attr(backward, "perm");
  pdvi_shape inverse = {.rank = perm ? perm->count : 0};
  for (int i = 0; perm && i < perm->count; i++)
    inverse.dims[pdvi_axis_in(&inverse, perm->ints[i])] = i;
  backward->gradients[0] =
      pdv_transpose(scope, backward->upstreams[0], inverse.rank, perm ? inverse.dims : NULL);
}

/* Axis by axis, the same slice of the positions says where the elements came from. */
void pdvi_slice_gradient(pdv_scope *scope, const pdv_backward *backward) {
  const pdv_attr *starts = pdv_backward_attr(backward, "starts");
  const pdv_attr *ends = pdv_backward_attr(backward, "ends");
  const pdv_attr *axes = pdv_backward_attr(backward, "axes");
  const pdv_attr *steps = pdv_backward_attr(backward, "steps");
  pdv_tensor *gradient = backward->upstreams[0];
  pdvi_shape x = pdvi_shape_now(scope, backward->inputs[0]);
  pdvi_shape shape = pdvi_shape_now(scope, gradient);
  for (int i = 0; i < starts->count; i++) {
    int axis = pdvi_axis_in(&x, axes ? axes->ints[i] : i);
    shape.dims[axis] = x.dims[axis];
    pdv_tensor *positions = pdv_arange(scope, PDV_INT64, 0, (double)x.dims[axis], 1);
    pdv_tensor *taken = pdv_slice(scope, positions, 1, &starts->ints[i], &ends->ints[i], NULL,
                                  steps ? &steps->ints[i] : NULL);
    pdv_tensor *zeros = pdv_full(scope, pdv_tensor_dtype(gradient), shape.rank, shape.dims, 0);
    gradient = pdv_scatter_add(scope, zeros, taken, gradient, axis);
  }
  backward->gradients[0] = gradient;
}

void pdvi_concat_gradient(pdv_scope *scope, const pdv_backward *backward) {
  int64_t axis = pdvi_backward_int(backward, "axis", 0);
  int64_t end = 0;
  for (int i = 0; i < backward->input_count; i++) {
    pdvi_shape part = pdvi_shape_now(scope, backward->inputs[i]);
    int64_t start = end;
    end += part.dims[pdvi_axis_in(&part, axis)];
    if (backward->is_wanted[i])
      backward->gradients[i] =
          pdv_slice(scope, backward->upstreams[0], 1, &start, &end, &axis, NULL);
  }
}

void pdvi_gather_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdv_tensor *inputs[] = {pdv_full_like(scope, backward->inputs[0], 0), backward->inputs[1],
                          backward->upstreams[0]};
  backward->gradients[0] =
      pdv_apply(scope, "scatter_add", inputs, 3, backward->attrs, backward->attr_count);
}

void pdvi_scatter_add_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdv_tensor *inputs[] = {backward->upstreams[0], backward->inputs[1]};
  backward->gradients[0] = backward->upstreams[0];
  if (backward->is_wanted[2])
    backward->gradients[2] =
        pdv_apply(scope, "gather", inputs, 2, backward->attrs, backward->attr_count);
}
