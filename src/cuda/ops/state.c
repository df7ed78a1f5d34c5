/* The kernels of the optimizers. */
#include "cuda/ops/state.h"

#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"

/* Several times what any GPU runs at once. Beyond it a thread takes more quads, which spreads the
 * cost of reading the scalars. */
enum { MOST_THREADS = 1 << 20 };

static pdvi_operand input(const pdv_call *call, int index) {
  return pdvi_operand_of(pdv_call_input(call, index));
}

static int64_t threads_for(int64_t count) {
  int64_t quads = pdvi_divide_up(count, PDVI_QUAD);
  return quads < MOST_THREADS ? quads : MOST_THREADS;
}

pdv_error *pdvi_cuda_sgd(pdv_call *call) {
  pdvi_update_args args = {.variable = input(call, 0),
                           .gradient = input(call, 1),
                           .learning_rate = input(call, 2),
                           .count = pdv_call_input(call, 0)->count};
  if (args.count == 0) return NULL;
  pdv_error *error = pdv_cuda_alarm_set(call, PDV_INVALID_ARGUMENT, NULL, NULL, &args.alarm);
  if (error) return error;
  const char *name = args.variable.dtype == PDV_FLOAT64 ? "pdvi_sgd_doubles" : "pdvi_sgd_floats";
  return pdvi_launch_threads(call, pdvi_state_image, name, threads_for(args.count), &args);
}

pdv_error *pdvi_cuda_adam(pdv_call *call) {
  pdvi_update_args args = {.variable = input(call, PDVI_ADAM_VARIABLE),
                           .gradient = input(call, PDVI_ADAM_GRADIENT),
                           .learning_rate = input(call, PDVI_ADAM_LEARNING_RATE),
                           .count = pdv_call_input(call, PDVI_ADAM_VARIABLE)->count,
                           .m = input(call, PDVI_ADAM_M),
                           .v = input(call, PDVI_ADAM_V),
                           .step = input(call, PDVI_ADAM_STEP),
                           .adam = pdvi_adam_constants(call)};
  pdv_error *error = pdv_cuda_alarm_set(call, PDV_INVALID_ARGUMENT, "step is ",
                                        ", but counts from 1", &args.alarm);
  if (error) return error;
  const char *name = args.variable.dtype == PDV_FLOAT64 ? "pdvi_adam_doubles" : "pdvi_adam_floats";
  /* The step is checked for an empty variable too, so that replicas fail alike. */
  int64_t threads = args.count > 0 ? threads_for(args.count) : 1;
  return pdvi_launch_threads(call, pdvi_state_image, name, threads, &args);
}
