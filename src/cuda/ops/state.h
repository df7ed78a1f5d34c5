/* The argument of the kernels in state.cu. */
#ifndef PDVI_CUDA_OPS_STATE_H
#define PDVI_CUDA_OPS_STATE_H

#include <pardev/cuda_alarm.h>

#include "cuda/ops/layout.h"
#include "ops/state.h"

typedef struct pdvi_update_args {
  pdvi_operand variable, gradient, learning_rate;
  int64_t count;
  pdvi_operand m, v, step; /* these and the constants are Adam's */
  pdvi_adam adam;          /* without what depends on the step */
  pdv_cuda_alarm alarm;
} pdvi_update_args;

#endif
