/* The kernels that only move elements, and so know only their size. */
#include "cuda/ops/copy.h"
#include "cuda/ops/quads.cuh"

KERNEL pdvi_copy(const pdvi_copy_args args) {
  spot<1> spots[PDVI_COPY_QUADS];
  if (!find_spots(args.tiling, spots)) return;
  with_size<ALL_SIZES>(args.out.size, [&](auto empty) {
    typedef decltype(empty) P;
    P x[PDVI_COPY_QUADS];
    UNROLLED(q, PDVI_COPY_QUADS) {
      x[q] =
          P::load(args.inputs[0], spots[q].offsets[0], args.tiling.row.strides[0], spots[q].length);
    }
    UNROLLED(q, PDVI_COPY_QUADS) x[q].store(args.out, spots[q].out, 1, spots[q].length);
  });
}

KERNEL pdvi_where(const pdvi_copy_args args) {
  enum { CONDITION, X, Y, OPERANDS };
  spot<OPERANDS> spots[PDVI_WHERE_QUADS];
  if (!find_spots(args.tiling, spots)) return;
  auto load = [&](auto empty, int input, int q) {
    return decltype(empty)::load(args.inputs[input], spots[q].offsets[input],
                                 args.tiling.row.strides[input], spots[q].length);
  };
  packed<sizeof(bool)> condition[PDVI_WHERE_QUADS];
  UNROLLED(q, PDVI_WHERE_QUADS) condition[q] = load(packed<sizeof(bool)>{}, CONDITION, q);
  with_size<ALL_SIZES>(args.out.size, [&](auto empty) {
    decltype(empty) x[PDVI_WHERE_QUADS];
    decltype(empty) y[PDVI_WHERE_QUADS];
    UNROLLED(q, PDVI_WHERE_QUADS) {
      x[q] = load(empty, X, q);
      y[q] = load(empty, Y, q);
    }
    UNROLLED(q, PDVI_WHERE_QUADS) {
      auto chosen = empty;
      UNROLLED(i, PDVI_QUAD) chosen.put(i, condition[q].get(i) ? x[q].get(i) : y[q].get(i));
      chosen.store(args.out, spots[q].out, 1, spots[q].length);
    }
  });
}

/* A square turns in shared memory, so that warps both read and write along rows. Its extra column
 * puts the elements of a column in different banks. */
KERNEL pdvi_transpose(const pdvi_transpose_args args) {
  enum { FROM, TO, WARPS = PDVI_BLOCK / PDVI_SQUARE, TURNS = PDVI_SQUARE / WARPS };
  __shared__ uint64_t square[PDVI_SQUARE][PDVI_SQUARE + 1];
  int64_t matrix = blockIdx.x;
  int64_t left = divide(matrix, args.squares_across) * PDVI_SQUARE;
  int64_t top = divide(matrix, args.squares_down) * PDVI_SQUARE;
  int64_t from_pitch = args.row.strides[FROM];
  int64_t to_pitch = args.column.strides[TO];
  int64_t corners[2] = {left * from_pitch + top, top * to_pitch + left};
  add_offsets(args.matrices, matrix, corners);
  int64_t width = args.row.length - left;
  int64_t height = args.column.length - top;
  int lane = threadIdx.x % PDVI_SQUARE;
  int warp = threadIdx.x / PDVI_SQUARE;

  with_size<ALL_SIZES>(args.x.size, [&](auto empty) {
    typedef typename decltype(empty)::bits bits;
    const bits *x = (const bits *)args.x.data + corners[FROM] + lane;
    bits loaded[TURNS] = {};
    UNROLLED(turn, TURNS) {
      int line = turn * WARPS + warp;
      if (line < width && lane < height) loaded[turn] = x[line * from_pitch];
    }
    UNROLLED(turn, TURNS) square[turn * WARPS + warp][lane] = loaded[turn];
    __syncthreads();
    bits *out = (bits *)args.out.data + corners[TO] + lane;
    UNROLLED(turn, TURNS) {
      int line = turn * WARPS + warp;
      if (line < height && lane < width) out[line * to_pitch] = (bits)square[lane][line];
    }
  });
}
