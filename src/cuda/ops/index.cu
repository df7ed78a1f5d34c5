/* The kernels of gather and scatter_add. */
#include "cuda/ops/index.cuh"
#include "cuda/ops/quads.cuh"
#include "ops/formulas.h"

KERNEL pdvi_resolve_indices(const pdvi_resolve_args args) {
  int64_t position = thread_number();
  if (position >= args.indices.count) return;
  int64_t index = resolve_index(args.indices, position);
  if (args.out) args.out[position] = index;
}

/* An index out of range gathers zeros. */
KERNEL pdvi_gather(const pdvi_gather_args args) {
  enum { X, INDICES, OPERANDS };
  spot<OPERANDS> spots[PDVI_GATHER_QUADS];
  if (!find_spots(args.tiling, spots)) return;
  int64_t indices[PDVI_GATHER_QUADS];
  UNROLLED(q, PDVI_GATHER_QUADS) {
    indices[q] = spots[q].length > 0 ? resolve_index(args.indices, spots[q].offsets[INDICES]) : -1;
  }
  with_size<ALL_SIZES>(args.x.size, [&](auto empty) {
    decltype(empty) x[PDVI_GATHER_QUADS] = {};
    UNROLLED(q, PDVI_GATHER_QUADS) {
      int64_t at = spots[q].offsets[X] + indices[q] * args.tiling.row.length;
      if (indices[q] >= 0) x[q] = empty.load(args.x, at, 1, spots[q].length);
    }
    UNROLLED(q, PDVI_GATHER_QUADS) x[q].store(args.out, spots[q].out, 1, spots[q].length);
  });
}

template <typename T>
PDVI_INLINE void add_update(const pdvi_scatter_args &args, int64_t to, int64_t from) {
  store_value(args.out, to, load_value<T>(args.out, to) + load_value<T>(args.updates, from));
}

/* Each element of the result has one owner, chosen by the low bits of its index. An owner reads all
 * the indices and adds the updates that are its own, so they are added in order. */
KERNEL pdvi_scatter_add(const pdvi_scatter_args args) {
  int64_t outer = thread_number();
  int64_t column = divide(outer, args.inner);
  int64_t owner = divide(outer, args.owners);
  if (outer >= args.outer) return;
  pdv_dtype arithmetic = pdvi_arithmetic_dtype(args.out.dtype);
  for (int64_t first = 0; first < args.index_count; first += PDVI_QUAD) {
    int length = quad_length(args.index_count - first);
    auto indices = packed<sizeof(int64_t)>::load(args.indices, first, 1, length);
    UNROLLED(i, PDVI_QUAD) {
      int64_t index = (int64_t)indices.get(i);
      if (i >= length || index < 0 || (index & (args.owners.value - 1)) != owner) continue;
      int64_t to = (outer * args.length + index) * args.inner.value + column;
      int64_t from = (outer * args.index_count + first + i) * args.inner.value + column;
      if (arithmetic == PDV_FLOAT32)
        add_update<float>(args, to, from);
      else if (arithmetic == PDV_FLOAT64)
        add_update<double>(args, to, from);
      else
        add_update<uint64_t>(args, to, from);
    }
  }
}
