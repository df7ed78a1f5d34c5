/* The kernels that were compiled for the host: the user's, then those in kernels/ beside this
 * library. They are found by name. */
#ifndef SIMULATOR_KERNELS_H
#define SIMULATOR_KERNELS_H

#include "base.h"

/* NULL if no library has it. */
const sim_kernel *sim_find_kernel(const char *name);

#endif
