/* What the kernels of the ops that update variables, and of assert, need besides their formulas. */
#ifndef PDVI_OPS_STATE_H
#define PDVI_OPS_STATE_H

#include <math.h>

#include <pardev/kernel.h>

#include "base/inline.h"

enum pdvi_adam_input {
  PDVI_ADAM_VARIABLE,
  PDVI_ADAM_M,
  PDVI_ADAM_V,
  PDVI_ADAM_GRADIENT,
  PDVI_ADAM_LEARNING_RATE,
  PDVI_ADAM_STEP
};

/* The constants of one step of Adam. */
typedef struct pdvi_adam {
  double beta1, beta2;
  double gain1, gain2; /* 1 - beta */
  double rate;         /* the learning rate over m's bias correction */
  double scale;        /* of sqrt(v), for its bias correction */
  double epsilon;
  double least_normal;  /* of the arithmetic dtype */
  double least_squared; /* the least gradient that adds a normal number to v */
} pdvi_adam;

/* All but `rate` and `scale`, which pdvi_adam_at_step adds. */
pdvi_adam pdvi_adam_constants(const pdv_call *call);

PDVI_INLINE pdvi_adam pdvi_adam_at_step(pdvi_adam adam, double learning_rate, double step) {
  adam.rate = learning_rate / (1 - pow(adam.beta1, step));
  adam.scale = 1 / sqrt(1 - pow(adam.beta2, step));
  return adam;
}

/* Both. Takes the values of the two scalar inputs, and refuses a step below 1. */
pdv_error *pdvi_resolve_adam(const pdv_call *call, double learning_rate, double step,
                             pdvi_adam *out_adam);

/* The error of an assert whose first false element is at that flat position. */
pdv_error *pdvi_assertion_failure(const pdv_call *call, int64_t position);

#endif
