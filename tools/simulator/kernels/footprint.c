#include "kernels/footprint.h"

#include <stdlib.h>

#include "kernels/grid.h"

static sim_footprint *footprints;

sim_footprint *sim_footprint_find(uintptr_t address, sim_access access) {
  for (sim_footprint *known = footprints; known; known = known->next)
    if (known->access == access && address - known->first < known->size) return known;

  uintptr_t first;
  uintptr_t end;
  if (!sim_bounds(address, &first, &end)) return NULL;
  sim_footprint *made = calloc(1, sizeof *made + ((end - first) / 64 + 1) * sizeof made->bits[0]);
  if (!made) sim_stop(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  made->first = first;
  made->size = end - first;
  made->access = access;
  made->next = footprints;
  return footprints = made;
}

void sim_footprint_mark(sim_footprint *footprint, size_t offset, size_t bytes) {
  for (size_t i = offset; i < offset + bytes; i++) footprint->bits[i / 64] |= UINT64_C(1) << i % 64;
}

/* The first byte from `offset` on whose bit is `wanted`, or the size. */
static size_t seek(const sim_footprint *footprint, size_t offset, bool wanted) {
  for (; offset < footprint->size; offset = (offset | 63) + 1) {
    uint64_t word = footprint->bits[offset / 64];
    uint64_t matches = (wanted ? word : ~word) >> offset % 64;
    if (matches) return offset + __builtin_ctzll(matches);
  }
  return footprint->size;
}

static bool hand_over(const sim_footprint *footprint) {
  for (size_t first = seek(footprint, 0, true); first < footprint->size;) {
    size_t end = seek(footprint, first, false);
    if (!sim_touch(footprint->first + first, end - first, footprint->access)) return false;
    first = seek(footprint, end, true);
  }
  return true;
}

bool sim_footprints_hand_over(void) {
  bool is_legal = true;
  while (footprints) {
    sim_footprint *footprint = footprints;
    footprints = footprint->next;
    is_legal = is_legal && hand_over(footprint);
    free(footprint);
  }
  return is_legal;
}
