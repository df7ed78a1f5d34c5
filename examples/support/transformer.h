/* A causal transformer that predicts the next byte. Nothing here knows about replicas: it is the
 * code that one would write for a single device. */
#ifndef SUPPORT_TRANSFORMER_H
#define SUPPORT_TRANSFORMER_H

#include "trainable.h"

enum { BYTE_VALUES = 256, MOST_LAYERS = 24 };

typedef struct transformer_size {
  int64_t context; /* how many bytes it sees */
  int64_t width;
  int64_t heads; /* divides the width */
  int64_t layers;
} transformer_size;

typedef struct norm {
  pdv_tensor *scale, *bias;
} norm;

typedef struct transformer_layer {
  norm attention_norm;
  pdv_tensor *query, *key, *value, *merge;
  norm perceptron_norm;
  pdv_tensor *expand, *contract;
} transformer_layer;

typedef struct transformer {
  transformer_size size;
  trainable weights; /* lists all of the tensors below */
  pdv_tensor *byte_embedding, *position_embedding;
  transformer_layer layers[MOST_LAYERS];
  norm final_norm;
  pdv_tensor *output;
} transformer;

/* The initial weights depend on `size` and `seed` alone. The context needs causal_mask.h's op. */
void transformer_create(pdv_scope *s, transformer_size size, uint64_t seed, transformer *out_model);

/* `windows` is uint8 [rows, context + 1]. The result is [rows, context]: the cross-entropy of each
 * byte but a row's first, given those before it. */
pdv_tensor *transformer_losses(pdv_scope *s, const transformer *model, pdv_tensor *windows);

/* Draws a byte to follow `window`, which is uint8 [1, context], as an int64. The draw is a function
 * of `seed` and `counter`; the weights have used the counters below MOST_PARAMETERS. */
pdv_tensor *transformer_draw(pdv_scope *s, const transformer *model, pdv_tensor *window,
                             uint64_t seed, pdv_tensor *counter);

#endif
