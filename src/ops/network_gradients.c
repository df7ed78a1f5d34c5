/* The gradient rules of the ops in matmul.c and rows.c. */
#include <string.h>

#include "ops/define.h"
#include "ops/gradients.h"
#include "ops/rows.h"

/* One of a product's three tensors, seen as a batch of matrices. */
typedef struct matrices {
  pdv_tensor *tensor;
  pdvi_shape shape;
  bool transposed;
  bool is_reshaped;
} matrices;

static void insert_axis(matrices *m, int axis) {
  if (axis < 0 || m->shape.rank == PDV_MAX_RANK) return;
  int64_t *dims = m->shape.dims;
  memmove(&dims[axis + 1], &dims[axis], (size_t)(m->shape.rank++ - axis) * sizeof *dims);
  dims[axis] = 1;
  m->transposed = false;
  m->is_reshaped = true;
}

static void stack_rows(matrices *m) {
  int last = m->shape.rank - 1;
  int64_t rows = 1;
  for (int axis = 0; axis < last; axis++)
    if (__builtin_mul_overflow(rows, m->shape.dims[axis], &rows)) rows = -1;
  if (last < 2) return;
  m->shape = (pdvi_shape){2, {rows, m->shape.dims[last]}};
  m->is_reshaped = true;
}

static matrices matrices_of(pdv_scope *scope, pdv_tensor *tensor, bool transposed) {
  return (matrices){tensor, pdvi_shape_now(scope, tensor), transposed, false};
}

static void settle(pdv_scope *scope, matrices *m) {
  if (m->is_reshaped) m->tensor = pdv_reshape(scope, m->tensor, m->shape.rank, m->shape.dims);
}

/* Undoes the broadcasting of an operand's batch, and then its reshaping. */
static pdv_tensor *fit(pdv_scope *scope, pdv_tensor *gradient, const matrices *m, pdv_tensor *x) {
  pdvi_shape shape = pdvi_shape_now(scope, gradient);
  if (shape.rank != m->shape.rank ||
      memcmp(shape.dims, m->shape.dims, (size_t)shape.rank * sizeof *shape.dims) != 0)
    gradient = pdv_sum_to(scope, gradient, m->tensor);
  return m->is_reshaped ? pdv_reshape_like(scope, gradient, x) : gradient;
}

void pdvi_matmul_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdv_tensor *const *inputs = backward->inputs;
  matrices a = matrices_of(scope, inputs[0], pdvi_backward_int(backward, "transpose_a", false));
  matrices b = matrices_of(scope, inputs[1], pdvi_backward_int(backward, "transpose_b", false));
  matrices up = matrices_of(scope, backward->upstreams[0], false);
  if (b.shape.rank == 1) {
    insert_axis(&b, 1);
    insert_axis(&up, up.shape.rank);
  }
  if (a.shape.rank == 1) {
    insert_axis(&a, 0);
    insert_axis(&up, up.shape.rank - 1);
  }
  /* A batch that shares one b is one taller matrix, so b's gradient is not made for each. */
  if (b.shape.rank == 2 && !a.transposed) {
    stack_rows(&a);
    stack_rows(&up);
  }
  settle(scope, &a);
  settle(scope, &b);
  settle(scope, &up);
  if (backward->is_wanted[0]) {
    pdv_tensor *gradient =
        a.transposed ? pdv_matmul_transposed(scope, b.tensor, up.tensor, b.transposed, true)
                     : pdv_matmul_transposed(scope, up.tensor, b.tensor, false, !b.transposed);
    backward->gradients[0] = fit(scope, gradient, &a, inputs[0]);
  }
  if (backward->is_wanted[1]) {
    pdv_tensor *gradient =
        b.transposed ? pdv_matmul_transposed(scope, up.tensor, a.tensor, true, a.transposed)
                     : pdv_matmul_transposed(scope, a.tensor, up.tensor, !a.transposed, false);
    backward->gradients[1] = fit(scope, gradient, &b, inputs[1]);
  }
}

static const int64_t last_axis = -1;

static pdv_tensor *through_softmax(pdv_scope *scope, pdv_tensor *softmax, pdv_tensor *upstream,
                                   int64_t axis) {
  pdv_tensor *expected = pdv_sum(scope, pdv_mul(scope, upstream, softmax), 1, &axis, true);
  return pdv_mul(scope, softmax, pdv_sub(scope, upstream, expected));
}

