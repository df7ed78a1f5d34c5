/* The flags that the training programs share, and the processes that they ask for. */
#ifndef SUPPORT_TRAINING_FLAGS_H
#define SUPPORT_TRAINING_FLAGS_H

#include "flags.h"
#include "workers.h"

/* The numbers are NOT_GIVEN unless their flags are. */
typedef struct training_options {
  const char *devices; /* may stay NULL */
  const char *trace;
  const char *save;
  const char *resume;
  int64_t cpus; /* or 0 */
  flag_values plugins;
  int64_t steps;
  int64_t seed;
  int mode;
  bool json;
} training_options;

/* Takes these flags and the program's `own`, joins the job if there is one, and checks that the
 * files to be written can be. A remote worker does not return: it serves, with `add_ops` if that is
 * not NULL. */
training_options training_start(int argc, char **argv, const char *usage, const flag *own,
                                add_ops_fn *add_ops);

/* The context must be closed first. Returns main's status, unless a signal was put off. */
int training_end(void);

/* Exits unless all processes of the job have the same `value`. */
void require_same(const char *what, int64_t value);

static inline void default_to(int64_t *number, int64_t value) {
  if (*number == NOT_GIVEN) *number = value;
}

#endif
