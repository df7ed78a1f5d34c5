/* Moving the data of a call that has committed. The work comes in shares that touch no common
 * output byte, and any thread can do any share. */
#ifndef PDVI_COLLECTIVE_MOVE_H
#define PDVI_COLLECTIVE_MOVE_H

#include "collective/patience.h"

typedef struct pdvi_mover {
  pdv_executor *executor; /* may be NULL if all is on the host, and it is not Adasum */
  const pdvi_roll *roll;
  const pdvi_plan *plan;
  int share;
  int shares;
  /* Adasum has stages, so its shares either run side by side, as members, or are only one. */
  const pdvi_member *member;
} pdvi_mover;

pdv_error *pdvi_move(const pdvi_mover *mover);

typedef pdv_error *pdvi_copy_fn(void *arg, pdvi_span to, size_t to_offset, pdvi_span from,
                                size_t from_offset, size_t bytes);

/* For a kind that does not reduce, makes the copies that fill one member's outputs. */
pdv_error *pdvi_fill_outputs(const pdvi_mover *mover, int to, pdvi_copy_fn *copy, void *arg);

/* For a kind that gathers, gives that member's output tensors their shape and memory. The second
 * then offers them to its siblings. */
pdv_error *pdvi_shape_gathered(const pdvi_roll *roll, int rank, pdv_executor *executor);
pdv_error *pdvi_allocate_gathered(const pdvi_roll *roll, int rank, pdv_executor *executor);

static inline pdvi_span pdvi_input_of(const pdvi_mover *mover, int rank, int item) {
  const pdvi_entry *entry = pdvi_roll_at(mover->roll, rank);
  return mover->plan->all_staged ? (pdvi_span){.host = (void *)entry->staged}
                                 : pdvi_entry_item(entry, item)->in;
}

#endif
