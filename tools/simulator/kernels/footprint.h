/* Exactly which bytes of which allocations a launch has used, for the driver's race check. */
#ifndef SIMULATOR_KERNELS_FOOTPRINT_H
#define SIMULATOR_KERNELS_FOOTPRINT_H

#include "extension.h"

/* One kind of access to one allocation. */
typedef struct sim_footprint {
  uintptr_t first;
  size_t size;
  sim_access access;
  struct sim_footprint *next;
  uint64_t bits[]; /* one a byte */
} sim_footprint;

/* That of the allocation which holds `address`, or NULL if none does. */
sim_footprint *sim_footprint_find(uintptr_t address, sim_access access);

void sim_footprint_mark(sim_footprint *footprint, size_t offset, size_t bytes);

/* Tells the driver, and forgets them all. False if it found an access illegal. */
bool sim_footprints_hand_over(void);

#endif
