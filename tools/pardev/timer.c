#include <stdlib.h>

#include "support/clock.h"
#include "workload.h"

enum { ROUNDS = 7, MIN_ITERATIONS = 4 };

/* Long enough to drown the clock's cost and that of waking the threads. */
#define MIN_ROUND_SECONDS 0.05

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
  /* The warm-up also sizes the rounds. A cold start would make them too short, so it goes first. */
  loop(arg, 1);
  int64_t iterations = MIN_ITERATIONS;
  while (time_round(loop, arg, iterations) < MIN_ROUND_SECONDS) iterations *= 2;

  double seconds[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) seconds[round] = time_round(loop, arg, iterations);
  qsort(seconds, ROUNDS, sizeof *seconds, compare_doubles);
  return seconds[ROUNDS / 2] * 1e6 / (double)iterations;
}
