/* The ways to run one program, which must all give the same bits. */
#ifndef TESTS_STRESS_WAYS_H
#define TESTS_STRESS_WAYS_H

#include "stress/trouble.h"

typedef enum way {
  OP_BY_OP,
  AS_FUNCTION,
  FUNCTION_IN_CALLBACK,
  IN_CALLBACK,
  ON_ATTACHED_THREADS,
  WAYS
} way;

typedef struct run {
  way way;
  program plan;
  trouble trouble; /* with the layout, and the executor if the run is async */
  pdv_tensor *variables[VARIABLES];
  char function[32];

  /* Which replicas' registers could be read, and what they held. Some can after a failure too. */
  bool has_result[REGISTERS][MOST_REPLICAS];
  value results[REGISTERS];
} run;

/* Runs it in or under `s`, waits for all of it, and returns how it ended. */
pdv_error *carry_out(run *self, pdv_scope *s);

const char *way_name(way chosen);

#endif
