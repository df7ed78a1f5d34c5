/* The loops for floats, compiled once for each precision and instruction set.
 *
 * The includer defines `scalar`, a vector `real` of them, a vector `real_bits` of integers as wide,
 * load_first and store_first for fewer elements than a vector, and the maths of real_formulas.h
 * from real_sqrt on. A loop's tail is a partial vector that runs the same instructions as the rest,
 * and sums use the same lanes at every width, so neither can change a result. */
#ifndef PDVI_CPU_REAL_LOOPS_H
#define PDVI_CPU_REAL_LOOPS_H

#include <math.h>
#include <string.h>

#include "cpu/loops.h"

enum { WIDTH = sizeof(real) / sizeof(scalar) };

/* Subtracting zero spreads a number over a vector and, unlike adding it, keeps -0. */
static inline real real_of(double number) { return (scalar)number - (real){0}; }

static inline real real_select(real_bits mask, real if_true, real if_false) {
  return (real)((mask & (real_bits)if_true) | (~mask & (real_bits)if_false));
}

static inline real real_abs(real x) { return (real)((real_bits)x & ~(real_bits)real_of(-0.0)); }

#include "ops/real_formulas.h"

/* The vector at element `at` of `count`, padded with zeros. */
static inline real load(const void *elements, int64_t at, int64_t count) {
  const scalar *first = (const scalar *)elements + at;
  if (__builtin_expect(count - at < WIDTH, 0)) return load_first(first, (int)(count - at));
  real vector;
  memcpy(&vector, first, sizeof vector);
  return vector;
}

static inline void store(void *elements, int64_t at, int64_t count, real vector) {
  scalar *first = (scalar *)elements + at;
  if (__builtin_expect(count - at < WIDTH, 0))
    store_first(first, (int)(count - at), vector);
  else
    memcpy(first, &vector, sizeof vector);
}

#define MAP_LOOP(ID, name, form, dtypes, summary)                                     \
  static void map_##name(int64_t count, void *out, const void *x, const void *y) {    \
    (void)y;                                                                          \
    for (int64_t i = 0; i < count; i += WIDTH)                                        \
      store(out, i, count,                                                            \
            real_##name(PDVI_OPERANDS_##form(load(x, i, count), load(y, i, count)))); \
  }
PDVI_FORMULAS(MAP_LOOP)

enum { FOLD_LANES = 16, FOLD_VECTORS = FOLD_LANES / WIDTH, FOLD_BLOCK = 512 };

/* Lane i takes elements i, i + 16 and so on; then the upper half of the lanes is folded onto the
 * lower until one is left. `neutral` fills the lanes beyond the last element. */
static inline __attribute__((always_inline)) scalar
fold_block(real (*combine)(real, real), double neutral, int64_t count, const scalar *x) {
  static const scalar lane_numbers[FOLD_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                  8, 9, 10, 11, 12, 13, 14, 15};
  real lanes[FOLD_VECTORS];
  for (int v = 0; v < FOLD_VECTORS; v++) lanes[v] = real_of(neutral);
  for (; count >= FOLD_LANES; count -= FOLD_LANES, x += FOLD_LANES)
    for (int v = 0; v < FOLD_VECTORS; v++)
      lanes[v] = combine(lanes[v], load(x, v * WIDTH, FOLD_LANES));
  for (int v = 0; v < FOLD_VECTORS && v * WIDTH < count; v++) {
    real_bits is_element = load(lane_numbers, v * WIDTH, FOLD_LANES) < (scalar)count;
    lanes[v] = real_select(is_element, combine(lanes[v], load(x, v * WIDTH, count)), lanes[v]);
  }
  for (int half = FOLD_VECTORS / 2; half > 0; half /= 2)
    for (int v = 0; v < half; v++) lanes[v] = combine(lanes[v], lanes[v + half]);
#pragma GCC unroll 4 /* so that each exchange of lanes is one instruction */
  for (int level = 1; level <= __builtin_ctz(WIDTH); level++) {
    int half = WIDTH >> level;
    real upper = lanes[0];
    for (int lane = 0; lane < WIDTH; lane++) upper[lane] = lanes[0][lane ^ half];
    lanes[0] = combine(lanes[0], upper);
  }
  return lanes[0][0];
}

/* Pairwise over blocks, so that a sum's error grows with the logarithm of its length. */
#define FOLD_LOOP(name, neutral)                                                \
  static scalar name##_of(int64_t count, const scalar *x) {                     \
    if (count <= FOLD_BLOCK) return fold_block(real_##name, neutral, count, x); \
    int64_t half = (count + FOLD_BLOCK - 1) / FOLD_BLOCK / 2 * FOLD_BLOCK;      \
    real first = real_of(name##_of(half, x));                                   \
    return real_##name(first, real_of(name##_of(count - half, x + half)))[0];   \
  }                                                                             \
  static void fold_##name(int64_t count, void *out, const void *x) {            \
    *(scalar *)out = name##_of(count, x);                                       \
  }