void pdvi_softmax_gradient(pdv_scope *scope, const pdv_backward *backward) {
  backward->gradients[0] = through_softmax(scope, backward->outputs[0], backward->upstreams[0],
                                           pdvi_backward_int(backward, "axis", last_axis));
}

void pdvi_log_softmax_gradient(pdv_scope *scope, const pdv_backward *backward) {
  int64_t axis = pdvi_backward_int(backward, "axis", last_axis);
  pdv_tensor *upstream = backward->upstreams[0];
  pdv_tensor *total = pdv_sum(scope, upstream, 1, &axis, true);
  pdv_tensor *softmax = pdv_exp(scope, backward->outputs[0]);
  backward->gradients[0] = pdv_sub(scope, upstream, pdv_mul(scope, softmax, total));
}

static pdv_tensor *row_mean(pdv_scope *scope, pdv_tensor *x) {
  return pdv_mean(scope, x, 1, &last_axis, true);
}

/* In float32 at least, since squares overflow float16. */
void pdvi_layer_norm_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdv_tensor *const *inputs = backward->inputs;
  pdv_tensor *x = pdvi_widen(scope, inputs[0]);
  pdv_tensor *upstream = pdvi_widen(scope, backward->upstreams[0]);
  pdv_tensor *centred = pdv_sub(scope, x, row_mean(scope, x));
  pdv_tensor *variance = row_mean(scope, pdv_mul(scope, centred, centred));
  double epsilon = pdvi_backward_float(backward, "epsilon", PDVI_LAYER_NORM_EPSILON);
  pdv_tensor *spread =
      pdv_sqrt(scope, pdv_add(scope, variance, pdvi_number_like(scope, x, epsilon)));
  pdv_tensor *normal = pdv_div(scope, centred, spread);
  if (backward->is_wanted[0]) {
    pdv_tensor *scaled = pdv_mul(scope, upstream, pdvi_widen(scope, inputs[1]));
    pdv_tensor *along = pdv_mul(scope, normal, row_mean(scope, pdv_mul(scope, scaled, normal)));
    pdv_tensor *rest = pdv_sub(scope, pdv_sub(scope, scaled, row_mean(scope, scaled)), along);
    backward->gradients[0] = pdvi_cast_like(scope, pdv_div(scope, rest, spread), inputs[0]);
  }
  if (backward->is_wanted[1]) {
    pdv_tensor *sum = pdv_sum_to(scope, pdv_mul(scope, upstream, normal), inputs[1]);
    backward->gradients[1] = pdvi_cast_like(scope, sum, inputs[1]);
  }
  if (backward->is_wanted[2])
    backward->gradients[2] = pdv_sum_to(scope, backward->upstreams[0], inputs[2]);
}

void pdvi_cross_entropy_gradient(pdv_scope *scope, const pdv_backward *backward) {
  backward->gradients[0] = pdv_cross_entropy_grad(scope, backward->inputs[0], backward->inputs[1],
                                                  backward->upstreams[0]);
}

void pdvi_cross_entropy_grad_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdv_tensor *logits = backward->inputs[0];
  pdv_tensor *upstream = backward->upstreams[0];
  /* The op's factors, one a row or one for all, in a shape that broadcasts to the logits'. */
  pdvi_shape shape = pdvi_shape_now(scope, backward->inputs[2]);
  bool is_one = true;
  for (int axis = 0; axis < shape.rank; axis++) is_one &= shape.dims[axis] == 1;
  matrices factors = {backward->inputs[2], is_one ? (pdvi_shape){0} : shape, false, true};
  insert_axis(&factors, factors.shape.rank);
  settle(scope, &factors);
  if (backward->is_wanted[0]) {
    pdv_tensor *scaled = pdv_mul(scope, upstream, factors.tensor);
    backward->gradients[0] =
        through_softmax(scope, pdv_softmax(scope, logits, -1), scaled, last_axis);
  }
  if (backward->is_wanted[2]) {
    pdv_tensor *one = pdvi_number_like(scope, logits, 1);
    pdv_tensor *errors = pdv_cross_entropy_grad(scope, logits, backward->inputs[1], one);
    backward->gradients[2] =
        fit(scope, pdv_mul(scope, upstream, errors), &factors, backward->inputs[2]);
  }
}
