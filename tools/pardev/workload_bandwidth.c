/* Ops on one large tensor a replica, whose speed is that of the device's memory. */
#include <math.h>

#include "support/check.h"
#include "workload.h"

/* A sum of many ones is rounded. */
#define TOLERANCE 1e-4

typedef struct streamer streamer;
typedef pdv_tensor *stream_fn(pdv_scope *s, const streamer *t);

struct streamer {
  pdv_device *parallel;
  stream_fn *op;
  pdv_tensor *ones;
  pdv_tensor *twos;
  double expected; /* the result's last element */
  int64_t iterations;
};

static void stream_on_replica(pdv_scope *s, void *arg) {
  const streamer *t = arg;
  for (int64_t i = 1; i < t->iterations; i++) pdv_scope_drop(s, t->op(s, t));
  double last = read_last(s, t->op(s, t));
  if (fabs(last - t->expected) <= TOLERANCE * t->expected) return;
  pdv_scope_fail(
      s, pdv_error_new(PDV_INTERNAL, "the result ends in %g, but must in %g", last, t->expected));
}

static void stream_loop(void *arg, int64_t iterations) {
  streamer *t = arg;
  t->iterations = iterations;
  check(pdv_parallel_run(t->parallel, stream_on_replica, t, NULL));
}

static int64_t element_count(const bench *b) { return b->bytes / (int64_t)sizeof(float); }

/* `passes` is how many tensors of BYTES a replica reads and writes. */
static double time_stream(bench *b, stream_fn *op, int passes, double expected) {
  int64_t count = element_count(b);
  streamer t = {.parallel = b->parallel,
                .op = op,
                .ones = pdv_full(b->scope, PDV_FLOAT32, 1, &count, 1),
                .twos = pdv_full(b->scope, PDV_FLOAT32, 1, &count, 2),
                .expected = expected};
  check(pdv_scope_error(b->scope));
  b->bytes_moved = (double)b->bytes * passes * pdv_device_replica_count(b->parallel);
  return median_us(stream_loop, &t);
}

/* The device's own copy, and no kernel of ours: on a GPU it is the driver's. */
static pdv_tensor *copy(pdv_scope *s, const streamer *t) { return pdv_replicate(s, t->ones); }

static pdv_tensor *add(pdv_scope *s, const streamer *t) { return pdv_add(s, t->ones, t->twos); }

static pdv_tensor *sum(pdv_scope *s, const streamer *t) {
  return pdv_sum(s, t->ones, 1, &(int64_t){0}, true);
}

static pdv_tensor *sum_replicas(pdv_scope *s, const streamer *t) {
  return pdv_allreduce(s, t->ones, PDV_SUM);
}

double tensor_copy(bench *b) { return time_stream(b, copy, 2, 1); }
double tensor_add(bench *b) { return time_stream(b, add, 3, 3); }
double tensor_sum(bench *b) { return time_stream(b, sum, 1, (double)element_count(b)); }

double tensor_allreduce(bench *b) {
  return time_stream(b, sum_replicas, 2, pdv_device_replica_count(b->parallel));
}
