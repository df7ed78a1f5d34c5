/* Workloads that do next to no work, so that what they time is getting it to the replicas. */
#include "support/check.h"
#include "workload.h"

typedef struct adder {
  pdv_device *device;
  pdv_executor *executor;
  pdv_tensor *x;
  pdv_tensor *y;
} adder;

static void add_loop(void *arg, int64_t iterations) {
  const adder *a = arg;
  pdv_scope *s = pdv_scope_open(a->device);
  pdv_scope_set_executor(s, a->executor);
  for (int64_t i = 1; i < iterations; i++) pdv_scope_drop(s, pdv_add(s, a->x, a->y));
  read_last(s, pdv_add(s, a->x, a->y));
  check(pdv_scope_close(s));
  if (a->executor) check(pdv_executor_wait(a->executor, NULL));
}

double time_add(bench *b, pdv_device *device, bool is_async) {
  static const float values[] = {1, 2, 3, 4};
  const int64_t count = sizeof values / sizeof *values;
  pdv_scope_set_device(b->scope, device);
  adder a = {
      .device = device,
      .x = pdv_constant(b->scope, PDV_FLOAT32, 1, &count, values),
      .y = pdv_constant(b->scope, PDV_FLOAT32, 1, &count, values),
  };
  if (is_async) check(pdv_executor_create(b->context, NULL, &a.executor));
  double us = median_us(add_loop, &a);
  check(pdv_executor_close(a.executor));
  return us;
}

double op_single(bench *b) { return time_add(b, pdv_device_component(b->parallel, 0), false); }

double op_fanout_sync(bench *b) { return time_add(b, b->parallel, false); }

double op_fanout_async(bench *b) { return time_add(b, b->parallel, true); }

static void do_nothing(pdv_scope *s, void *arg) {
  (void)s;
  (void)arg;
}

static void run_loop(void *parallel, int64_t iterations) {
  for (int64_t i = 0; i < iterations; i++)
    check(pdv_parallel_run(parallel, do_nothing, NULL, NULL));
}

double run_empty(bench *b) { return median_us(run_loop, b->parallel); }
