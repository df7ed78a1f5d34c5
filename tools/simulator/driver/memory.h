/* What plain and stream-ordered allocation share. */
#ifndef SIMULATOR_MEMORY_H
#define SIMULATOR_MEMORY_H

#include "blocks.h"

/* As sim_block_new, and counted as the program's. */
sim_block *sim_allocate(sim_memory memory, sim_gpu *gpu, sim_pool *pool, size_t bytes);

/* Takes back from the program the block that starts at `address`; the caller then frees it. NULL,
 * after a finding, if there is none. */
sim_block *sim_take_back(uintptr_t address, sim_memory memory);

#endif
