/* What a back end's `combine` slot is asked to do: reduce arrays on sibling devices into others.
 *
 * The slot queues the work on the queue that it is given, which already waits for every array to be
 * ready. Work that it puts anywhere else must be joined to that queue before it returns, after an
 * error too. Its results must have the bits that docs/collectives.md defines under "Numbers". */
#ifndef PARDEV_COMBINE_H
#define PARDEV_COMBINE_H

#include <pardev/collective.h>
#include <pardev/device.h>

PDV_BEGIN_DECLS

/* A larger group's data passes through the host. */
enum { PDV_MAX_OPERANDS = 64 };

/* Where an array starts. The offset is in bytes, and is apart because `data` may be a handle. */
typedef struct pdv_location {
  void *device; /* the state that its device was registered with */
  void *data;
  size_t offset;
} pdv_location;

/* One leaf of the tree. With a NULL `at.device` it adds nothing, and its neighbour passes up. */
typedef struct pdv_operand {
  pdv_location at;
  double scale;
} pdv_operand;

/* An array that gets `count` elements of the result, from element `first` on. */
typedef struct pdv_destination {
  pdv_location at;
  int64_t first;
  int64_t count;
} pdv_destination;

/* The result is tree(scale * operand) * postscale / divisor. No count is 0, some operand adds
 * something, and no destination overlaps another array. The lists are lent for the call. */
struct pdv_combination {
  size_t size;
  pdv_dtype dtype;
  pdv_reduction reduction;
  bool any_order; /* floats may be combined in any order, if every destination gets the same bits */
  int64_t count;  /* of each operand's elements; for Adasum and `any_order`, all that it has */
  double postscale;
  double divisor; /* 1, except in a mean */
  const pdv_operand *operands;
  int operand_count;
  const pdv_destination *destinations;
  int destination_count;
};

PDV_END_DECLS

#endif
