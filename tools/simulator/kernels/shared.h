/* A block's shared memory: junk until it is written, and watched for races. */
#ifndef SIMULATOR_KERNELS_SHARED_H
#define SIMULATOR_KERNELS_SHARED_H

#include "extension.h"

/* A NaN in every floating type, and neither 0 nor -1 as an integer. */
#define SIM_JUNK UINT64_C(0xfffafffafffafffa)

CUresult sim_shared_begin_launch(size_t dynamic_bytes);
void sim_shared_begin_block(void);

/* What came before is ordered before what comes after, for a block's threads or one warp's. */
void sim_shared_order_block(void);
void sim_shared_order_warp(unsigned warp);

/* Checks an access by the running thread. False if the address is not in shared memory. */
bool sim_shared_access(uintptr_t address, size_t bytes, sim_access access);

#endif
