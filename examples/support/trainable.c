#include "trainable.h"

#include <stdio.h>

pdv_tensor *trainable_add(pdv_scope *s, trainable *model, int layer, const char *name,
                          pdv_tensor *initial) {
  if (model->count == MOST_PARAMETERS)
    return pdv_scope_fail(s, pdv_error_new(PDV_OUT_OF_RANGE, "the model has too many parameters"));
  int i = model->count++;
  if (layer == NO_LAYER)
    snprintf(model->names[i], PARAMETER_NAME_BYTES, "%s", name);
  else
    snprintf(model->names[i], PARAMETER_NAME_BYTES, "layer%d.%s", layer, name);
  model->parameters[i] = pdv_variable(s, initial);
  model->first_moments[i] = pdv_variable(s, pdv_full_like(s, initial, 0));
  model->second_moments[i] = pdv_variable(s, pdv_full_like(s, initial, 0));
  return model->parameters[i];
}

void trainable_update(pdv_scope *s, const trainable *model, pdv_tensor *const *gradients,
                      pdv_tensor *learning_rate, pdv_tensor *step) {
  for (int i = 0; i < model->count; i++) {
    pdv_apply_adam(s, model->parameters[i], model->first_moments[i], model->second_moments[i],
                   gradients[i], learning_rate, step, 0.9, 0.999, 1e-8);
  }
}
