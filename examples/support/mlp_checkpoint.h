/* Saving and resuming the training of mlp.h's network. */
#ifndef SUPPORT_MLP_CHECKPOINT_H
#define SUPPORT_MLP_CHECKPOINT_H

#include "mlp.h"

/* How far a run has come. The order of the data and the learning rates follow from these. */
typedef struct position {
  int64_t step;
  int64_t seed;
  int64_t batch;
  int64_t rows;   /* in the training set */
  int64_t epochs; /* 0 if the run did not choose */
} position;

/* Both exit on failure. `loss` is a variable, as the model's tensors are. */
void mlp_save(pdv_scope *s, const char *path, const mlp *model, pdv_tensor *loss, position at);
position mlp_restore(pdv_scope *s, const char *path, const mlp *model, pdv_tensor *loss);

#endif