FOLD_LOOP(add, -0.0)
FOLD_LOOP(maximum, -INFINITY)
FOLD_LOOP(minimum, INFINITY)

static int64_t argmax(int64_t count, const void *elements) {
  const scalar *x = elements;
  scalar greatest = maximum_of(count, x);
  int64_t first = 0;
  while (x[first] != greatest && !isnan(x[first])) first++;
  return first;
}

/* Writes exp(x - greatest), which cannot overflow, and returns the sum. */
static scalar shifted_exp(const pdvi_row *row, scalar greatest) {
  int64_t count = row->count;
  for (int64_t i = 0; i < count; i += WIDTH)
    store(row->out, i, count, real_exp(load(row->x, i, count) - greatest));
  return add_of(count, row->out);
}

static void softmax(const pdvi_row *row) {
  int64_t count = row->count;
  scalar total = shifted_exp(row, maximum_of(count, row->x));
  for (int64_t i = 0; i < count; i += WIDTH)
    store(row->out, i, count, load(row->out, i, count) / total);
}

static void log_softmax(const pdvi_row *row) {
  int64_t count = row->count;
  scalar greatest = maximum_of(count, row->x);
  real log_total = real_log(real_of(shifted_exp(row, greatest)));
  for (int64_t i = 0; i < count; i += WIDTH)
    store(row->out, i, count, load(row->x, i, count) - greatest - log_total);
}

static void cross_entropy(const pdvi_row *row) {
  const scalar *x = row->x;
  scalar greatest = maximum_of(row->count, x);
  real log_total = real_log(real_of(shifted_exp(row, greatest)));
  *(scalar *)row->out = log_total[0] - (x[row->label] - greatest);
}

static void cross_entropy_grad(const pdvi_row *row) {
  int64_t count = row->count;
  scalar *out = row->out;
  scalar upstream = *(const scalar *)row->upstream;
  scalar total = shifted_exp(row, maximum_of(count, row->x));
  scalar at_label = (out[row->label] / total - 1) * upstream;
  for (int64_t i = 0; i < count; i += WIDTH)
    store(out, i, count, load(out, i, count) / total * upstream);
  out[row->label] = at_label;
}

/* The variance takes a second pass, because one pass loses it all when the mean is large. */
static void layer_norm(const pdvi_row *row) {
  int64_t count = row->count;
  scalar mean = add_of(count, row->x) / (scalar)count;
  for (int64_t i = 0; i < count; i += WIDTH) {
    real centered = load(row->x, i, count) - mean;
    store(row->out, i, count, centered * centered);
  }
  scalar variance = add_of(count, row->out) / (scalar)count;
  real gain = 1 / real_sqrt(variance + real_of(row->epsilon));
  for (int64_t i = 0; i < count; i += WIDTH) {
    real normal = (load(row->x, i, count) - mean) * gain;
    store(row->out, i, count, normal * load(row->scale, i, count) + load(row->bias, i, count));
  }
}

static void sgd(int64_t count, void *weights, const void *gradient, double rate) {
  for (int64_t i = 0; i < count; i += WIDTH)
    store(weights, i, count,
          real_sgd(load(weights, i, count), load(gradient, i, count), real_of(rate)));
}

static void adam(int64_t count, void *weights, void *m, void *v, const void *gradient,
                 const pdvi_adam *constants) {
  const real_adam_step step = real_adam_step_of(constants);
  for (int64_t i = 0; i < count; i += WIDTH) {
    real first = load(m, i, count);
    real second = load(v, i, count);
    real weight =
        real_adam(&step, load(weights, i, count), load(gradient, i, count), &first, &second);
    store(m, i, count, first);
    store(v, i, count, second);
    store(weights, i, count, weight);
  }
}

#define MAP_ENTRY(ID, name, form, dtypes, summary) [PDVI_##ID] = map_##name,

/* The members of a pdvi_loops that this file provides. */
#define REAL_LOOPS                                                                               \
  .size = sizeof(scalar), .map = {PDVI_FORMULAS(MAP_ENTRY)},                                     \
  .fold = {[PDVI_ADD] = fold_add, [PDVI_MAXIMUM] = fold_maximum, [PDVI_MINIMUM] = fold_minimum}, \
  .argmax = argmax,                                                                              \
  .row = {[PDVI_SOFTMAX] = softmax,                                                              \
          [PDVI_LOG_SOFTMAX] = log_softmax,                                                      \
          [PDVI_LAYER_NORM] = layer_norm,                                                        \
          [PDVI_CROSS_ENTROPY] = cross_entropy,                                                  \
          [PDVI_CROSS_ENTROPY_GRAD] = cross_entropy_grad},                                       \
  .sgd = sgd, .adam = adam

#endif
