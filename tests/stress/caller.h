/* One calling thread. It makes a layout with variables, runs a few programs there, checks each
 * against the model, removes the layout, and starts again. */
#ifndef TESTS_STRESS_CALLER_H
#define TESTS_STRESS_CALLER_H

#include <stdatomic.h>

#include "stress/commons.h"
#include "stress/ways.h"

typedef struct tally {
  int64_t ops; /* of the programs that ran to their end */
  int64_t programs, failed, refused, layouts;
} tally;

typedef struct caller {
  int index;
  uint64_t random;
  commons *commons;
  tally tally;
  atomic_long heartbeat; /* relaxed, so that it orders nothing and hides no race */

  layout layout;
  run run;
  model model;
  value seen;
} caller;

/* Until its tally has that many ops. An error is a finding, and leaves all as it was then. */
pdv_error *caller_work(caller *self, int64_t ops);

/* What it is doing, or was. */
void print_caller(const caller *self);

#endif
