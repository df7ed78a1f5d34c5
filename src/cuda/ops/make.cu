/* The kernels that make a tensor out of attributes. */
#include "cuda/ops/make.h"
#include "cuda/ops/quads.cuh"
#include "ops/random.h"

KERNEL pdvi_fill(const pdvi_fill_args args) {
  uint64_t bits = cast_bits(args.out, args.source, args.bits);
  quad<uint64_t> values = {{bits, bits, bits, bits}};
#pragma unroll 1
  for (int q = 0; q < PDVI_FILL_QUADS; q++) {
    int64_t at = quad_number<PDVI_FILL_QUADS>(q) * PDVI_QUAD;
    if (at >= args.count) return;
    store_quad(args.out, at, 1, quad_length(args.count - at), values);
  }
}

KERNEL pdvi_arange(const pdvi_range_args args) {
  int64_t at = thread_number();
  if (at >= args.range.count) return;
  uint64_t bits = args.range.dtype == PDV_FLOAT64
                      ? cast_real(args.out, pdvi_range_real(&args.range, at))
                      : cast_integer(args.out, true, pdvi_range_integer(&args.range, at));
  store_bits(args.out, at, bits);
}

/* A thread draws one pair. */
template <bool IS_NORMAL> PDVI_INLINE void draw(const pdvi_random_args &args) {
  int64_t pair = thread_number();
  if (2 * pair >= args.count) return;
  pdvi_random_stream stream = {args.seed, load_value<uint64_t>(args.counter, 0), args.replica};
  double values[2];
  if (IS_NORMAL)
    pdvi_normal_pair(&stream, pair, values);
  else
    pdvi_uniform_pair(&stream, pair, args.out.dtype, values);
  UNROLLED(i, 2) {
    if (2 * pair + i < args.count)
      store_bits(args.out, 2 * pair + i, cast_real(args.out, values[i]));
  }
}

KERNEL pdvi_random_uniform(const pdvi_random_args args) { draw<false>(args); }
KERNEL pdvi_random_normal(const pdvi_random_args args) { draw<true>(args); }
