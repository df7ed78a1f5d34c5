/* Collectives among the listed devices. Every replica runs each case, and can work out what the
 * others gave. */
#include <math.h>

#include "contract.h"
#include "support/check.h"

#define COMBINES "`combine`, if the device has it; otherwise offsets in `copy`"
#define MOVES "`copy` ignores an offset, or gets PDV_FROM_SIBLING wrong"

/* Magnitudes differ widely, so that any other order of adding gives other bits. */
static double value_at(const trial *t, pdv_dtype dtype, int replica, int64_t index) {
  uint64_t bits = random_bits(t->seed + (uint64_t)replica, index);
  if (is_in(dtype, PDV_SIGNED_DTYPES)) return (double)(bits % 19) - 9;
  if (!is_in(dtype, PDV_FLOAT_DTYPES)) return (double)(bits % (dtype == PDV_BOOL ? 2 : 10));
  return element_round(dtype, ldexp((double)(int32_t)bits, -30 - (int)(bits >> 61)));
}

static case_tensor new_vector(pdv_dtype dtype, int64_t count) {
  return (case_tensor){dtype, 1, {count}, count, allocate_or_exit(count, pdv_dtype_size(dtype))};
}

static pdv_tensor *own_values(pdv_scope *s, const trial *t, pdv_dtype dtype, int64_t count) {
  case_tensor host = new_vector(dtype, count);
  for (int64_t i = 0; i < count; i++)
    element_set(dtype, host.data, i, value_at(t, dtype, pdv_scope_replica(s), i));
  pdv_tensor *x = pdv_constant(s, dtype, 1, host.dims, host.data);
  free(host.data);
  return x;
}

/* One operation on doubles, rounded to float32, has the bits of that operation on float32. */
static double rounded(pdv_dtype dtype, double value) {
  return is_in(dtype, PDV_FLOAT_DTYPES) && dtype != PDV_FLOAT64 ? (float)value : value;
}

static double combine(pdv_reduction reduction, double a, double b) {
  switch (reduction) {
  case PDV_MIN: return fmin(a, b);
  case PDV_MAX: return fmax(a, b);
  case PDV_PROD: return a * b;
  default: return a + b;
  }
}

/* The fixed tree: (0, 1), (2, 3) and so on, with an odd last one carried up. */
static double reduce_at(const trial *t, pdv_dtype dtype, pdv_reduction reduction, int64_t index) {
  double level[PDV_MAX_REPLICAS];
  int replicas = pdv_device_replica_count(t->device);
  level[0] = value_at(t, dtype, 0, index);
  for (int i = 1; i < replicas; i++) level[i] = value_at(t, dtype, i, index);
  for (int step = 1; step < replicas; step *= 2) {
    for (int i = 0; i + step < replicas; i += 2 * step)
      level[i] = rounded(dtype, combine(reduction, level[i], level[i + step]));
  }
  return reduction == PDV_MEAN ? rounded(dtype, level[0] / replicas) : level[0];
}

static void expect_reduced(pdv_scope *s, const trial *t, pdv_tensor *x, pdv_reduction reduction,
                           int64_t first, int64_t count) {
  if (pdv_scope_error(s)) return;
  case_tensor expected = new_vector(pdv_tensor_dtype(x), count);
  for (int64_t i = 0; i < count; i++)
    element_set(expected.dtype, expected.data, i,
                reduce_at(t, expected.dtype, reduction, first + i));
  expect_tensor(s, x, &expected, text_of("the %s result", pdv_dtype_name(expected.dtype)).text);
  free(expected.data);
}

static void allreduce(pdv_scope *s, const trial *t, pdv_dtype dtype, pdv_reduction reduction,
                      int64_t count) {
  pdv_tensor *result = pdv_allreduce(s, own_values(s, t, dtype, count), reduction);
  expect_reduced(s, t, result, reduction, 0, count);
}

static void sum_sizes(pdv_scope *s, const trial *t) {
  const int64_t counts[] = {0, 1, 3, USUAL_COUNT, 20011};
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
    allreduce(s, t, PDV_FLOAT32, PDV_SUM, counts[i]);
}

static void reductions(pdv_scope *s, const trial *t) {
  for (pdv_reduction reduction = PDV_MEAN; reduction <= PDV_PROD; reduction++)
    allreduce(s, t, PDV_FLOAT32, reduction, 67);
}

