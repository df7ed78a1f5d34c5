/* The checks that the compiler puts before each of a kernel's loads and stores. */
#ifndef SIMULATOR_KERNELS_HOOKS_H
#define SIMULATOR_KERNELS_HOOKS_H

/* Drops what the hooks remember of the last launch's footprints. */
void sim_hooks_reset(void);

#endif
