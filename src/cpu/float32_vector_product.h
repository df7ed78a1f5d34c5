/* The product of a float32 matrix and a vector, which reads the matrix once and in order. Tiles
 * would spend longer on packing it. As there, no result depends on the vector's width. */
#ifndef PDVI_CPU_FLOAT32_VECTOR_PRODUCT_H
#define PDVI_CPU_FLOAT32_VECTOR_PRODUCT_H

#include "cpu/real_loops.h"

static inline int64_t at_most(int64_t most, int64_t x) { return x < most ? x : most; }

static inline __attribute__((always_inline)) void add_rows(real *sums, const float *factors,
                                                           const float *rows, int64_t stride,
                                                           int64_t columns, const int count) {
  for (int64_t j = 0; j < columns; j += WIDTH, sums++) {
    real sum = *sums;
#pragma GCC unroll 4
    for (int r = 0; r < count; r++)
      sum = real_fma(factors[r] - (real){0}, load(rows + r * stride, j, columns), sum);
    *sums = sum;
  }
}

/* x times a [depth, length] matrix, in the chains that a tile would use. */
static void combine_rows(float *out, const float *x, const float *matrix, int64_t length,
                         int64_t depth, real *sums) {
  enum { MOST_COLUMNS = 4096 }; /* whose sums stay in the first-level cache */
  _Static_assert(MOST_COLUMNS <= PDVI_PANEL_DEPTH * PDVI_PANEL_COLUMNS, "the panel is too small");
  for (int64_t left = 0; left < length; left += MOST_COLUMNS) {
    int64_t columns = at_most(MOST_COLUMNS, length - left);
    for (int64_t front = 0; front < depth; front += PDVI_PANEL_DEPTH) {
      int64_t end = at_most(depth, front + PDVI_PANEL_DEPTH);
      for (int64_t j = 0; j < columns; j += WIDTH) sums[j / WIDTH] = real_of(0);
      int64_t i = front;
      for (; i + 4 <= end; i += 4)
        add_rows(sums, x + i, matrix + i * length + left, length, columns, 4);
      for (; i < end; i++) add_rows(sums, x + i, matrix + i * length + left, length, columns, 1);
      for (int64_t j = 0; j < columns; j += WIDTH) {
        if (front) sums[j / WIDTH] += load(out + left, j, columns);
        store(out + left, j, columns, sums[j / WIDTH]);
      }
    }
  }
}

/* Lane i chains products i, i + 16 and so on, and the lanes are then folded as in any sum. */
static inline float dot_block(const float *x, const float *y, int64_t count) {
  real lanes[FOLD_VECTORS];
  for (int v = 0; v < FOLD_VECTORS; v++) lanes[v] = real_of(0);
  for (int64_t i = 0; i < count; i += FOLD_LANES)
    for (int v = 0; v < FOLD_VECTORS; v++) {
      int64_t at = at_most(count, i + v * WIDTH);
      lanes[v] = real_fma(load(x, at, count), load(y, at, count), lanes[v]);
    }
  return fold_block(real_add, 0, FOLD_LANES, (const float *)lanes);
}

/* A [length, depth] matrix times x. */
static void dot_rows(float *out, const float *x, const float *matrix, int64_t length,
                     int64_t depth) {
  enum { BLOCK = FOLD_LANES * PDVI_PANEL_DEPTH };
  for (int64_t j = 0; j < length; j++, matrix += depth) {
    float sum = -0.0F;
    for (int64_t i = 0; i < depth; i += BLOCK)
      sum += dot_block(x + i, matrix + i, at_most(BLOCK, depth - i));
    out[j] = sum;
  }
}

#endif
