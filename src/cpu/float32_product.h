/* The product of float32 matrices, for instruction sets with a fused multiply-add.
 *
 * A BLAS picks its kernel by the processor's model, so its bits differ between machines, and on a
 * model that it does not know it may use no vectors at all. Here a tile's element is the sum, in
 * order, of chains of PDVI_PANEL_DEPTH fused multiply-adds, whatever the vector's width.
 *
 * The includer also defines real_fma, and TILE_VECTORS to suit its number of registers. */
#ifndef PDVI_CPU_FLOAT32_PRODUCT_H
#define PDVI_CPU_FLOAT32_PRODUCT_H

#include <xmmintrin.h>

#include "cpu/float32_vector_product.h"

/* A tile of the result stays in registers, a panel of b in the first-level cache, and a band of a's
 * rows in the second. */
enum { TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * WIDTH, BAND_ROWS = 86 * TILE_ROWS };

_Static_assert((int)TILE_COLUMNS <= (int)PDVI_PANEL_COLUMNS, "the panel is too narrow");

/* A band of a, times a panel of b. */
typedef struct block {
  int64_t rows, columns, depth;
  const float *a;
  int64_t a_row_stride, a_depth_stride;
  const float *panel; /* [depth, TILE_COLUMNS] */
  float *out;
  int64_t out_stride;
  bool adds;
} block;

/* Rows past the band's end repeat its last, and are not stored. */
static inline __attribute__((always_inline)) void multiply_tile(const block *b, int64_t top,
                                                                const int vectors) {
  const float *a[TILE_ROWS];
  float *out[TILE_ROWS];
  real sums[TILE_ROWS][TILE_VECTORS];
  for (int r = 0; r < TILE_ROWS; r++) {
    int64_t row = at_most(b->rows - 1, top + r);
    a[r] = b->a + row * b->a_row_stride;
    out[r] = b->out + row * b->out_stride;
    for (int v = 0; v < vectors; v++) {
      sums[r][v] = real_of(0);
      __builtin_prefetch(out[r] + v * WIDTH, 1);
    }
  }
  const real *line = (const real *)b->panel;
  const real *end = line + b->depth * TILE_VECTORS;
  int64_t at = 0;
  do {
#pragma GCC unroll 6
    for (int r = 0; r < TILE_ROWS; r++) {
      real factor = a[r][at] - (real){0};
      for (int v = 0; v < vectors; v++) sums[r][v] = real_fma(factor, line[v], sums[r][v]);
    }
    at += b->a_depth_stride;
  } while ((line += TILE_VECTORS) < end);

#pragma GCC unroll 6
  for (int r = 0; r < TILE_ROWS; r++) {
    if (top + r >= b->rows) break;
#pragma GCC unroll 4
    for (int v = 0; v < vectors; v++) {
      int64_t count = v < vectors - 1 ? TILE_COLUMNS : b->columns;
      if (b->adds) sums[r][v] += load(out[r], v * WIDTH, count);
      store(out[r], v * WIDTH, count, sums[r][v]);
    }
  }
}

/* One copy of the tile's code for each number of vectors, so that its sums are registers. */
static void multiply_block(const block b) {
#pragma GCC unroll 4
  for (int vectors = 1; vectors <= TILE_VECTORS; vectors++) {
    if (vectors != (b.columns + WIDTH - 1) / WIDTH) continue;
    for (int64_t top = 0; top < b.rows; top += TILE_ROWS) multiply_tile(&b, top, vectors);
  }
}

/* Both fill a line's last vector with zeros. */
static void pack(float *panel, const float *b, int64_t stride, int64_t depth, int64_t columns) {
  for (int64_t i = 0; i < depth; i++, panel += TILE_COLUMNS, b += stride)
    for (int64_t j = 0; j < columns; j += WIDTH) *(real *)(panel + j) = load(b, j, columns);
}

static void pack_transposed(float *panel, const float *b, int64_t stride, int64_t depth,
                            int64_t columns) {
  for (int64_t i = 0; columns % WIDTH && i < depth; i++)
    ((real *)panel)[i * TILE_VECTORS + columns / WIDTH] = real_of(0);
  int64_t square_columns = columns / 4 * 4;
  int64_t square_depth = depth / 4 * 4;
  for (int64_t j = 0; j < square_columns; j += 4) {
    for (int64_t i = 0; i < square_depth; i += 4) {
      __m128 square[4];
      for (int r = 0; r < 4; r++) square[r] = _mm_loadu_ps(b + (j + r) * stride + i);
      _MM_TRANSPOSE4_PS(square[0], square[1], square[2], square[3]);
      for (int r = 0; r < 4; r++) _mm_store_ps(panel + (i + r) * TILE_COLUMNS + j, square[r]);
    }
  }
  for (int64_t j = 0; j < columns; j++)
    for (int64_t i = j < square_columns ? square_depth : 0; i < depth; i++)
      panel[i * TILE_COLUMNS + j] = b[j * stride + i];
}

static void multiply_by_tiles(const pdvi_product *p, float *out, const float *a, const float *b,
                              float *panel) {
  block part = {.a_row_stride = p->transpose_a ? 1 : p->k,
                .a_depth_stride = p->transpose_a ? p->m : 1,
                .panel = panel,
                .out_stride = p->n};
  for (int64_t top = 0; top < p->m; top += BAND_ROWS) {
    part.rows = at_most(BAND_ROWS, p->m - top);
    for (int64_t front = 0; front < p->k; front += PDVI_PANEL_DEPTH) {
      part.depth = at_most(PDVI_PANEL_DEPTH, p->k - front);
      part.a = a + top * part.a_row_stride + front * part.a_depth_stride;
      part.adds = front > 0;
      for (int64_t left = 0; left < p->n; left += TILE_COLUMNS) {
        part.columns = at_most(TILE_COLUMNS, p->n - left);
        part.out = out + top * p->n + left;
        if (p->transpose_b)
          pack_transposed(panel, b + left * p->k + front, p->k, part.depth, part.columns);
        else
          pack(panel, b + front * p->n + left, p->n, part.depth, part.columns);
        multiply_block(part);
      }
    }
  }
}

/* Only dot_rows sums in another order than a tile, and the number of rows does not choose it. */
static void multiply(const pdvi_product *p, float *out, const float *a, const float *b,
                     float *panel) {
  if (p->n == 1 && !p->transpose_a)
    dot_rows(out, b, a, p->m, p->k);
  else if (p->n == 1)
    combine_rows(out, b, a, p->m, p->k, (real *)panel);
  else if (p->m == 1 && !p->transpose_b)
    combine_rows(out, a, b, p->n, p->k, (real *)panel);
  else
    multiply_by_tiles(p, out, a, b, panel);
}

#endif
