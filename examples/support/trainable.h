/* A model's named parameters, with what Adam keeps for each. */
#ifndef SUPPORT_TRAINABLE_H
#define SUPPORT_TRAINABLE_H

#include <pardev/pardev.h>

enum { MOST_PARAMETERS = 256, PARAMETER_NAME_BYTES = 48 };

/* Variables, all of the scope that added them. It starts as zeros. */
typedef struct trainable {
  int count;
  char names[MOST_PARAMETERS][PARAMETER_NAME_BYTES];
  pdv_tensor *parameters[MOST_PARAMETERS];
  pdv_tensor *first_moments[MOST_PARAMETERS];
  pdv_tensor *second_moments[MOST_PARAMETERS];
} trainable;

/* Returns the new parameter, whose name is "layerLAYER.NAME", or for NO_LAYER just `name`. */
enum { NO_LAYER = -1 };
pdv_tensor *trainable_add(pdv_scope *s, trainable *model, int layer, const char *name,
                          pdv_tensor *initial);

/* One step of Adam, with a gradient for each parameter; `step` counts from 1. */
void trainable_update(pdv_scope *s, const trainable *model, pdv_tensor *const *gradients,
                      pdv_tensor *learning_rate, pdv_tensor *step);

#endif
