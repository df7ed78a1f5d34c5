#include "saving.h"

#include <inttypes.h>

#include "check.h"
#include "flags.h"
#include "interrupt.h"
#include "job.h"

enum { KINDS = 3, MOST_VARIABLES = KINDS * MOST_PARAMETERS + 1 };

typedef struct named_variables {
  char texts[MOST_VARIABLES][sizeof "adam.m." + PARAMETER_NAME_BYTES];
  const char *names[MOST_VARIABLES];
  pdv_tensor *variables[MOST_VARIABLES];
} named_variables;

/* The result points into `list`. */
static pdv_checkpoint describe(const trainable *model, pdv_tensor *loss, named_variables *list) {
  const char *const prefixes[KINDS] = {"", "adam.m.", "adam.v."};
  pdv_tensor *const *const kinds[KINDS] = {model->parameters, model->first_moments,
                                           model->second_moments};
  int count = 0;
  for (int kind = 0; kind < KINDS; kind++) {
    for (int i = 0; i < model->count; i++, count++) {
      snprintf(list->texts[count], sizeof *list->texts, "%s%s", prefixes[kind], model->names[i]);
      list->names[count] = list->texts[count];
      list->variables[count] = kinds[kind][i];
    }
  }
  list->names[count] = "loss";
  list->variables[count] = loss;
  return (pdv_checkpoint){.size = sizeof(pdv_checkpoint),
                          .names = list->names,
                          .variables = list->variables,
                          .count = count + 1};
}

void save_training(pdv_scope *s, const char *path, const trainable *model, pdv_tensor *loss,
                   const saved_number *numbers) {
  char texts[MOST_SAVED_NUMBERS][24];
  const char *keys[MOST_SAVED_NUMBERS];
  const char *values[MOST_SAVED_NUMBERS];
  int count = 0;
  for (; numbers[count].key; count++) {
    snprintf(texts[count], sizeof *texts, "%" PRId64, *numbers[count].value);
    keys[count] = numbers[count].key;
    values[count] = texts[count];
  }
  named_variables list;
  pdv_checkpoint checkpoint = describe(model, loss, &list);
  checkpoint.keys = keys;
  checkpoint.values = values;
  checkpoint.key_count = count;
  check(pdv_checkpoint_save(s, path, &checkpoint));
  if (interrupt_is_pending() && job_is_leader())
    warnx("interrupted; step %s is saved in %s", texts[0], path);
}

void restore_variables(pdv_scope *s, const char *path, const trainable *model, pdv_tensor *loss) {
  pdv_file *file = NULL;
  check(pdv_file_open(path, &file));
  named_variables list;
  pdv_checkpoint checkpoint = describe(model, loss, &list);
  check(pdv_checkpoint_restore(s, file, &checkpoint));
  pdv_file_close(file);
}

void restore_numbers(const char *path, const saved_number *numbers) {
  pdv_file *file = NULL;
  check(pdv_file_open(path, &file));
  for (const saved_number *n = numbers; n->key; n++) {
    const char *text = pdv_file_metadata(file, n->key);
    int64_t saved = 0;
    if (!text || !parse_number(text, n->min, n->max, &saved))
      errx(EXIT_FAILURE, "%s: its metadata has no \"%s\" from %" PRId64 " to %" PRId64, path,
           n->key, n->min, n->max);
    if (*n->value == NOT_GIVEN) *n->value = saved;
    if (n->fixed && *n->value != saved)
      errx(EXIT_FAILURE, "%s was saved with %s %" PRId64 ", not %" PRId64, path, n->fixed, saved,
           *n->value);
  }
  pdv_file_close(file);
}
