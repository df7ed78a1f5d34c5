#include "cuda/ops/layout.h"

/* A lane gets this many loads before a column gets more lanes. */
enum { LOADS_A_LANE = 4 };

/* So many neighbouring columns make whole transactions of memory. */
enum { COALESCED_COLUMN_BITS = 3 };

/* Rounded up. */
static int logarithm(int64_t value) { return value > 1 ? 64 - __builtin_clzll(value - 1) : 0; }

static int lesser(int a, int b) { return a < b ? a : b; }

pdvi_divisor pdvi_divisor_of(int64_t value) {
  __extension__ typedef unsigned __int128 uint128;
  int shift = logarithm(value);
  uint64_t excess = (1ULL << shift) - value;
  return (pdvi_divisor){value, (uint64_t)(((uint128)excess << 64) / (uint64_t)value) + 1, shift};
}

static void plan_places(const pdvi_walk_axis *axes, int rank, pdvi_places *out_places) {
  out_places->rank = rank;
  for (int a = 0; a < rank; a++) {
    const pdvi_walk_axis *axis = &axes[rank - 1 - a];
    out_places->axes[a].length = pdvi_divisor_of(axis->length);
    for (int i = 0; i < PDVI_WALK_OPERANDS; i++) out_places->axes[a].strides[i] = axis->strides[i];
  }
}

void pdvi_plan_places(const pdvi_walk *walk, pdvi_places *out_places) {
  plan_places(walk->axes, walk->rank, out_places);
}

void pdvi_plan_tiling(const pdvi_walk *walk, pdvi_tiling *out_tiling) {
  out_tiling->row = walk->axes[walk->rank - 1];
  out_tiling->out_pitch = out_tiling->row.length;
  out_tiling->quad_count = pdvi_divide_up(out_tiling->row.length, PDVI_QUAD);
  out_tiling->row_quads = pdvi_divisor_of(out_tiling->quad_count);
  for (int a = 0; a < walk->rank - 1; a++) out_tiling->quad_count *= walk->axes[a].length;
  plan_places(walk->axes, walk->rank - 1, &out_tiling->rows);
}

void pdvi_plan_dense_tiling(int64_t count, pdvi_tiling *out_tiling) {
  pdvi_walk walk;
  walk.rank = 1;
  walk.axes[0] = (pdvi_walk_axis){count, {1, 1, 1}};
  pdvi_plan_tiling(&walk, out_tiling);
}

pdvi_teams pdvi_plan_teams(int64_t lines, int64_t columns, int64_t loads) {
  int block_bits = logarithm(PDVI_BLOCK);
  int lane_bits = lesser(logarithm(pdvi_divide_up(loads, LOADS_A_LANE)),
                         block_bits - lesser(logarithm(columns), COALESCED_COLUMN_BITS));
  int column_bits = lesser(logarithm(columns), block_bits - lane_bits);
  return (pdvi_teams){lines, columns, pdvi_divisor_of(pdvi_divide_up(columns, 1 << column_bits)),
                      column_bits, lane_bits};
}
