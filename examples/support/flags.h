/* Command-line flags from a table, which is also the text of --help. */
#ifndef SUPPORT_FLAGS_H
#define SUPPORT_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

enum { EXIT_USAGE = 2, NOT_GIVEN = -1, MOST_FLAG_VALUES = 16 };

/* The values of a flag that may be given several times, in their order. */
typedef struct flag_values {
  const char *texts[MOST_FLAG_VALUES];
  int count;
} flag_values;

/* Exactly one of `on`, `text`, `values`, `number` and `choice` is set. It keeps its value unless
 * the flag is given. A table ends with a flag that has no name. */
typedef struct flag {
  const char *name;  /* with its dashes */
  const char *value; /* for --help; a choice's words, as in "red|green" */
  const char *help;
  bool *on;
  const char **text;
  flag_values *values;
  int64_t *number; /* from `min` to `max` */
  int64_t min;
  int64_t max;
  int *choice; /* the word's position in `value` */
} flag;

/* Takes "--name value" and "--name=value", up to any "--". Moves the other arguments to the front
 * of `argv`, over the program's name, and returns their count. Exits after --help, which prints
 * `usage` and the table, and after a mistake. */
int flags_parse(int argc, char **argv, const char *usage, const flag *flags);

/* The same, for a program that takes nothing but flags. */
void flags_parse_all(int argc, char **argv, const char *usage, const flag *flags);

/* Whether `text` is a decimal number from `min` to `max`, and nothing more. */
bool parse_number(const char *text, int64_t min, int64_t max, int64_t *out_number);

#endif
