/* What the kernels of reductions across replicas take. Pointers may be into peers' memory. */
#ifndef PDVI_CUDA_COLLECTIVE_ARGUMENTS_H
#define PDVI_CUDA_COLLECTIVE_ARGUMENTS_H

#include <pardev/combine.h>
#include <pardev/cuda_alarm.h>

#include "collective/scalars.h"

enum { PDVI_TREE_THREADS = 256, PDVI_FEW_OPERANDS = 8, PDVI_SUM_VECTOR_BYTES = 16 };

/* The leaves of the tree. */
typedef struct pdvi_leaves {
  pdv_dtype dtype;
  uint32_t element_size;
  uint64_t present; /* bit i: leaf i adds something */
  const void *data[PDV_MAX_OPERANDS];
  double scales[PDV_MAX_OPERANDS];
  double (*factors)[2]; /* Adasum's for each pairing, by the first leaf of its right half */
} pdvi_leaves;

/* Any reduction, an element at a time. */
typedef struct pdvi_tree_arguments {
  pdvi_leaves leaves;
  int leaf_count;
  pdv_reduction reduction;
  int64_t count;
  double postscale;
  double divisor;
  pdv_dtype out_dtype; /* computed in the same precision as the leaves' */
  int out_count;
  void *out[PDV_MAX_OPERANDS];
} pdvi_tree_arguments;

/* A number in both precisions, since most GPUs are slow to narrow one. */
typedef struct pdvi_factor {
  double wide;
  float narrow;
} pdvi_factor;

/* The usual case: a sum or mean of a few arrays of floats, in aligned vectors. */
typedef struct pdvi_sum_arguments {
  int64_t vectors;
  pdvi_factor postscale;
  pdvi_factor divisor;
  pdvi_factor scales[PDVI_FEW_OPERANDS];
  const void *in[PDVI_FEW_OPERANDS]; /* NULL where there is none */
  void *out[PDVI_FEW_OPERANDS];      /* likewise */
} pdvi_sum_arguments;

typedef double pdvi_lane_sums[3][PDVI_DOT_LANES];
typedef double pdvi_segment_sums[PDVI_MOST_SEGMENTS][3];

/* One level of Adasum's tree, over one chunk of the elements. */
typedef struct pdvi_adasum_arguments {
  pdvi_leaves leaves;
  int half; /* the leaves on each side of a pairing */
  int pairings;
  int64_t count;       /* of the chunk's elements */
  int64_t first_block; /* the chunk's, among all */
  int64_t all_blocks;
  pdvi_lane_sums *lanes;       /* by pairing, and then by the chunk's block */
  pdvi_segment_sums *segments; /* by pairing */
} pdvi_adasum_arguments;

enum { PDVI_VERDICT_SHIFT = 8 };

/* The first two are in the host's memory. */
typedef struct pdvi_verdict_arguments {
  /* The number of the last NCCL call that was aborted, and below it the ncclResult_t that caused
   * that, or 0 for the deadline. */
  const volatile uint64_t *verdict;
  volatile uint64_t *ended; /* gets `call` */
  uint64_t call;
  pdv_cuda_alarm failed;
  pdv_cuda_alarm overdue;
} pdvi_verdict_arguments;

#endif
