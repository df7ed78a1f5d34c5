/* The checkpoint of a training run: the model, Adam's moments, the last loss, and some numbers.
 * Everything here exits on failure. */
#ifndef SUPPORT_SAVING_H
#define SUPPORT_SAVING_H

#include "trainable.h"

enum { MOST_SAVED_NUMBERS = 16 };

/* A list of these ends with one that has no key. */
typedef struct saved_number {
  const char *key;
  int64_t *value;
  int64_t min, max;
  const char *fixed; /* its name in a message; NULL if a run that resumes may change it */
} saved_number;

/* `loss` is a variable, as the model's tensors are. The first number is the step. */
void save_training(pdv_scope *s, const char *path, const trainable *model, pdv_tensor *loss,
                   const saved_number *numbers);

/* The replicas may be other ones, and more or fewer, than those that saved it. */
void restore_variables(pdv_scope *s, const char *path, const trainable *model, pdv_tensor *loss);

/* A number that is NOT_GIVEN takes the saved value, and one that is fixed must not differ from it.
 */
void restore_numbers(const char *path, const saved_number *numbers);

#endif
