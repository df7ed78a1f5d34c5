/* Collectives as ops in a replica's scope, which dispatch and allocate their results. */
#include "support/check.h"
#include "workload.h"

enum { TENSORS = 64 };

static pdv_error *meet(pdv_scope *s, int replica, const void *arg) {
  (void)replica;
  (void)arg;
  pdv_barrier(s);
  return NULL;
}

double barrier(bench *b) { return median_us_on_replicas(b->parallel, meet, NULL); }

/* Each replica fills a buffer of its own, so none finds a peer's input already in its cache. */
static double time_on_tensors(bench *b, int tensor_count, replica_step_fn *step) {
  int64_t count = b->bytes / (int64_t)sizeof(float);
  pdv_tensor *inputs[TENSORS];
  for (int i = 0; i < tensor_count; i++) inputs[i] = pdv_full(b->scope, PDV_FLOAT32, 1, &count, 1);
  check(pdv_scope_error(b->scope));
  return median_us_on_replicas(b->parallel, step, inputs);
}

static pdv_error *pass_round(pdv_scope *s, int replica, const void *arg) {
  pdv_tensor *const *inputs = arg;
  int replicas = pdv_scope_replica_count(s);
  pdv_send(s, inputs[0], (replica + 1) % replicas, "x");
  pdv_scope_drop(s, pdv_recv(s, PDV_FLOAT32, (replica + replicas - 1) % replicas, "x"));
  return NULL;
}

static pdv_error *sum_each(pdv_scope *s, int replica, const void *arg) {
  (void)replica;
  pdv_tensor *const *inputs = arg;
  pdv_tensor *sums[TENSORS];
  for (int i = 0; i < TENSORS; i++) sums[i] = pdv_allreduce(s, inputs[i], PDV_SUM);
  for (int i = TENSORS - 1; i >= 0; i--) pdv_scope_drop(s, sums[i]);
  return NULL;
}

static pdv_error *sum_together(pdv_scope *s, int replica, const void *inputs) {
  (void)replica;
  pdv_tensor *sums[TENSORS];
  pdv_collect(s, &(pdv_collective){.size = sizeof(pdv_collective)}, inputs, TENSORS, sums);
  for (int i = TENSORS - 1; i >= 0; i--) pdv_scope_drop(s, sums[i]);
  return NULL;
}

double send_recv(bench *b) { return time_on_tensors(b, 1, pass_round); }
double separate_allreduce(bench *b) { return time_on_tensors(b, TENSORS, sum_each); }
double grouped_allreduce(bench *b) { return time_on_tensors(b, TENSORS, sum_together); }
