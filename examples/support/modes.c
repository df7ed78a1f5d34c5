#include "modes.h"

#include "check.h"

enum { WARM_UP_STEPS = 3 };

/* The function takes the inputs as parameters, and captures the model's variables. It knows no
 * shapes, so it serves a batch of any size. */
static void record_step(step_runner *runner, pdv_context *context, const pdv_dtype *dtypes) {
  pdv_scope *s = pdv_function_begin(context, "train_step");
  for (int i = 0; i < runner->input_count; i++) runner->inputs[i] = pdv_parameter(s, dtypes[i]);
  runner->step(s, runner->arg);
  check(pdv_function_end(s, NULL, 0));
}

void runner_open(step_runner *runner, pdv_context *context, const pdv_dtype *dtypes) {
  if (runner->mode == MODE_ASYNC) check(pdv_executor_create(context, NULL, &runner->executor));
  if (runner->mode == MODE_FUNCTION) record_step(runner, context, dtypes);
}

static void run_step(const step_runner *runner) {
  if (runner->mode == MODE_RUN) {
    /* Each replica runs the whole step on its own thread, and they meet only to allreduce. */
    check(pdv_parallel_run(runner->parallel, runner->step, runner->arg, NULL));
    return;
  }
  /* A function is one op. Without an executor each op waits for all replicas; with one it is only
   * queued. */
  pdv_scope *s = pdv_scope_open(runner->parallel);
  pdv_scope_set_executor(s, runner->executor);
  if (runner->mode == MODE_FUNCTION)
    pdv_invoke(s, "train_step", runner->inputs, runner->input_count, NULL, 0);
  else
    runner->step(s, runner->arg);
  /* Queuing further ahead would work too, but the memory in use would then depend on timing.
   * A flush waits for the replicas' threads, and not for their GPUs. */
  if (runner->executor) check(pdv_executor_flush(runner->executor, NULL));
  check(pdv_scope_close(s)); /* releases every tensor that the step made */
}

void runner_step(step_runner *runner) {
  device_costs before = costs_so_far(runner->parallel);
  run_step(runner);
  if (++runner->steps_made > WARM_UP_STEPS)
    add_costs_since(runner->parallel, before, &runner->warm_costs);
}

void runner_close(step_runner *runner) {
  if (runner->executor) check(pdv_executor_close(runner->executor));
}
