#include "mlp.h"

#include <math.h>

#include "dataset.h"

static const int64_t widths[MLP_LAYERS + 1] = {IMAGE_PIXELS, 256, 128, 100, CLASS_COUNT};

static int weight_of(int layer) { return 2 * layer; }
static int bias_of(int layer) { return 2 * layer + 1; }

static void add_parameter(pdv_scope *s, mlp *model, int parameter, pdv_tensor *initial) {
  model->parameters[parameter] = pdv_variable(s, initial);
  model->first_moments[parameter] = pdv_variable(s, pdv_full_like(s, initial, 0));
  model->second_moments[parameter] = pdv_variable(s, pdv_full_like(s, initial, 0));
}

mlp mlp_create(pdv_scope *s, uint64_t seed) {
  mlp model;
  for (int layer = 0; layer < MLP_LAYERS; layer++) {
    /* He's initialization, which keeps the variance level from one ReLU layer to the next. */
    pdv_tensor *spread = pdv_scalar(s, PDV_FLOAT32, sqrt(2 / (double)widths[layer]));
    pdv_tensor *counter = pdv_scalar(s, PDV_INT64, layer);
    pdv_tensor *noise = pdv_random_normal(s, PDV_FLOAT32, 2, &widths[layer], seed, counter, false);
    add_parameter(s, &model, weight_of(layer), pdv_mul(s, noise, spread));
    add_parameter(s, &model, bias_of(layer), pdv_full(s, PDV_FLOAT32, 1, &widths[layer + 1], 0));
  }
  return model;
}

pdv_tensor *mlp_images(pdv_scope *s, pdv_tensor *pixels) {
  return pdv_div(s, pdv_cast(s, pixels, PDV_FLOAT32), pdv_scalar(s, PDV_FLOAT32, 255));
}

/* Returns the logits, and keeps each layer's input for the backward pass. */
static pdv_tensor *forward(pdv_scope *s, const mlp *model, pdv_tensor *x,
                           pdv_tensor *out_inputs[MLP_LAYERS]) {
  for (int layer = 0; layer < MLP_LAYERS; layer++) {
    out_inputs[layer] = layer == 0 ? x : pdv_relu(s, x);
    x = pdv_matmul(s, out_inputs[layer], model->parameters[weight_of(layer)]);
    x = pdv_add(s, x, model->parameters[bias_of(layer)]);
  }
  return x;
}

pdv_tensor *mlp_predict(pdv_scope *s, const mlp *model, pdv_tensor *images) {
  pdv_tensor *inputs[MLP_LAYERS];
  return pdv_argmax(s, forward(s, model, images, inputs), 1, false);
}

void mlp_gradients(pdv_scope *s, const mlp *model, pdv_tensor *images, pdv_tensor *labels,
                   pdv_tensor *scale, pdv_tensor *out_results[MLP_RESULTS]) {
  pdv_tensor *inputs[MLP_LAYERS];
  pdv_tensor *logits = forward(s, model, images, inputs);

  /* `delta` is the loss's gradient with respect to the layer's output. */
  pdv_tensor *delta = pdv_cross_entropy_grad(s, logits, labels, scale);
  for (int layer = MLP_LAYERS - 1; layer >= 0; layer--) {
    pdv_tensor *weight = model->parameters[weight_of(layer)];
    out_results[weight_of(layer)] = pdv_matmul_transposed(s, inputs[layer], delta, true, false);
    out_results[bias_of(layer)] = pdv_sum(s, delta, 1, (const int64_t[]){0}, false);
    if (layer > 0) {
      delta = pdv_relu_grad(s, inputs[layer], pdv_matmul_transposed(s, delta, weight, false, true));
    }
  }
  out_results[MLP_LOSS] = pdv_mul(s, pdv_sum_all(s, pdv_cross_entropy(s, logits, labels)), scale);
}

void mlp_update(pdv_scope *s, const mlp *model, int parameter, pdv_tensor *gradient,
                pdv_tensor *learning_rate, pdv_tensor *step) {
  pdv_apply_adam(s, model->parameters[parameter], model->first_moments[parameter],
                 model->second_moments[parameter], gradient, learning_rate, step, 0.9, 0.999, 1e-8);
}
