/* One schedule of a small test on three replicas: a new context and its threads, two steps of
 * gradient descent, and a check. */
#include <pardev/testing.h>

#include "support/check.h"
#include "workload.h"

static void descend(pdv_scope *s, void *arg) {
  (void)arg;
  pdv_tensor *weight = pdv_variable(s, pdv_scalar(s, PDV_FLOAT32, 0));
  pdv_tensor *target = pdv_scalar(s, PDV_FLOAT32, 4 * pdv_scope_replica(s));
  pdv_tensor *rate = pdv_scalar(s, PDV_FLOAT32, 0.5);
  for (int step = 0; step < 2; step++) {
    pdv_tensor *gradient = pdv_allreduce(s, pdv_sub(s, weight, target), PDV_MEAN);
    pdv_assign(s, weight, pdv_sub(s, weight, pdv_mul(s, rate, gradient)));
  }
  PDV_CHECK_VALUES(s, weight, 0, 3);
}

static void explore_loop(void *arg, int64_t iterations) {
  (void)arg;
  /* Seed 0 runs besides these, and is not counted. */
  pdv_test_options options = {.size = sizeof options,
                              .replicas = {3},
                              .modes = PDV_TEST_CALLBACK,
                              .schedules = (int)iterations};
  check(pdv_test_run(descend, NULL, &options));
}

double explore(bench *b) { return median_us(explore_loop, b); }
