/* A perceptron of 784-256-128-100-10 units with ReLU, and Adam. Nothing here knows
 * about replicas: it is the code that one would write for a single device. */
#ifndef SUPPORT_MLP_H
#define SUPPORT_MLP_H

#include <pardev/pardev.h>

/* Parameters come in the order weight 0, bias 0, weight 1, and so on. */
enum { MLP_LAYERS = 4, MLP_PARAMETERS = 2 * MLP_LAYERS };

/* Variables, all of the scope that made them. */
typedef struct mlp {
  pdv_tensor *parameters[MLP_PARAMETERS];
  pdv_tensor *first_moments[MLP_PARAMETERS];
  pdv_tensor *second_moments[MLP_PARAMETERS];
} mlp;

/* The initial weights depend on `seed` alone. */
mlp mlp_create(pdv_scope *s, uint64_t seed);

/* What the network takes as `images`: bytes, as floats from 0 to 1. */
pdv_tensor *mlp_images(pdv_scope *s, pdv_tensor *pixels);

/* The likeliest class of each image, as int64. */
pdv_tensor *mlp_predict(pdv_scope *s, const mlp *model, pdv_tensor *images);

/* One cross-entropy an image. */
pdv_tensor *mlp_losses(pdv_scope *s, const mlp *model, pdv_tensor *images, pdv_tensor *labels);

/* One step of Adam; `step` counts from 1. */
void mlp_update(pdv_scope *s, const mlp *model, pdv_tensor *const gradients[MLP_PARAMETERS],
                pdv_tensor *learning_rate, pdv_tensor *step);

#endif
