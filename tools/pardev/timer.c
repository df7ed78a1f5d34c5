#include <stdlib.h>

#include "support/check.h"
#include "support/clock.h"
#include "support/job.h"
#include "workload.h"

enum { ROUNDS = 7, MIN_ITERATIONS = 4 };

/* Long enough to drown the clock's cost and that of waking the threads. */
static double min_round_seconds = 0.05;

void shorten_rounds(void) { min_round_seconds = 0; }

float read_last(pdv_scope *s, pdv_tensor *x) {
  pdv_tensor *last = pdv_slice(s, x, 1, &(int64_t){-1}, &(int64_t){INT64_MAX}, NULL, NULL);
  int parts = pdv_device_component_count(pdv_tensor_device(last));
  float value = 0;
  if (parts == 0) pdv_scope_fail(s, pdv_tensor_read(last, &value, sizeof value));
  for (int i = 0; i < parts; i++)
    pdv_scope_fail(s, pdv_tensor_read(pdv_unpack(s, last, i), &value, sizeof value));
  return value;
}

static double time_round(loop_fn *loop, void *arg, int64_t iterations) {
  double start = clock_seconds();
  loop(arg, iterations);
  return clock_seconds() - start;
}

static int compare_doubles(const void *a, const void *b) {
  double x = *(const double *)a;
  double y = *(const double *)b;
  return (x > y) - (x < y);
}

double median_us(loop_fn *loop, void *arg) {
  /* The warm-up also sizes the rounds. A cold start would make them too short, so it goes first.
   * The processes of a job must choose one size. */
  loop(arg, 1);
  int64_t iterations = MIN_ITERATIONS;
  while (job_most(time_round(loop, arg, iterations) < min_round_seconds)) iterations *= 2;

  double seconds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) seconds[round] = time_round(loop, arg, iterations);
  qsort(seconds, ROUNDS, sizeof *seconds, compare_doubles);
  return seconds[ROUNDS / 2] * 1e6 / (double)iterations;
}

typedef struct replica_loop {
  pdv_device *parallel;
  replica_step_fn *step;
  const void *arg;
  int64_t iterations;
} replica_loop;

static void loop_on_replica(pdv_scope *s, void *arg) {
  const replica_loop loop = *(const replica_loop *)arg;
  int replica = pdv_scope_replica(s);
  pdv_error *error = NULL;
  for (int64_t i = 0; i < loop.iterations && !error; i++) error = loop.step(s, replica, loop.arg);
  pdv_scope_fail(s, error);
}

static void loop_on_replicas(void *arg, int64_t iterations) {
  replica_loop *loop = arg;
  loop->iterations = iterations;
  check(pdv_parallel_run(loop->parallel, loop_on_replica, loop, NULL));
}

double median_us_on_replicas(pdv_device *parallel, replica_step_fn *step, const void *arg) {
  return median_us(loop_on_replicas, &(replica_loop){parallel, step, arg, 0});
}
