/* Four ways to run one step's code on a parallel device. All give the same bits. */
#ifndef SUPPORT_MODES_H
#define SUPPORT_MODES_H

#include "devices.h"

enum { MODE_EAGER, MODE_ASYNC, MODE_RUN, MODE_FUNCTION };

/* The program sets the members down to `input_count`. Every function here exits on failure. */
typedef struct step_runner {
  pdv_device *parallel;
  int mode;
  pdv_replica_fn *step;
  void *arg;
  pdv_tensor **inputs; /* where `step` finds what changes from call to call, on the host */
  int input_count;

  pdv_executor *executor; /* in async mode alone */
  int64_t steps_made;
  device_costs warm_costs; /* of the steps after the first few */
} step_runner;

/* `dtypes` are those of the inputs. */
void runner_open(step_runner *runner, pdv_context *context, const pdv_dtype *dtypes);
void runner_step(step_runner *runner);
void runner_close(step_runner *runner);

#endif
