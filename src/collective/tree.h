/* Reducing over the fixed tree: pair ranks (0,1), (2,3), ..., carry an odd last one up, and repeat.
 * An element's result depends on nothing else, so the work can be cut up in any way. */
#ifndef PDVI_COLLECTIVE_TREE_H
#define PDVI_COLLECTIVE_TREE_H

#include "collective/lanes.h"
#include "collective/layout.h"
#include "collective/move.h"

/* The tree is walked a chunk at a time, with a buffer for each level and one for moving bytes. On
 * the host those in use stay in the first-level cache. */
enum { PDVI_TREE_LEVELS = 11, PDVI_TREE_BUFFERS = PDVI_TREE_LEVELS + 1, PDVI_HOST_CHUNK = 4096 };
enum { PDVI_TO_EVERYONE = -1 };

/* A subtree that another process has reduced. Its size is 0 where none starts. */
typedef struct pdvi_given {
  int size;
  bool is_raw; /* only `rank` adds anything, and `data` has its elements and not lanes */
  int rank;
  const char *data;
} pdvi_given;

typedef struct pdvi_tree {
  const pdvi_mover *mover;
  pdv_error *error; /* the first; after it nothing is written */
  /* Adasum's for each pairing, by the first rank of its right half; else NULL. */
  double (*factors)[2];
  const pdvi_given *given; /* by first rank, or NULL */
  int64_t given_from;      /* the element that their data start at */

  int item;
  pdv_dtype dtype;
  size_t element_size;
  const pdvi_lanes *lanes;
  pdvi_pair_fn *pair;
  double divisor;
  int64_t chunk_length;

  char *buffers;
  size_t buffer_bytes;
  _Alignas(PDVI_CACHE_LINE) char host_buffers[PDVI_TREE_BUFFERS * PDVI_HOST_CHUNK];
} pdvi_tree;

/* The second returns the tree's error. */
void pdvi_tree_open(pdvi_tree *tree, const pdvi_mover *mover);
pdv_error *pdvi_tree_close(pdvi_tree *tree);

const pdvi_lanes *pdvi_lanes_for(pdv_dtype dtype, pdv_reduction reduction);
void pdvi_tree_select(pdvi_tree *tree, int item);

/* What the tree's result is divided by. */
double pdvi_divisor(const pdvi_roll *roll, const pdvi_plan *plan, pdv_dtype dtype);

/* Carrying the odd one up at every level is the same as splitting here. */
static inline int pdvi_left_size(int size) { return 1 << (31 - __builtin_clz((unsigned)size - 1)); }

/* One chunk reduced over each half of `size` ranks from `first`; NULL for a half that adds nothing.
 */
void pdvi_tree_halves(pdvi_tree *tree, pdvi_range chunk, int first, int size, int level,
                      const void *out_halves[2]);

/* Writes the result for `elements` to rank `to`'s output, from element `out_first` on. */
void pdvi_tree_reduce(pdvi_tree *tree, pdvi_range elements, int to, int64_t out_first);

/* With every input on the host or given: the result for `elements`; and the lanes of the subtree
 * over `size` ranks from `first`, of which one must add something. */
void pdvi_tree_result(pdvi_tree *tree, pdvi_range elements, void *out);
void pdvi_tree_part(pdvi_tree *tree, pdvi_range elements, int first, int size, void *out_lanes);

/* Adasum's sums for one segment of the selected item, in the pairing of `size` ranks from `first`.
 */
pdvi_range pdvi_adasum_segment(int64_t count, int segment);
void pdvi_adasum_sums(pdvi_tree *tree, pdvi_range elements, int first, int size, double sums[3]);

/* Fills in `factors` for the selected item, together with the other shares. */
void pdvi_adasum_prepare(pdvi_tree *tree);

#endif
