/* A walk visits every position of a shape, and at each finds an element of each of its operands. */
#ifndef PDVI_OPS_WALK_H
#define PDVI_OPS_WALK_H

#include <pardev/kernel.h>

enum { PDVI_WALK_OPERANDS = 3 };

typedef struct pdvi_walk_axis {
  int64_t length;
  int64_t strides[PDVI_WALK_OPERANDS]; /* in elements; 0 repeats, and unused operands have 0 */
} pdvi_walk_axis;

typedef struct pdvi_walk {
  int rank;
  pdvi_walk_axis axes[PDV_MAX_RANK];
} pdvi_walk;

/* A walk over that shape, with all strides 0. */
void pdvi_walk_start(pdvi_walk *walk, int rank, const int64_t *dims);

/* Makes a dense array, which is not empty and broadcasts to the walk's shape, an operand. */
void pdvi_walk_broadcast(pdvi_walk *walk, int operand, int rank, const int64_t *dims);

/* Drops axes of length 1 and merges those that all operands cross in one stride. The order of the
 * visits stays, and so does at least one axis. The shape must not be empty. */
void pdvi_walk_simplify(pdvi_walk *walk);

/* All three, for the call's inputs over its output, which is not empty. */
void pdvi_walk_inputs(pdvi_walk *walk, const pdv_call *call);

/* Takes the last axis off the walk, for an inner loop to run along. */
static inline pdvi_walk_axis pdvi_walk_pop(pdvi_walk *walk) { return walk->axes[--walk->rank]; }

/* A position of a walk; {0} is the first. */
typedef struct pdvi_cursor {
  int64_t offsets[PDVI_WALK_OPERANDS];
  int64_t index[PDV_MAX_RANK];
} pdvi_cursor;

/* Steps on in row-major order. After the last position it is false, and back at the first. */
static inline bool pdvi_walk_next(const pdvi_walk *walk, pdvi_cursor *cursor) {
  for (int a = walk->rank - 1; a >= 0; a--) {
    const pdvi_walk_axis *axis = &walk->axes[a];
    if (++cursor->index[a] < axis->length) {
      for (int i = 0; i < PDVI_WALK_OPERANDS; i++) cursor->offsets[i] += axis->strides[i];
      return true;
    }
    cursor->index[a] = 0;
    for (int i = 0; i < PDVI_WALK_OPERANDS; i++)
      cursor->offsets[i] -= axis->strides[i] * (axis->length - 1);
  }
  return false;
}

#endif
