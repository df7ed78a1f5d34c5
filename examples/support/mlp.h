/* A perceptron of 784-256-128-100-10 units with ReLU. Nothing here knows about replicas:
 * it is the code that one would write for a single device. */
#ifndef SUPPORT_MLP_H
#define SUPPORT_MLP_H

#include "trainable.h"

/* Parameters come in the order weight 0, bias 0, weight 1, and so on. */
enum { MLP_LAYERS = 4, MLP_PARAMETERS = 2 * MLP_LAYERS };

typedef trainable mlp;

/* The initial weights depend on `seed` alone. */
mlp mlp_create(pdv_scope *s, uint64_t seed);

/* What the network takes as `images`: bytes, as floats from 0 to 1. */
pdv_tensor *mlp_images(pdv_scope *s, pdv_tensor *pixels);

/* The likeliest class of each image, as int64. */
pdv_tensor *mlp_predict(pdv_scope *s, const mlp *model, pdv_tensor *images);

/* One cross-entropy an image. */
pdv_tensor *mlp_losses(pdv_scope *s, const mlp *model, pdv_tensor *images, pdv_tensor *labels);

#endif
