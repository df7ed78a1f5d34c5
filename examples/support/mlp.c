#include "mlp.h"

#include <math.h>

#include "dataset.h"

static const int64_t widths[MLP_LAYERS + 1] = {IMAGE_PIXELS, 256, 128, 100, CLASS_COUNT};

static int weight_of(int layer) { return 2 * layer; }
static int bias_of(int layer) { return 2 * layer + 1; }

mlp mlp_create(pdv_scope *s, uint64_t seed) {
  mlp model = {0};
  for (int layer = 0; layer < MLP_LAYERS; layer++) {
    /* He's initialization, which keeps the variance level from one ReLU layer to the next. */
    pdv_tensor *spread = pdv_scalar(s, PDV_FLOAT32, sqrt(2 / (double)widths[layer]));
    pdv_tensor *counter = pdv_scalar(s, PDV_INT64, layer);
    pdv_tensor *noise = pdv_random_normal(s, PDV_FLOAT32, 2, &widths[layer], seed, counter, false);
    trainable_add(s, &model, layer, "weight", pdv_mul(s, noise, spread));
    trainable_add(s, &model, layer, "bias", pdv_full(s, PDV_FLOAT32, 1, &widths[layer + 1], 0));
  }
  return model;
}

pdv_tensor *mlp_images(pdv_scope *s, pdv_tensor *pixels) {
  return pdv_div(s, pdv_cast(s, pixels, PDV_FLOAT32), pdv_scalar(s, PDV_FLOAT32, 255));
}

static pdv_tensor *logits_of(pdv_scope *s, const mlp *model, pdv_tensor *x) {
  for (int layer = 0; layer < MLP_LAYERS; layer++) {
    if (layer > 0) x = pdv_relu(s, x);
    x = pdv_matmul(s, x, model->parameters[weight_of(layer)]);
    x = pdv_add(s, x, model->parameters[bias_of(layer)]);
  }
  return x;
}

pdv_tensor *mlp_predict(pdv_scope *s, const mlp *model, pdv_tensor *images) {
  return pdv_argmax(s, logits_of(s, model, images), 1, false);
}

pdv_tensor *mlp_losses(pdv_scope *s, const mlp *model, pdv_tensor *images, pdv_tensor *labels) {
  return pdv_cross_entropy(s, logits_of(s, model, images), labels);
}
