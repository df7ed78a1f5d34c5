/* Checks the running op's accesses against each block's bounds, lifetime, owner and earlier uses.
 */
#ifndef SIMULATOR_ACCESS_H
#define SIMULATOR_ACCESS_H

#include "blocks.h"
#include "clock.h"

/* Whether the GPU's kernels may use the block. */
bool sim_reaches(const sim_gpu *gpu, const sim_block *block);

/* As sim_touch, for a copy, which need not reach the block. */
bool sim_touch_by_copy(uintptr_t translated, size_t bytes, sim_access access);

/* A finding unless `clock` follows the block's allocation and all its uses so far. */
void sim_check_free(const sim_block *block, const sim_clock *clock, const char *function);

/* After each op. */
void sim_drop_decoys(void);

#endif
