/* One element of a reduction over the fixed tree, with the bits that the host's loops give. */
#ifndef PDVI_CUDA_COLLECTIVE_TREE_CUH
#define PDVI_CUDA_COLLECTIVE_TREE_CUH

#include "cuda/collective/arguments.h"
#include "cuda/ops/reals.cuh"

PDVI_INLINE int64_t thread_index() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }

/* Which NaN an operation yields differs between processors. */
template <typename real> PDVI_INLINE real canonical(real x) { return isnan(x) ? (real)NAN : x; }

/* The last argument chooses the precision. */
PDVI_INLINE double load_real(pdv_dtype, const void *data, int64_t index, double) {
  return ((const double *)data)[index];
}

PDVI_INLINE float load_real(pdv_dtype dtype, const void *data, int64_t index, float) {
  if (dtype == PDV_FLOAT32) return ((const float *)data)[index];
  uint16_t half = ((const uint16_t *)data)[index];
  return dtype == PDV_FLOAT16 ? pdvi_float16_to_float(half) : pdvi_bfloat16_to_float(half);
}

PDVI_INLINE bool any_present(const pdvi_leaves &leaves, int first, int size) {
  return (leaves.present >> first & UINT64_MAX >> (64 - size)) != 0;
}

/* Pairs the `half` leaves before `split` with as many from there on. */
template <typename real>
PDVI_INLINE real pair(const pdvi_leaves &leaves, pdv_reduction reduction, int split, int half,
                      real x, real y) {
  if (!any_present(leaves, split, half)) return x;
  if (!any_present(leaves, split - half, half)) return y;
  switch (reduction) {
  case PDV_MIN: return reals<real>::real_minimum(x, y);
  case PDV_MAX: return reals<real>::real_maximum(x, y);
  case PDV_PROD: return reals<real>::real_mul(x, y);
  case PDV_ADASUM: return (real)(leaves.factors[split][0] * x + leaves.factors[split][1] * y);
  default: return reals<real>::real_add(x, y);
  }
}

/* The subtree of `size` leaves from `first`; 0 if none is present. `size` is a power of two, since
 * carrying an odd one up is the same as pairing it with leaves that are absent. A left half is held
 * until its right half is whole, as a carry is in counting. */
template <typename real>
PDVI_INLINE real subtree(const pdvi_leaves &leaves, pdv_reduction reduction, int first, int size,
                         int64_t index) {
  enum { LEVELS = 7 };
  static_assert(1 << (LEVELS - 1) == PDV_MAX_OPERANDS, "a level for each doubling");
  real held[LEVELS];
  real value = 0;
#pragma unroll 1
  for (int seen = 0; seen < size; seen++) {
    int leaf = first + seen;
    value = 0;
    if (any_present(leaves, leaf, 1))
      value = load_real(leaves.dtype, leaves.data[leaf], index, real()) * (real)leaves.scales[leaf];
    int level = 0;
#pragma unroll 1
    for (; seen >> level & 1; level++)
      value = pair(leaves, reduction, leaf + 1 - (1 << level), 1 << level, held[level], value);
    held[level] = value;
  }
  return value;
}

#endif
