#include "mlp_checkpoint.h"

#include <inttypes.h>

#include "check.h"
#include "flags.h"

enum { KINDS = 3, VARIABLES = KINDS * MLP_PARAMETERS + 1, KEYS = 5 };

static const char *const keys[KEYS] = {"step", "seed", "batch", "rows", "epochs"};

typedef struct named_variables {
  char texts[VARIABLES][32];
  const char *names[VARIABLES];
  pdv_tensor *variables[VARIABLES];
} named_variables;

/* layer0.weight, layer0.bias, ..., then adam.m.layer0.weight and so on. The result points into
 * `list`. */
static pdv_checkpoint describe(const mlp *model, pdv_tensor *loss, named_variables *list) {
  const char *const prefixes[KINDS] = {"", "adam.m.", "adam.v."};
  pdv_tensor *const *const kinds[KINDS] = {model->parameters, model->first_moments,
                                           model->second_moments};
  for (int i = 0; i < KINDS * MLP_PARAMETERS; i++) {
    int kind = i / MLP_PARAMETERS;
    int parameter = i % MLP_PARAMETERS;
    snprintf(list->texts[i], sizeof list->texts[i], "%slayer%d.%s", prefixes[kind], parameter / 2,
             parameter % 2 ? "bias" : "weight");
    list->names[i] = list->texts[i];
    list->variables[i] = kinds[kind][parameter];
  }
  list->names[VARIABLES - 1] = "loss";
  list->variables[VARIABLES - 1] = loss;
  return (pdv_checkpoint){.size = sizeof(pdv_checkpoint),
                          .names = list->names,
                          .variables = list->variables,
                          .count = VARIABLES};
}

void mlp_save(pdv_scope *s, const char *path, const mlp *model, pdv_tensor *loss, position at) {
  const int64_t numbers[KEYS] = {at.step, at.seed, at.batch, at.rows, at.epochs};
  char texts[KEYS][24];
  const char *values[KEYS];
  for (int i = 0; i < KEYS; i++) {
    snprintf(texts[i], sizeof texts[i], "%" PRId64, numbers[i]);
    values[i] = texts[i];
  }
  named_variables list;
  pdv_checkpoint checkpoint = describe(model, loss, &list);
  checkpoint.keys = keys;
  checkpoint.values = values;
  checkpoint.key_count = KEYS;
  check(pdv_checkpoint_save(s, path, &checkpoint));
}

static int64_t number_in(const pdv_file *file, const char *path, const char *key, int64_t min,
                         int64_t max) {
  const char *text = pdv_file_metadata(file, key);
  int64_t number = 0;
  if (!text || !parse_number(text, min, max, &number))
    errx(EXIT_FAILURE, "%s: its metadata has no \"%s\" from %" PRId64 " to %" PRId64, path, key,
         min, max);
  return number;
}

position mlp_restore(pdv_scope *s, const char *path, const mlp *model, pdv_tensor *loss) {
  pdv_file *file = NULL;
  check(pdv_file_open(path, &file));
  named_variables list;
  pdv_checkpoint checkpoint = describe(model, loss, &list);
  check(pdv_checkpoint_restore(s, file, &checkpoint));
  position at = {.step = number_in(file, path, "step", 0, INT64_MAX),
                 .seed = number_in(file, path, "seed", 0, INT64_MAX),
                 .batch = number_in(file, path, "batch", 1, INT32_MAX),
                 .rows = number_in(file, path, "rows", 1, INT64_MAX),
                 .epochs = number_in(file, path, "epochs", 0, INT32_MAX)};
  pdv_file_close(file);
  return at;
}
