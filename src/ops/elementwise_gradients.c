/* The gradient rules of the ops in elementwise.c. */
#include <math.h>

#include <pardev/tensor.h>

#include "ops/define.h"
#include "ops/gradients.h"

/* An op with one result, and the gradient of that. */
typedef struct step {
  pdv_tensor *x, *y, *result, *upstream;
} step;

static step step_of(const pdv_backward *backward) {
  pdv_tensor *y = backward->input_count > 1 ? backward->inputs[1] : NULL;
  return (step){backward->inputs[0], y, backward->outputs[0], backward->upstreams[0]};
}

/* `gradient` has the result's shape, to which the input was broadcast. */
static void give(pdv_scope *scope, const pdv_backward *backward, int input, pdv_tensor *gradient) {
  backward->gradients[input] = pdv_sum_to(scope, gradient, backward->inputs[input]);
}

static pdv_tensor *one_minus(pdv_scope *scope, pdv_tensor *x) {
  return pdv_sub(scope, pdvi_number_like(scope, x, 1), x);
}

void pdvi_identity_gradient(pdv_scope *scope, const pdv_backward *backward) {
  (void)scope;
  backward->gradients[0] = backward->upstreams[0];
}

void pdvi_cast_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  if (backward->is_wanted[0])
    backward->gradients[0] = pdv_cast(scope, at.upstream, pdv_tensor_dtype(at.x));
}

void pdvi_where_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdv_tensor *condition = backward->inputs[0];
  pdv_tensor *upstream = backward->upstreams[0];
  pdv_tensor *zero = pdvi_number_like(scope, upstream, 0);
  if (backward->is_wanted[1]) give(scope, backward, 1, pdv_where(scope, condition, upstream, zero));
  if (backward->is_wanted[2]) give(scope, backward, 2, pdv_where(scope, condition, zero, upstream));
}

void pdvi_neg_gradient(pdv_scope *scope, const pdv_backward *backward) {
  backward->gradients[0] = pdv_neg(scope, backward->upstreams[0]);
}

void pdvi_abs_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  pdv_tensor *rising = pdv_relu_grad(scope, at.x, at.upstream);
  pdv_tensor *falling = pdv_relu_grad(scope, pdv_neg(scope, at.x), at.upstream);
  backward->gradients[0] = pdv_sub(scope, rising, falling);
}

void pdvi_exp_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  backward->gradients[0] = pdv_mul(scope, at.upstream, at.result);
}

void pdvi_log_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  backward->gradients[0] = pdv_div(scope, at.upstream, at.x);
}

void pdvi_sqrt_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  backward->gradients[0] = pdv_div(scope, at.upstream, pdv_add(scope, at.result, at.result));
}

void pdvi_tanh_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  pdv_tensor *slope = one_minus(scope, pdv_mul(scope, at.result, at.result));
  backward->gradients[0] = pdv_mul(scope, at.upstream, slope);
}

void pdvi_sigmoid_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  pdv_tensor *slope = pdv_mul(scope, at.result, one_minus(scope, at.result));
  backward->gradients[0] = pdv_mul(scope, at.upstream, slope);
}

/* By the result, so that the op before it can be fused with it. */
void pdvi_relu_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  backward->gradients[0] = pdv_relu_grad(scope, at.result, at.upstream);
}

void pdvi_gelu_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  backward->gradients[0] = pdv_gelu_grad(scope, at.x, at.upstream);
}

void pdvi_add_gradient(pdv_scope *scope, const pdv_backward *backward) {
  for (int i = 0; i < 2; i++)
    if (backward->is_wanted[i]) give(scope, backward, i, backward->upstreams[0]);
}

void pdvi_sub_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdvi_add_gradient(scope, backward);
  if (backward->is_wanted[1]) backward->gradients[1] = pdv_neg(scope, backward->gradients[1]);
}

