/* A program's steps as calls to the library. The same code serves every kind of scope. */
#ifndef TESTS_STRESS_PERFORM_H
#define TESTS_STRESS_PERFORM_H

#include <pardev/pardev.h>

#include "stress/model.h"

typedef struct operands {
  pdv_tensor *registers[REGISTERS];
  pdv_tensor *const *variables;
  int group; /* of the program's members */
} operands;

void perform_step(pdv_scope *s, const program *plan, const step *at, operands *on);

/* Add or drop one reference to each function that steps call. */
pdv_error *add_helpers(pdv_context *context);
pdv_error *remove_helpers(pdv_context *context);

/* Reads the leaves of `x` into `out`, from replica `first` on. */
pdv_error *read_value(pdv_scope *s, pdv_tensor *x, int length, int first, value *out);

#endif
