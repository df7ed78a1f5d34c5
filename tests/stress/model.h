/* What a program must compute, worked out by plain loops on one thread. */
#ifndef TESTS_STRESS_MODEL_H
#define TESTS_STRESS_MODEL_H

#include "stress/program.h"

typedef struct value {
  float of[MOST_REPLICAS][LONGEST_VECTOR];
} value;

typedef struct model {
  value registers[REGISTERS];
  value variables[VARIABLES];
  /* Hashes of each variable before each step and after the last: where a failure may leave it. */
  uint64_t history[VARIABLES][MOST_STEPS + 1];
  value scratch;
} model;

/* Goes on from the variables as they are. */
void model_run(model *self, const program *plan);

uint64_t hash_value(const value *x, int replicas, int length);

#endif
