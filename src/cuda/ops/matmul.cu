/* The matmul of integers, which cuBLAS lacks: a thread for each element of the result. */
#include "cuda/ops/matmul.h"
#include "cuda/ops/quads.cuh"

KERNEL pdvi_matmul_integers(const pdvi_matmul_args args) {
  int64_t at = thread_number();
  if (at >= args.count) return;
  int64_t matrix = at;
  int64_t column = divide(matrix, args.n);
  int64_t row = divide(matrix, args.m);
  int64_t matrices[2] = {};
  add_offsets(args.batch, matrix, matrices);
  int64_t a_first = matrices[0] * args.m.value * args.k + row * args.a_strides[0];
  int64_t b_first = matrices[1] * args.k * args.n.value + column * args.b_strides[1];
  /* The result wraps, and so is the same for signed and unsigned elements. */
  with_size<ALL_SIZES>(args.out.size, [&](auto empty) {
    typedef typename decltype(empty)::bits bits;
    const bits *a = (const bits *)args.a.data + a_first;
    const bits *b = (const bits *)args.b.data + b_first;
    uint64_t sum = 0;
#pragma unroll 4
    for (int64_t p = 0; p < args.k; p++)
      sum += (uint64_t)a[p * args.a_strides[1]] * b[p * args.b_strides[0]];
    ((bits *)args.out.data)[at] = (bits)sum;
  });
}