void pdvi_mul_gradient(pdv_scope *scope, const pdv_backward *backward) {
  for (int i = 0; i < 2; i++)
    if (backward->is_wanted[i])
      give(scope, backward, i, pdv_mul(scope, backward->upstreams[0], backward->inputs[1 - i]));
}

void pdvi_div_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  pdv_tensor *ratio = pdv_div(scope, at.upstream, at.y);
  if (backward->is_wanted[0]) give(scope, backward, 0, ratio);
  if (backward->is_wanted[1])
    give(scope, backward, 1, pdv_neg(scope, pdv_mul(scope, ratio, at.result)));
}

static pdv_tensor *one_for_zero(pdv_scope *scope, pdv_tensor *x) {
  pdv_tensor *is_zero = pdv_equal(scope, x, pdvi_number_like(scope, x, 0));
  return pdv_where(scope, is_zero, pdvi_number_like(scope, x, 1), x);
}

/* x to the power 0 is flat in x, and 0 to the power y in y, where the plain formulas give NaN. */
void pdvi_pow_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  if (backward->is_wanted[0]) {
    pdv_tensor *exponent = pdv_neg(scope, one_minus(scope, one_for_zero(scope, at.y)));
    pdv_tensor *slope = pdv_mul(scope, at.y, pdv_pow(scope, at.x, exponent));
    give(scope, backward, 0, pdv_mul(scope, at.upstream, slope));
  }
  if (backward->is_wanted[1]) {
    pdv_tensor *slope = pdv_mul(scope, at.result, pdv_log(scope, one_for_zero(scope, at.x)));
    give(scope, backward, 1, pdv_mul(scope, at.upstream, slope));
  }
}

typedef pdv_tensor *comparison_fn(pdv_scope *scope, pdv_tensor *x, pdv_tensor *y);

/* A tie is shared evenly. */
static void give_to_winner(pdv_scope *scope, const pdv_backward *backward, comparison_fn *loses) {
  step at = step_of(backward);
  pdv_tensor *zero = pdvi_number_like(scope, at.x, 0);
  pdv_tensor *half = pdv_mul(scope, at.upstream, pdvi_number_like(scope, at.x, 0.5));
  pdv_tensor *share = pdv_where(scope, pdv_equal(scope, at.x, at.y), half, at.upstream);
  for (int i = 0; i < 2; i++) {
    if (!backward->is_wanted[i]) continue;
    pdv_tensor *has_lost = loses(scope, backward->inputs[i], backward->inputs[1 - i]);
    give(scope, backward, i, pdv_where(scope, has_lost, zero, share));
  }
}

void pdvi_maximum_gradient(pdv_scope *scope, const pdv_backward *backward) {
  give_to_winner(scope, backward, pdv_less);
}

void pdvi_minimum_gradient(pdv_scope *scope, const pdv_backward *backward) {
  give_to_winner(scope, backward, pdv_greater);
}

void pdvi_relu_grad_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  if (backward->is_wanted[1]) give(scope, backward, 1, pdv_relu_grad(scope, at.x, at.upstream));
}

/* gelu's second derivative is (2 - x^2) times the normal density. */
void pdvi_gelu_grad_gradient(pdv_scope *scope, const pdv_backward *backward) {
  step at = step_of(backward);
  if (backward->is_wanted[1]) give(scope, backward, 1, pdv_gelu_grad(scope, at.x, at.upstream));
  if (!backward->is_wanted[0]) return;
  pdv_tensor *square = pdv_mul(scope, at.x, at.x);
  pdv_tensor *bell = pdv_exp(scope, pdv_mul(scope, square, pdvi_number_like(scope, at.x, -0.5)));
  pdv_tensor *density = pdv_div(scope, bell, pdvi_number_like(scope, at.x, sqrt(2 * M_PI)));
  pdv_tensor *factor = pdv_sub(scope, pdvi_number_like(scope, at.x, 2), square);
  pdv_tensor *slope = pdv_mul(scope, at.y, pdv_mul(scope, factor, density));
  give(scope, backward, 0, pdv_mul(scope, at.upstream, slope));
}
