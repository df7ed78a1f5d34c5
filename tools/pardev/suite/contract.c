#include "contract.h"

#include <math.h>

#include "support/check.h"
#include "support/clock.h"

#define DELAY_SECONDS 0.005
enum { LARGEST_VALUE = 4096, SHORTEST_SIDE = 16, LONGEST_SIDE = 2048, MOST_ROUNDS = 16 };

/* SplitMix64 (Steele, Lea and Flood, 2014). */
uint64_t random_bits(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

pattern pattern_of(const trial *t, int64_t count, int number) {
  return (pattern){.count = count, .seed = random_bits(t->seed, number)};
}

case_tensor pattern_on_host(pattern p, double factor) {
  float *values = allocate_or_exit(p.count, sizeof *values);
  for (int64_t i = 0; i < p.count; i++)
    values[i] = (float)(factor * (double)(1 + random_bits(p.seed, p.first + i) % LARGEST_VALUE));
  return (case_tensor){PDV_FLOAT32, 1, {p.count}, p.count, values};
}

pdv_tensor *upload(pdv_scope *s, pattern p) {
  case_tensor host = pattern_on_host(p, 1);
  pdv_tensor *x = pdv_constant(s, host.dtype, host.rank, host.dims, host.data);
  free(host.data);
  return x;
}

pdv_tensor *upload_settled(pdv_scope *s, pattern p) {
  pdv_tensor *x = upload(s, p);
  expect(s, x, p, 1, "an input");
  return x;
}

void expect_tensor(pdv_scope *s, pdv_tensor *x, const case_tensor *expected, const char *what) {
  if (pdv_scope_error(s) || pdv_scope_fail(s, pdv_tensor_wait(x, s))) return;
  int replicas = pdv_device_replica_count(pdv_tensor_device(x));
  for (int i = 0; i < replicas; i++) {
    short_text label = replicas > 1 ? text_of("%s, replica %d", what, i) : text_of("%s", what);
    pdv_scope *parts = pdv_scope_nest(s); /* which keeps no memory from being freed */
    pdv_scope_fail(s,
                   compare_tensor(replica_part(parts, x, i), expected, (tolerance){0}, label.text));
    pdv_scope_fail(s, pdv_scope_close(parts));
  }
}

void expect(pdv_scope *s, pdv_tensor *x, pattern p, double factor, const char *what) {
  case_tensor expected = pattern_on_host(p, factor);
  expect_tensor(s, x, &expected, what);
  free(expected.data);
}

void expect_error(pdv_scope *s, pdv_error *error, pdv_code code) {
  pdv_scope_fail(s, compare_errors(error, code));
  pdv_error_release(error);
}

void expect_working(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, -1);
  pdv_tensor *x = upload(s, p);
  expect(s, pdv_neg(s, pdv_add(s, x, x)), p, -2, "a result afterwards");
}

static pdv_tensor *slow_zero(pdv_scope *s, delay length) {
  pdv_tensor *zeros = pdv_full(s, PDV_FLOAT32, 2, (int64_t[]){length.side, length.side}, 0);
  pdv_tensor *product = zeros;
  for (int i = 0; i < length.rounds; i++) product = pdv_matmul(s, product, zeros);
  return pdv_sum_all(s, product);
}

pdv_tensor *late(pdv_scope *s, const trial *t, pdv_tensor *x) {
  return pdv_add(s, x, slow_zero(s, t->delay));
}

static int64_t host_waits(const pdv_device *device) {
  int64_t waits = pdv_device_counter(device, PDV_COUNT_HOST_WAITS);
  for (int i = 0; i < pdv_device_component_count(device); i++)
    waits += host_waits(pdv_device_component(device, i));
  return waits;
}

/* Errors are left for the cases to meet. */
static double time_delay(pdv_device *device, delay length) {
  pdv_scope *s = pdv_scope_open(device);
  double start = clock_seconds();
  pdv_tensor *zero = replica_part(s, slow_zero(s, length), 0);
  pdv_error_release(pdv_tensor_read(zero, &(float){0}, sizeof(float)));
  double seconds = clock_seconds() - start;
  pdv_error_release(pdv_scope_close(s));
  return seconds;
}

delay measure_delay(pdv_device *device) {
  for (delay length = {SHORTEST_SIDE, 1};; length.side *= 2) {
    /* The first run may compile kernels. */
    double seconds = fmin(time_delay(device, length), time_delay(device, length));
    if (host_waits(device) == 0) return length; /* its work is done when a kernel returns */
    double rounds = ceil(DELAY_SECONDS / seconds);
    if (rounds <= MOST_ROUNDS / 4.0 || length.side == LONGEST_SIDE)
      return (delay){length.side, (int)fmin(rounds, MOST_ROUNDS)};
  }
}

lane open_lane(pdv_device *device) { return (lane){.scope = pdv_scope_open(device)}; }

lane open_async_lane(pdv_scope *s, const trial *t) {
  lane opened = open_lane(t->device);
  pdv_scope_fail(s, pdv_executor_create(t->context, NULL, &opened.executor));
  pdv_scope_set_executor(opened.scope, opened.executor);
  return opened;
}

void close_lane(pdv_scope *s, lane closed) {
  pdv_scope_fail(s, pdv_scope_close(closed.scope));
  if (closed.executor) pdv_scope_fail(s, pdv_executor_close(closed.executor));
}

pdv_device *open_parallel(pdv_scope *s, const trial *t, pdv_device *component, int components) {
  pdv_device *parallel = NULL;
  pdv_scope_fail(s, parallel_over(t->context, &component, 1, components, &parallel));
  return parallel;
}

void close_parallel(pdv_scope *s, pdv_device *parallel) {
  if (parallel) pdv_scope_fail(s, pdv_device_remove(parallel));
}

pdv_tensor *copy_to(pdv_scope *s, pdv_tensor *x, pdv_device *device) {
  x = replica_part(s, x, 0);
  if (pdv_device_replica_count(device) == 1) return pdv_copy(s, x, device);
  pdv_device *own = pdv_scope_device(s);
  pdv_scope_set_device(s, device);
  pdv_tensor *copy = pdv_replicate(s, x);
  pdv_scope_set_device(s, own);
  return copy;
}

int64_t first_row_of(int64_t rows, int replica, int replicas) {
  int64_t extra = rows % replicas;
  return replica * (rows / replicas) + (replica < extra ? replica : extra);
}
