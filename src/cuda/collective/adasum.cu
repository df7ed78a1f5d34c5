/* Adasum's factors for one level of the tree, added in the order that collective/scalars.h sets. */
#include "collective/range.h"
#include "cuda/collective/tree.cuh"

/* A thread adds one lane of one block, for one pairing. */
template <typename real> PDVI_INLINE void add_lane(const pdvi_adasum_arguments &a) {
  int64_t blocks = pdvi_dot_blocks(a.count);
  int64_t task = thread_index() / PDVI_DOT_LANES;
  int lane = (int)(thread_index() % PDVI_DOT_LANES);
  if (task >= a.pairings * blocks) return;
  int first = (int)(task / blocks) * 2 * a.half;
  int64_t start = task % blocks * PDVI_DOT_BLOCK;
  double sums[3] = {0};
#pragma unroll 1
  for (int64_t i = start + lane; i < start + PDVI_DOT_BLOCK && i < a.count; i += PDVI_DOT_LANES) {
    double x = subtree<real>(a.leaves, PDV_ADASUM, first, a.half, i);
    double y = subtree<real>(a.leaves, PDV_ADASUM, first + a.half, a.half, i);
    sums[0] += x * y;
    sums[1] += x * x;
    sums[2] += y * y;
  }
  for (int which = 0; which < 3; which++) a.lanes[task][which][lane] = sums[which];
}

extern "C" __global__ void pdvi_adasum_lanes32(const __grid_constant__ pdvi_adasum_arguments a) {
  add_lane<float>(a);
}

extern "C" __global__ void pdvi_adasum_lanes64(const __grid_constant__ pdvi_adasum_arguments a) {
  add_lane<double>(a);
}

/* A thread takes one segment of one pairing as far as the chunk goes. */
extern "C" __global__ void pdvi_adasum_segments(const __grid_constant__ pdvi_adasum_arguments a) {
  int segments = pdvi_dot_segments(a.all_blocks);
  int pairing = (int)thread_index() / segments;
  int segment = (int)thread_index() % segments;
  if (pairing >= a.pairings) return;
  pdvi_range chunk = {a.first_block, pdvi_dot_blocks(a.count)};
  pdvi_range whole = pdvi_share_of(a.all_blocks, segment, segments);
  pdvi_range blocks = pdvi_overlap_of(whole, chunk);
  if (blocks.count <= 0) return;
  const pdvi_lane_sums *lanes = a.lanes + pairing * chunk.count + (blocks.first - chunk.first);
#pragma unroll 1
  for (int which = 0; which < 3; which++) {
    double sum = blocks.first == whole.first ? 0 : a.segments[pairing][segment][which];
#pragma unroll 1
    for (int64_t block = 0; block < blocks.count; block++)
      for (int lane = 0; lane < PDVI_DOT_LANES; lane++) sum += lanes[block][which][lane];
    a.segments[pairing][segment][which] = sum;
  }
}

extern "C" __global__ void pdvi_adasum_finish(const __grid_constant__ pdvi_adasum_arguments a) {
  int pairing = (int)thread_index();
  if (pairing < a.pairings)
    pdvi_adasum_factors(a.segments[pairing], pdvi_dot_segments(a.all_blocks),
                        a.leaves.factors[(2 * pairing + 1) * a.half]);
}
