/* The op `chain`. The running value stays in registers, and all threads take the same branches on
 * the links. A thread stores only after its last load, so the result may replace an input. */
#include "cuda/ops/chain.h"
#include "cuda/ops/formulas.cuh"

/* The input's elements for the result's quad that starts at `position`. */
template <typename real>
PDVI_INLINE quad<real> load_input(const pdvi_chain_input &input, int64_t position, int64_t count) {
  typedef packed<sizeof(real)> packed_reals;
  const int64_t period = input.period.value;
  const int length = quad_length(count - position);
  int64_t at = period == count ? position : period == 1 ? 0 : divide(position, input.period);
  packed_reals loaded = {};
  if (period == 1 || at + length <= period) {
    loaded = packed_reals::load(input.operand, at, period > 1, length);
  } else {
    UNROLLED(i, PDVI_QUAD) {
      loaded.put(i, ((const typename packed_reals::bits *)input.operand.data)[at]);
      if (++at == period) at = 0;
    }
  }
  return loaded.template unpack<real>(input.operand.dtype);
}

template <typename real, int QUADS> PDVI_INLINE void run_chain(const pdvi_chain_args &args) {
  int64_t positions[QUADS];
  /* A quad beyond the end is put at the end, where its length is 0. */
  UNROLLED(q, QUADS) {
    int64_t position = quad_number<QUADS>(q) * PDVI_QUAD;
    positions[q] = position < args.count ? position : args.count;
  }
  if (positions[0] == args.count) return;
  quad<real> x[QUADS];
  quad<real> y[QUADS];
  UNROLLED(q, QUADS) x[q] = load_input<real>(args.inputs[0], positions[q], args.count);
#pragma unroll 1
  for (int l = 0; l < args.chain.length; l++) {
    const pdvi_chain_link &link = args.chain.links[l];
    UNROLLED(q, QUADS) {
      quad<real> other = x[q];
      if (link.side != PDVI_CHAIN_ALONE)
        other = load_input<real>(args.inputs[link.input], positions[q], args.count);
      y[q] = other;
      if (link.side == PDVI_CHAIN_RIGHT) {
        y[q] = x[q];
        x[q] = other;
      }
    }
    apply_formula(link.formula, x, y);
  }
  UNROLLED(q, QUADS) {
    store_quad<real, sizeof(real)>(args.out, positions[q], 1,
                                   quad_length(args.count - positions[q]), x[q]);
  }
}

KERNEL pdvi_chain_floats(const pdvi_chain_args args) {
  run_chain<float, PDVI_FLOAT_CHAIN_QUADS>(args);
}

KERNEL pdvi_chain_doubles(const pdvi_chain_args args) {
  run_chain<double, PDVI_DOUBLE_CHAIN_QUADS>(args);
}
