/* Collectives on float32 buffers of the caller's own, from one into a second. */
#include <inttypes.h>
#include <string.h>

#include "support/check.h"
#include "support/job.h"
#include "workload.h"

enum { CACHE_LINE = 64 };

typedef struct range {
  int64_t first;
  int64_t count;
} range;

typedef struct exchange {
  pdv_collective collective;
  int replicas;
  int64_t count; /* the elements in BYTES */
  int64_t splits[PDV_MAX_REPLICAS];
  pdv_buffer buffers[PDV_MAX_REPLICAS];
  pdv_device *parallel;
  int64_t iterations;
} exchange;

static range share_of(const exchange *e, int replica) {
  int64_t each = e->count / e->replicas;
  int64_t extra = e->count % e->replicas;
  return (range){replica * each + (replica < extra ? replica : extra), each + (replica < extra)};
}

/* Small integers, so that every sum is exact in any order. */
static int64_t input_at(int replica, int64_t index) { return 1 + replica + index % 251; }

static int64_t sum_at(const exchange *e, int64_t index) {
  return e->replicas * (input_at(0, index) + input_at(e->replicas - 1, index)) / 2;
}

static int64_t gathered_at(const exchange *e, int64_t index) {
  int from = 0;
  while (index >= share_of(e, from).count) index -= share_of(e, from++).count;
  return input_at(from, index);
}

static int64_t output_at(const exchange *e, int replica, int64_t index) {
  range own = share_of(e, replica);
  switch (e->collective.kind) {
  case PDV_ALLREDUCE: return sum_at(e, index);
  case PDV_REDUCESCATTER: return sum_at(e, own.first + index);
  case PDV_ALLGATHER: return gathered_at(e, index);
  case PDV_BROADCAST: return input_at(0, index);
  default: return input_at((int)(index / own.count), own.first + index % own.count);
  }
}

static int64_t output_count(const exchange *e, int replica) {
  switch (e->collective.kind) {
  case PDV_REDUCESCATTER: return share_of(e, replica).count;
  case PDV_ALLTOALL: return share_of(e, replica).count * e->replicas;
  default: return e->count;
  }
}

/* In whole cache lines, so that no two buffers share one. */
static float *new_zeros(int64_t count) {
  size_t bytes = ((size_t)count * sizeof(float) / CACHE_LINE + 1) * CACHE_LINE;
  float *values = aligned_alloc(CACHE_LINE, bytes);
  if (!values) errx(EXIT_FAILURE, "no memory for a buffer of %zu bytes", bytes);
  return memset(values, 0, bytes);
}

/* On the replica's thread, which puts the pages near its core. */
static void make_buffers(pdv_scope *s, void *arg) {
  exchange *e = arg;
  int replica = pdv_scope_replica(s);
  int64_t count = e->collective.kind == PDV_ALLGATHER ? share_of(e, replica).count : e->count;
  float *in = new_zeros(count);
  for (int64_t i = 0; i < count; i++) in[i] = (float)input_at(replica, i);
  int64_t capacity = output_count(e, replica);
  e->buffers[replica] = (pdv_buffer){PDV_FLOAT32, count, in, new_zeros(capacity), capacity};
}

static void check_and_free_buffers(pdv_scope *s, void *arg) {
  const exchange *e = arg;
  int replica = pdv_scope_replica(s);
  const pdv_buffer *buffer = &e->buffers[replica];
  const float *out = buffer->out;
  for (int64_t i = 0; i < buffer->out_capacity; i++) {
    if (out[i] == (float)output_at(e, replica, i)) continue;
    pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "element %" PRId64 " is %g, but must be %" PRId64,
                                    i, out[i], output_at(e, replica, i)));
    break;
  }
  free((void *)buffer->in);
  free(buffer->out);
}

static void open_exchange(bench *b, pdv_collective_kind kind, exchange *e) {
  *e = (exchange){.collective = {.size = sizeof(pdv_collective), .kind = kind},
                  .replicas = pdv_device_replica_count(b->parallel),
                  .count = b->bytes / (int64_t)sizeof(float),
                  .parallel = b->parallel};
  if (kind == PDV_ALLTOALL && e->count % e->replicas != 0) {
    for (int to = 0; to < e->replicas; to++) e->splits[to] = share_of(e, to).count;
    e->collective.splits = e->splits;
  }
  check(pdv_parallel_run(b->parallel, make_buffers, e, NULL));
}

static double time_exchange(bench *b, pdv_collective_kind kind, replica_step_fn *step) {
  exchange e;
  open_exchange(b, kind, &e);
  double us = median_us_on_replicas(b->parallel, step, &e);
  check(pdv_parallel_run(b->parallel, check_and_free_buffers, &e, NULL));
  return us;
}

static void sum_by_mpi(pdv_scope *s, void *arg) {
  const exchange *e = arg;
  const pdv_buffer *own = &e->buffers[pdv_scope_replica(s)];
  pdv_scope_fail(s, pdv_cluster_channel_sum(job_cluster(), own->in, own->out,
                                            (size_t)own->count * sizeof(float), PDV_FLOAT32,
                                            e->iterations));
}

static void loop_by_mpi(void *arg, int64_t iterations) {
  exchange *e = arg;
  e->iterations = iterations;
  check(pdv_parallel_run(e->parallel, sum_by_mpi, e, NULL));
}

/* The same buffers, on the same pinned threads. */
double mpi_allreduce(bench *b) {
  if (pdv_device_replica_count(b->parallel) != job_size())
    errx(EXIT_FAILURE, "mpi-allreduce needs one replica in each process; try --cpus 1");
  exchange e;
  open_exchange(b, PDV_ALLREDUCE, &e);
  double us = median_us(loop_by_mpi, &e);
  check(pdv_parallel_run(b->parallel, check_and_free_buffers, &e, NULL));
  return us;
}

static pdv_error *sum(pdv_scope *s, int replica, const void *arg) {
  const pdv_buffer *own = &((const exchange *)arg)->buffers[replica];
  return pdv_allreduce_buffer(s, own->in, own->out, own->count, PDV_FLOAT32, PDV_SUM);
}

static pdv_error *collect(pdv_scope *s, int replica, const void *arg) {
  const exchange *e = arg;
  return pdv_collect_buffers(s, &e->collective, &e->buffers[replica], 1);
}

static pdv_error *start_and_finish(pdv_scope *s, int replica, const void *arg) {
  const exchange *e = arg;
  pdv_request *request = NULL;
  pdv_error *error = pdv_start_buffers(s, "x", &e->collective, &e->buffers[replica], 1, &request);
  return error ? error : pdv_request_finish(request, NULL);
}

double allreduce(bench *b) { return time_exchange(b, PDV_ALLREDUCE, sum); }
double reducescatter(bench *b) { return time_exchange(b, PDV_REDUCESCATTER, collect); }
double allgather(bench *b) { return time_exchange(b, PDV_ALLGATHER, collect); }
double broadcast(bench *b) { return time_exchange(b, PDV_BROADCAST, collect); }
double alltoall(bench *b) { return time_exchange(b, PDV_ALLTOALL, collect); }
double named_allreduce(bench *b) { return time_exchange(b, PDV_ALLREDUCE, start_and_finish); }