static void dtypes(pdv_scope *s, const trial *t) {
  allreduce(s, t, PDV_BOOL, PDV_MIN, 67);
  for (pdv_dtype dtype = PDV_INT8; pdv_dtype_size(dtype) > 0; dtype++) {
    allreduce(s, t, dtype, PDV_SUM, 67);
    allreduce(s, t, dtype, PDV_MEAN, 67);
  }
}

static void scaled(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload(s, p);
  pdv_tensor *sum = NULL;
  pdv_collect(s, &(pdv_collective){sizeof(pdv_collective), .prescale = 0.25, .postscale = -3}, &x,
              1, &sum);
  expect(s, sum, p, -0.75 * pdv_scope_replica_count(s), "the scaled sum");
}

static void adasum(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  expect(s, pdv_allreduce(s, upload(s, p), PDV_ADASUM), p, 1, "the Adasum of equal vectors");
}

static pdv_tensor *not_numbers(pdv_scope *s) {
  return pdv_full(s, PDV_FLOAT32, 1, (int64_t[]){USUAL_COUNT}, NAN);
}

/* The first replica gives x with weight 3, the last -x with weight 1, and the others nothing. */
static void weighted(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload(s, p);
  double weight = 3;
  if (pdv_scope_replica(s) > 0) {
    weight = pdv_scope_replica(s) == pdv_scope_replica_count(s) - 1;
    x = weight > 0 ? pdv_neg(s, x) : not_numbers(s);
  }
  expect(s, pdv_allreduce_weighted(s, x, pdv_scalar(s, PDV_FLOAT32, weight)), p, 0.5,
         "the weighted mean");
}

static void nan_wins(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = pdv_scope_replica(s) == 1 ? not_numbers(s) : upload(s, p);
  expect(s, pdv_allreduce(s, x, PDV_MIN), p, NAN, "the minimum");
  expect(s, pdv_allreduce(s, x, PDV_MAX), p, NAN, "the maximum");
}

static void late_input(pdv_scope *s, const trial *t) {
  pdv_tensor *x = own_values(s, t, PDV_FLOAT32, USUAL_COUNT);
  if (pdv_scope_replica(s) == 0) x = late(s, t, x);
  pdv_tensor *sum = pdv_allreduce(s, x, PDV_SUM);
  pdv_scope_drop(s, x);
  upload(s, pattern_of(t, USUAL_COUNT, 0)); /* which may take that memory */
  expect_reduced(s, t, sum, PDV_SUM, 0, USUAL_COUNT);
}

static void grouped(pdv_scope *s, const trial *t) {
  enum { COUNT = 3 };
  const int64_t counts[COUNT] = {USUAL_COUNT, 0, 5};
  pdv_tensor *xs[COUNT];
  pdv_tensor *sums[COUNT];
  for (int i = 0; i < COUNT; i++) xs[i] = own_values(s, t, i ? PDV_INT32 : PDV_FLOAT32, counts[i]);
  pdv_collect(s, &(pdv_collective){.size = sizeof(pdv_collective)}, xs, COUNT, sums);
  for (int i = 0; i < COUNT; i++) expect_reduced(s, t, sums[i], PDV_SUM, 0, counts[i]);
}

static void reducescatter(pdv_scope *s, const trial *t) {
  int replicas = pdv_scope_replica_count(s);
  int64_t first = first_row_of(USUAL_COUNT, pdv_scope_replica(s), replicas);
  int64_t end = first_row_of(USUAL_COUNT, pdv_scope_replica(s) + 1, replicas);
  pdv_tensor *share = pdv_reducescatter(s, own_values(s, t, PDV_FLOAT32, USUAL_COUNT), PDV_SUM);
  expect_reduced(s, t, share, PDV_SUM, first, end - first);
}

static int64_t triangle(int64_t n) { return n * (n - 1) / 2; }

/* Replica r gives r rows, so the first gives none. */
static void allgather(pdv_scope *s, const trial *t) {
  pattern whole = pattern_of(t, triangle(pdv_scope_replica_count(s)), 0);
  pattern own = {pdv_scope_replica(s), whole.seed, triangle(pdv_scope_replica(s))};
  expect(s, pdv_allgather(s, upload(s, own)), whole, 1, "the gathered rows");
}

