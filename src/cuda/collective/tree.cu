/* Every reduction of every dtype, with a thread for each element. sums.cu has the usual case. */
#include "cuda/collective/tree.cuh"
#include "ops/integer_formulas.h"

PDVI_INLINE void store_bits(const pdvi_tree_arguments &a, int64_t index, size_t size,
                            uint64_t bits) {
#pragma unroll 1
  for (int i = 0; i < a.out_count; i++) {
    switch (size) {
    case 1: ((uint8_t *)a.out[i])[index] = (uint8_t)bits; break;
    case 2: ((uint16_t *)a.out[i])[index] = (uint16_t)bits; break;
    case 4: ((uint32_t *)a.out[i])[index] = (uint32_t)bits; break;
    default: ((uint64_t *)a.out[i])[index] = bits;
    }
  }
}

template <typename real>
PDVI_INLINE real reduce_reals(const pdvi_tree_arguments &a, int64_t index) {
  int size = 1;
  while (size < a.leaf_count) size *= 2;
  real top = subtree<real>(a.leaves, a.reduction, 0, size, index);
  return canonical(top * (real)a.postscale / (real)a.divisor);
}

extern "C" __global__ void pdvi_tree_float32(const __grid_constant__ pdvi_tree_arguments a) {
  int64_t index = thread_index();
  if (index >= a.count) return;
  float result = reduce_reals<float>(a, index);
  uint32_t bits = a.out_dtype == PDV_FLOAT16    ? pdvi_float_to_float16(result)
                  : a.out_dtype == PDV_BFLOAT16 ? pdvi_float_to_bfloat16(result)
                                                : pdvi_float_bits(result);
  store_bits(a, index, a.out_dtype == PDV_FLOAT32 ? 4 : 2, bits);
}

extern "C" __global__ void pdvi_tree_float64(const __grid_constant__ pdvi_tree_arguments a) {
  int64_t index = thread_index();
  if (index >= a.count) return;
  double result = reduce_reals<double>(a, index);
  uint64_t bits;
  memcpy(&bits, &result, sizeof bits);
  store_bits(a, index, sizeof bits, bits);
}

/* Keeps an element's own bits, and extends its sign. */
PDVI_INLINE uint64_t wrap(pdvi_integer_type type, size_t size, uint64_t bits) {
  size_t spare = 64 - 8 * size;
  return type.is_signed ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
}

PDVI_INLINE uint64_t load_bits(const void *data, int64_t index, size_t size) {
  switch (size) {
  case 1: return ((const uint8_t *)data)[index];
  case 2: return ((const uint16_t *)data)[index];
  case 4: return ((const uint32_t *)data)[index];
  default: return ((const uint64_t *)data)[index];
  }
}

PDVI_INLINE uint64_t pair_lanes(pdv_reduction reduction, bool is_signed, uint64_t x, uint64_t y) {
  switch (reduction) {
  case PDV_MIN: return pdvi_integer_minimum(is_signed, x, y);
  case PDV_MAX: return pdvi_integer_maximum(is_signed, x, y);
  case PDV_PROD: return pdvi_integer_mul(is_signed, x, y);
  default: return pdvi_integer_add(is_signed, x, y);
  }
}

/* Integers give one result in any order, and so need no tree. */
extern "C" __global__ void pdvi_tree_integer(const __grid_constant__ pdvi_tree_arguments a) {
  int64_t index = thread_index();
  if (index >= a.count) return;
  const pdvi_leaves &leaves = a.leaves;
  pdvi_integer_type type = pdvi_integer_type_of(leaves.dtype, leaves.element_size);
  uint64_t result = 0;
  pdvi_exact sum = 0;
  bool is_first = true;
#pragma unroll 1
  for (int leaf = 0; leaf < a.leaf_count; leaf++) {
    if (!any_present(leaves, leaf, 1)) continue;
    uint64_t bits = load_bits(leaves.data[leaf], index, leaves.element_size);
    uint64_t lane = leaves.dtype == PDV_BOOL ? bits != 0 : wrap(type, leaves.element_size, bits);
    if (leaves.scales[leaf] != 1) lane = pdvi_lane_scale(type, lane, leaves.scales[leaf]);
    result = is_first ? lane : pair_lanes(a.reduction, type.is_signed, result, lane);
    sum += pdvi_lane_widen(type, lane);
    is_first = false;
  }
  if (a.reduction == PDV_MEAN)
    result = pdvi_exact_mean(type, sum, a.postscale, (int64_t)a.divisor);
  else if (a.postscale != 1)
    result = pdvi_lane_scale(type, wrap(type, leaves.element_size, result), a.postscale);
  store_bits(a, index, leaves.element_size, result);
}
