/* Reducing over the fixed tree: pair ranks (0,1), (2,3), ..., carry an odd last one up, and repeat.
 * An element's result depends on nothing else, so the work can be cut up in any way. */
#ifndef PDVI_COLLECTIVE_REDUCE_H
#define PDVI_COLLECTIVE_REDUCE_H

#include "collective/entry.h"

enum { PDVI_TO_EVERYONE = -1 };

typedef struct pdvi_slice {
  int item;
  int64_t first; /* in elements of the inputs */
  int64_t count;
  int to;            /* the rank whose output gets it, or PDVI_TO_EVERYONE */
  int64_t out_first; /* where in that output */
} pdvi_slice;

pdv_error *pdvi_reduce_slice(pdv_executor *executor, const pdvi_roll *roll, const pdvi_plan *plan,
                             pdvi_slice slice);

#endif
