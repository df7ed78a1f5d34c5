#include "transformer.h"

#include <math.h>

#include "causal_mask.h"

enum { EXPANSION = 4 };

#define INITIAL_SPREAD 0.02
#define NORM_EPSILON 1e-5
#define TEMPERATURE 0.7

typedef struct builder {
  pdv_scope *s;
  trainable *weights;
  uint64_t seed;
  int layer;
} builder;

static pdv_tensor *new_matrix(const builder *b, const char *name, int64_t rows, int64_t columns) {
  pdv_tensor *counter = pdv_scalar(b->s, PDV_INT64, b->weights->count);
  pdv_tensor *noise =
      pdv_random_normal(b->s, PDV_FLOAT32, 2, (int64_t[]){rows, columns}, b->seed, counter, false);
  pdv_tensor *initial = pdv_mul(b->s, noise, pdv_scalar(b->s, PDV_FLOAT32, INITIAL_SPREAD));
  return trainable_add(b->s, b->weights, b->layer, name, initial);
}

static pdv_tensor *new_vector(const builder *b, const char *name, int64_t length, double value) {
  pdv_tensor *initial = pdv_full(b->s, PDV_FLOAT32, 1, &length, value);
  return trainable_add(b->s, b->weights, b->layer, name, initial);
}

static void create_layer(const builder *b, int64_t width, transformer_layer *layer) {
  layer->attention_norm.scale = new_vector(b, "attention_norm.scale", width, 1);
  layer->attention_norm.bias = new_vector(b, "attention_norm.bias", width, 0);
  layer->query = new_matrix(b, "query", width, width);
  layer->key = new_matrix(b, "key", width, width);
  layer->value = new_matrix(b, "value", width, width);
  layer->merge = new_matrix(b, "merge", width, width);
  layer->perceptron_norm.scale = new_vector(b, "perceptron_norm.scale", width, 1);
  layer->perceptron_norm.bias = new_vector(b, "perceptron_norm.bias", width, 0);
  layer->expand = new_matrix(b, "expand", width, EXPANSION * width);
  layer->contract = new_matrix(b, "contract", EXPANSION * width, width);
}

void transformer_create(pdv_scope *s, transformer_size size, uint64_t seed,
                        transformer *out_model) {
  *out_model = (transformer){.size = size};
  builder b = {s, &out_model->weights, seed, NO_LAYER};
  out_model->byte_embedding = new_matrix(&b, "byte_embedding", BYTE_VALUES, size.width);
  out_model->position_embedding = new_matrix(&b, "position_embedding", size.context, size.width);
  for (int i = 0; i < size.layers; i++)
    create_layer(&(builder){s, b.weights, seed, i}, size.width, &out_model->layers[i]);
  out_model->final_norm.scale = new_vector(&b, "final_norm.scale", size.width, 1);
  out_model->final_norm.bias = new_vector(&b, "final_norm.bias", size.width, 0);
  out_model->output = new_matrix(&b, "output", size.width, BYTE_VALUES);
}

static pdv_tensor *normalize(pdv_scope *s, pdv_tensor *x, norm by) {
  return pdv_layer_norm(s, x, by.scale, by.bias, NORM_EPSILON);
}

static pdv_tensor *swap_heads_and_positions(pdv_scope *s, pdv_tensor *x) {
  return pdv_transpose(s, x, 4, (int64_t[]){0, 2, 1, 3});
}

/* [rows, context, width] to [rows, heads, context, width / heads]. The number of rows is left open,
 * since replicas may differ in it. */
static pdv_tensor *split_heads(pdv_scope *s, pdv_tensor *x, transformer_size size) {
  const int64_t dims[] = {-1, size.context, size.heads, size.width / size.heads};
  return swap_heads_and_positions(s, pdv_reshape(s, x, 4, dims));
}

static pdv_tensor *attention(pdv_scope *s, const transformer_layer *layer, transformer_size size,
                             pdv_tensor *x) {
  x = normalize(s, x, layer->attention_norm);
  pdv_tensor *queries = split_heads(s, pdv_matmul(s, x, layer->query), size);
  pdv_tensor *keys = split_heads(s, pdv_matmul(s, x, layer->key), size);
  pdv_tensor *values = split_heads(s, pdv_matmul(s, x, layer->value), size);
  pdv_tensor *scores = pdv_matmul_transposed(s, queries, keys, false, true);
  double scale = sqrt((double)size.heads / (double)size.width);
  pdv_tensor *shares = pdv_softmax(s, causal_mask(s, scores, scale, -INFINITY), -1);
  pdv_tensor *heads = swap_heads_and_positions(s, pdv_matmul(s, shares, values));
  return pdv_matmul(s, pdv_reshape_like(s, heads, x), layer->merge);
}

static pdv_tensor *perceptron(pdv_scope *s, const transformer_layer *layer, pdv_tensor *x) {
  x = normalize(s, x, layer->perceptron_norm);
  return pdv_matmul(s, pdv_gelu(s, pdv_matmul(s, x, layer->expand)), layer->contract);
}

/* [rows, context] to [rows, context, BYTE_VALUES]. */
static pdv_tensor *logits_of(pdv_scope *s, const transformer *model, pdv_tensor *bytes) {
  pdv_tensor *x = pdv_gather(s, model->byte_embedding, bytes, 0);
  x = pdv_add(s, x, model->position_embedding);
  for (int i = 0; i < model->size.layers; i++) {
    x = pdv_add(s, x, attention(s, &model->layers[i], model->size, x));
    x = pdv_add(s, x, perceptron(s, &model->layers[i], x));
  }
  return pdv_matmul(s, normalize(s, x, model->final_norm), model->output);
}

static pdv_tensor *slice(pdv_scope *s, pdv_tensor *x, int64_t axis, int64_t start, int64_t end) {
  return pdv_slice(s, x, 1, &start, &end, &axis, NULL);
}

pdv_tensor *transformer_losses(pdv_scope *s, const transformer *model, pdv_tensor *windows) {
  pdv_tensor *logits = logits_of(s, model, slice(s, windows, 1, 0, -1));
  return pdv_cross_entropy(s, logits, slice(s, windows, 1, 1, INT64_MAX));
}

pdv_tensor *transformer_draw(pdv_scope *s, const transformer *model, pdv_tensor *window,
                             uint64_t seed, pdv_tensor *counter) {
  pdv_tensor *logits = slice(s, logits_of(s, model, window), 1, -1, INT64_MAX);

  /* With Gumbel noise added, the greatest logit is a draw from their softmax. */
  pdv_tensor *uniform =
      pdv_random_uniform(s, PDV_FLOAT32, 1, (int64_t[]){BYTE_VALUES}, seed, counter, false);
  pdv_tensor *noise = pdv_log(s, pdv_neg(s, pdv_log(s, uniform)));
  noise = pdv_mul(s, noise, pdv_scalar(s, PDV_FLOAT32, -TEMPERATURE));
  return pdv_argmax(s, pdv_add(s, logits, noise), -1, false);
}
