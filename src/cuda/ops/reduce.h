/* The arguments of the kernels in reduce.cu. */
#ifndef PDVI_CUDA_OPS_REDUCE_H
#define PDVI_CUDA_OPS_REDUCE_H

#include <pardev/cuda_alarm.h>

#include "cuda/ops/layout.h"
#include "ops/formulas.h"

/* The most loads that a lane adds up. A longer axis is cut into chunks, whose results take another
 * launch: that keeps the GPU full, and a sum's error logarithmic. */
enum { PDVI_FOLD_LOADS = 16 };

/* What a fold in 128 bits computes. Between launches its elements have no dtype. */
typedef enum pdvi_exact_fold {
  PDVI_NOT_EXACT,
  PDVI_EXACT_MEAN,
  PDVI_FIRST_GREATEST,
  PDVI_FIRST_FALSE
} pdvi_exact_fold;
enum { PDVI_EXACT_SIZE = 16 };

/* Folds [outer, length, inner] to [outer, chunks, inner]. A line is a chunk. Its columns are the
 * quads of `inner`; if that is 1, the quads lie along the chunk instead. */
typedef struct pdvi_fold_args {
  pdvi_operand out, x;
  pdvi_formula formula; /* add, maximum or minimum */
  pdvi_exact_fold exact;
  int32_t is_signed;
  int32_t chunk_length;
  int64_t terms; /* what the last launch of a mean divides by; otherwise 0 */
  pdvi_split split;
  pdvi_divisor chunks;
  pdvi_teams teams;
} pdvi_fold_args;

typedef struct pdvi_assert_args {
  const uint8_t *condition;
  const int64_t *position; /* of the first false element, if there is one */
  pdv_cuda_alarm alarm;
} pdvi_assert_args;

#endif