static void broadcast(pdv_scope *s, const trial *t) {
  int root = pdv_scope_replica_count(s) - 1;
  pdv_tensor *x = upload(s, pattern_of(t, USUAL_COUNT, pdv_scope_replica(s)));
  expect(s, pdv_broadcast(s, x, root), pattern_of(t, USUAL_COUNT, root), 1, "the root's value");
}

static void alltoall(pdv_scope *s, const trial *t) {
  enum { ROWS = 7 };
  int64_t count = (int64_t)ROWS * pdv_scope_replica_count(s);
  case_tensor expected = new_vector(PDV_FLOAT32, count);
  for (int64_t i = 0; i < count; i++) {
    element_set(PDV_FLOAT32, expected.data, i,
                value_at(t, PDV_FLOAT32, (int)(i / ROWS), ROWS * pdv_scope_replica(s) + i % ROWS));
  }
  pdv_tensor *rows = pdv_alltoall(s, own_values(s, t, PDV_FLOAT32, count), NULL, NULL);
  expect_tensor(s, rows, &expected, "the rows received");
  free(expected.data);
}

static void ring(pdv_scope *s, const trial *t) {
  int replica = pdv_scope_replica(s);
  int replicas = pdv_scope_replica_count(s);
  int before = (replica + replicas - 1) % replicas;
  pdv_tensor *x = upload(s, pattern_of(t, USUAL_COUNT, replica));
  pdv_send(s, replica == 0 ? late(s, t, x) : x, (replica + 1) % replicas, "ring");
  pdv_tensor *received = pdv_recv(s, PDV_FLOAT32, before, "ring");
  expect(s, pdv_neg(s, received), pattern_of(t, USUAL_COUNT, before), -1,
         "what was made of the message");
}

/* Replica 0 is left to itself, so the sum is its own value. */
static void join(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_barrier(s);
  if (pdv_scope_replica(s) == 0)
    expect(s, pdv_allreduce(s, upload(s, p), PDV_SUM), p, 1, "a sum that the others had left");
  case_tensor first = {.dtype = PDV_INT64, .count = 1, .data = &(int64_t){0}};
  expect_tensor(s, pdv_join(s), &first, "the busiest replica");
}

static void mismatch(pdv_scope *s, const trial *t) {
  pdv_scope *attempt = pdv_scope_nest(s);
  pdv_allreduce(attempt, own_values(s, t, PDV_FLOAT32, pdv_scope_replica(s) ? 3 : 4), PDV_SUM);
  expect_error(s, pdv_scope_close(attempt), PDV_FAILED_PRECONDITION);
  allreduce(s, t, PDV_FLOAT32, PDV_SUM, USUAL_COUNT);
}

const contract collective_contracts[] = {
    {"sum", sum_sizes, .suspect = COMBINES, .ops = "allreduce"},
    {"mean-min-max-prod", reductions, .suspect = COMBINES},
    {"every-dtype", dtypes, .suspect = COMBINES},
    {"scaled", scaled, .suspect = "`combine` ignores an operand's `scale`, or `postscale`"},
    {"adasum", adasum, .suspect = COMBINES},
    {"weighted", weighted,
     .suspect = "`combine` ignores `scale` or `divisor`, or reads an absent operand"},
    {"nan-wins", nan_wins, .suspect = "`combine` drops NaN, as C's fmin and fmax do"},
    {"late-input", late_input,
     .suspect = "`combine` or `copy` leaves work off the queue that it was given"},
    {"grouped", grouped, .suspect = COMBINES, .ops = "grouped"},
    {"reducescatter", reducescatter, .suspect = COMBINES, .ops = "reducescatter"},
    {"allgather", allgather, .suspect = MOVES, .ops = "allgather"},
    {"broadcast", broadcast, .suspect = MOVES, .ops = "broadcast"},
    {"alltoall", alltoall, .suspect = MOVES, .ops = "alltoall"},
    {"ring", ring, .suspect = MOVES, .ops = "send recv"},
    {"join", join, .suspect = "`combine` cannot leave an operand out", .ops = "barrier join"},
    {"mismatch", mismatch, .suspect = COMBINES},
    {0},
};
