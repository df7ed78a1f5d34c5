/* Adasum's factors are found one level of the tree at a time. The levels below are computed again
 * for each, so that no whole tensor of partial results is ever stored. */
#include "base/error.h"
#include "collective/rendezvous.h"
#include "collective/tree.h"
#include "runtime/executor.h"

/* Segments are what the members share out. */
typedef double segment_sums[PDVI_MOST_SEGMENTS][3];

pdvi_range pdvi_adasum_segment(int64_t count, int segment) {
  int64_t blocks = pdvi_dot_blocks(count);
  pdvi_range share = pdvi_share_of(blocks, segment, pdvi_dot_segments(blocks));
  return pdvi_overlap_of((pdvi_range){share.first * PDVI_DOT_BLOCK, share.count * PDVI_DOT_BLOCK},
                         (pdvi_range){0, count});
}

void pdvi_adasum_sums(pdvi_tree *tree, pdvi_range elements, int first, int size, double sums[3]) {
  sums[0] = sums[1] = sums[2] = 0;
  for (int64_t done = 0; done < elements.count; done += tree->chunk_length) {
    int64_t left = elements.count - done;
    pdvi_range chunk = {elements.first + done,
                        left < tree->chunk_length ? left : tree->chunk_length};
    const void *halves[2];
    pdvi_tree_halves(tree, chunk, first, size, 0, halves);
    if (!halves[0] || !halves[1]) return;
    tree->lanes->dots(chunk.count, halves[0], halves[1], sums);
  }
}

static void find_factors(pdvi_tree *tree, segment_sums *sums) {
  const pdvi_mover *mover = tree->mover;
  int size = mover->roll->size;
  int64_t count = pdvi_entry_item(mover->plan->leader, tree->item)->count;
  int segments = pdvi_dot_segments(pdvi_dot_blocks(count));
  for (int half = 1; half < size && !tree->error; half *= 2) {
    int tasks = segments * ((size + half - 1) / (2 * half));
    for (int task = mover->share; task < tasks; task += mover->shares) {
      int first = task / segments * 2 * half;
      pdvi_adasum_sums(tree, pdvi_adasum_segment(count, task % segments), first,
                       size - first < 2 * half ? size - first : 2 * half,
                       sums[first + half][task % segments]);
    }
    tree->error = pdvi_member_sync(mover->member, tree->error);
    for (int split = half; split < size; split += 2 * half)
      pdvi_adasum_factors(sums[split], segments, tree->factors[split]);
  }
}

void pdvi_adasum_prepare(pdvi_tree *tree) {
  const pdvi_mover *mover = tree->mover;
  pdvi_circle *circle = mover->member ? mover->member->circle : NULL;
  segment_sums *own = NULL;
  if (mover->share == 0) {
    own = pdvi_bytes_new(mover->executor->records, (size_t)mover->roll->size * sizeof *own);
    if (!own) tree->error = pdvi_error_first(tree->error, pdvi_out_of_memory());
    if (circle) circle->shared = own;
  }
  tree->error = pdvi_member_sync(mover->member, tree->error);
  segment_sums *sums = circle && !tree->error ? circle->shared : own;
  if (sums && !tree->error) find_factors(tree, sums);
  tree->error = pdvi_member_sync(mover->member, tree->error);
  pdvi_bytes_free(own);
}
