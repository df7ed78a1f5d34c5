/* Host functions run one at a time on a thread of the driver's, without the lock, since they may
 * block. The host may be waiting for one, so they run soon under every schedule. */
#ifndef SIMULATOR_HOST_FUNCTIONS_H
#define SIMULATOR_HOST_FUNCTIONS_H

#include "base.h"

extern uint64_t sim_host_functions_begun;

#endif
