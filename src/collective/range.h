#ifndef PDVI_COLLECTIVE_RANGE_H
#define PDVI_COLLECTIVE_RANGE_H

#include <stdint.h>

#include "base/inline.h"

typedef struct pdvi_range {
  int64_t first;
  int64_t count;
} pdvi_range;

/* One of `parts` nearly equal ranges; the first ones take the remainder. */
PDVI_INLINE pdvi_range pdvi_share_of(int64_t total, int index, int parts) {
  int64_t each = total / parts;
  int64_t extra = total % parts;
  pdvi_range share = {index * each + (index < extra ? index : extra), each + (index < extra)};
  return share;
}

/* Its count is not positive if they have nothing in common. */
PDVI_INLINE pdvi_range pdvi_overlap_of(pdvi_range a, pdvi_range b) {
  int64_t first = a.first > b.first ? a.first : b.first;
  int64_t end = a.first + a.count < b.first + b.count ? a.first + a.count : b.first + b.count;
  pdvi_range overlap = {first, end - first};
  return overlap;
}

#endif
