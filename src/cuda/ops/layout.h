/* How a launch deals its elements out to threads. The host plans it, and kernels follow the plan.
 *
 * The unit is a quad: up to four neighbours in a row, which one vector instruction moves where the
 * address allows. Quads are cut by position, so no result depends on an address. */
#ifndef PDVI_CUDA_OPS_LAYOUT_H
#define PDVI_CUDA_OPS_LAYOUT_H

#include "ops/shapes.h"
#include "ops/walk.h"

enum { PDVI_QUAD = 4, PDVI_WARP = 32, PDVI_BLOCK = 256 };

typedef struct pdvi_operand {
  void *data;
  pdv_dtype dtype;
  int32_t size; /* of an element */
} pdvi_operand;

/* GPUs divide in software, so kernels multiply instead (Granlund and Montgomery, 1994). */
typedef struct pdvi_divisor {
  int64_t value;
  uint64_t multiplier;
  int64_t shift;
} pdvi_divisor;

/* A walk that can be entered at any position. Its axes run from the innermost out. */
typedef struct pdvi_places {
  int64_t rank;
  struct {
    pdvi_divisor length;
    int64_t strides[PDVI_WALK_OPERANDS];
  } axes[PDV_MAX_RANK - 1];
} pdvi_places;

/* A walk whose rows are cut into quads. */
typedef struct pdvi_tiling {
  int64_t quad_count;
  pdvi_divisor row_quads;
  pdvi_walk_axis row;
  int64_t out_pitch; /* from one row of the result to the next */
  pdvi_places rows;
} pdvi_tiling;

/* Threads that work along lines, each line having a number of columns. A team is part of one block,
 * and takes neighbouring columns of one line; the lanes of a column share out its length. */
typedef struct pdvi_teams {
  int64_t lines, columns;
  pdvi_divisor teams_in_line;
  int32_t column_bits, lane_bits; /* the logarithms of a team's columns and lanes */
} pdvi_teams;

static inline int64_t pdvi_divide_up(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}

static inline pdvi_operand pdvi_operand_at(void *data, pdv_dtype dtype) {
  pdvi_operand operand = {data, dtype, (int32_t)pdv_dtype_size(dtype)};
  return operand;
}

static inline pdvi_operand pdvi_operand_of(const pdv_array *array) {
  return pdvi_operand_at(array->data, array->dtype);
}

/* None of these takes an empty shape. */
pdvi_divisor pdvi_divisor_of(int64_t value);
void pdvi_plan_places(const pdvi_walk *walk, pdvi_places *out_places); /* below the greatest rank */
void pdvi_plan_tiling(const pdvi_walk *walk, pdvi_tiling *out_tiling);
void pdvi_plan_dense_tiling(int64_t count, pdvi_tiling *out_tiling);

/* For lines that take `loads` loads a column. It depends on nothing else, and so neither does the
 * order in which a team adds. */
pdvi_teams pdvi_plan_teams(int64_t lines, int64_t columns, int64_t loads);

#endif
