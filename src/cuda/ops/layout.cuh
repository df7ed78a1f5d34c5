/* Where a thread works, by the plans of layout.h. */
#ifndef PDVI_CUDA_OPS_LAYOUT_CUH
#define PDVI_CUDA_OPS_LAYOUT_CUH

#include "base/inline.h"
#include "cuda/ops/layout.h"

/* An array stays in registers only if all its indices are constants. */
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

#define KERNEL extern "C" __global__ __launch_bounds__(PDVI_BLOCK) void

__extension__ typedef unsigned __int128 uint128;

PDVI_INLINE int64_t thread_number() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

/* How many of a quad's elements exist, if `left` are left from its first on. */
PDVI_INLINE int quad_length(int64_t left) {
  return left >= PDVI_QUAD ? PDVI_QUAD : left > 0 ? (int)left : 0;
}

/* Divides a number that is not negative in place, and returns the remainder. */
PDVI_INLINE int64_t divide(int64_t &number, const pdvi_divisor &divisor) {
  uint64_t dividend = number;
  uint64_t high = (uint64_t)((uint128)dividend * divisor.multiplier >> 64);
  number = (int64_t)((high + dividend) >> (int)divisor.shift);
  return (int64_t)dividend - number * divisor.value;
}

template <int OPERANDS>
PDVI_INLINE void add_offsets(const pdvi_places &places, int64_t position,
                             int64_t (&offsets)[OPERANDS]) {
#pragma unroll 1
  for (int a = 0; a < (int)places.rank; a++) {
    int64_t index = divide(position, places.axes[a].length);
    UNROLLED(i, OPERANDS) offsets[i] += index * places.axes[a].strides[i];
  }
}

/* Where a quad starts in each operand and in the result. Beyond the last one, its length is 0. */
template <int OPERANDS> struct spot {
  int64_t offsets[OPERANDS];
  int64_t out;
  int length;
};

/* A thread's quads lie a block apart, so that each load of a warp covers one stretch of memory. */
template <int QUADS> PDVI_INLINE int64_t quad_number(int q) {
  return (int64_t)blockIdx.x * QUADS * blockDim.x + (q * blockDim.x + threadIdx.x);
}

/* False if the thread has none. */
template <int QUADS, int OPERANDS>
PDVI_INLINE bool find_spots(const pdvi_tiling &tiling, spot<OPERANDS> (&spots)[QUADS]) {
  if (quad_number<QUADS>(0) >= tiling.quad_count) return false;
  UNROLLED(q, QUADS) {
    int64_t number = quad_number<QUADS>(q);
    int64_t row = 0;
    int64_t column = number * PDVI_QUAD;
    spots[q] = {};
    if (tiling.rows.rank > 0) {
      row = number;
      column = divide(row, tiling.row_quads) * PDVI_QUAD;
      add_offsets(tiling.rows, row, spots[q].offsets);
    }
    UNROLLED(i, OPERANDS) spots[q].offsets[i] += column * tiling.row.strides[i];
    spots[q].out = row * tiling.out_pitch + column;
    spots[q].length = number < tiling.quad_count ? quad_length(tiling.row.length - column) : 0;
  }
  return true;
}

/* A thread's place in its team. One that is idle must still come to the team's barriers. */
struct seat {
  int64_t line, column;
  int lane, lanes;
  bool is_idle;
};

PDVI_INLINE seat find_seat(const pdvi_teams &teams) {
  seat at;
  at.lanes = 1 << teams.lane_bits;
  at.lane = (int)(threadIdx.x >> teams.column_bits) & (at.lanes - 1);
  at.line = thread_number() >> (teams.column_bits + teams.lane_bits);
  at.column = divide(at.line, teams.teams_in_line) << teams.column_bits |
              (threadIdx.x & ((1U << teams.column_bits) - 1));
  at.is_idle = at.line >= teams.lines || at.column >= teams.columns;
  return at;
}

/* Combines the values of a column's lanes over a fixed tree, and gives each lane the result. */
template <typename T, typename F>
PDVI_INLINE T combine_lanes(const pdvi_teams &teams, const seat &at, T value, F combine) {
  __shared__ T values[PDVI_BLOCK];
  if (at.lanes == 1) return value;
  values[threadIdx.x] = value;
  __syncthreads();
#pragma unroll 1
  for (int half = at.lanes / 2; half > 0; half /= 2) {
    if (at.lane < half) {
      value = combine(value, values[threadIdx.x + (half << teams.column_bits)]);
      values[threadIdx.x] = value;
    }
    __syncthreads();
  }
  value = values[threadIdx.x - (at.lane << teams.column_bits)];
  __syncthreads();
  return value;
}

#endif
