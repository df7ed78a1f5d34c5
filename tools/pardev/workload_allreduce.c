/* A float32 sum into a second buffer, looped inside one callback. */
#include "support/check.h"
#include "workload.h"

typedef struct reducer {
  pdv_device *parallel;
  pdv_tensor *x;
  int64_t iterations;
} reducer;

static void reduce_on_replica(pdv_scope *s, void *arg) {
  const reducer *r = arg;
  for (int64_t i = 0; i < r->iterations; i++) pdv_scope_drop(s, pdv_allreduce(s, r->x, PDV_SUM));
}

static void reduce_loop(void *arg, int64_t iterations) {
  reducer *r = arg;
  r->iterations = iterations;
  check(pdv_parallel_run(r->parallel, reduce_on_replica, r, NULL));
}

double allreduce(bench *b) {
  /* Each replica fills a buffer of its own, so none finds its peer's input already in its cache. */
  int64_t count = b->bytes / (int64_t)sizeof(float);
  reducer r = {.parallel = b->parallel, .x = pdv_full(b->scope, PDV_FLOAT32, 1, &count, 1)};
  check(pdv_scope_error(b->scope));
  return median_us(reduce_loop, &r);
}
