/* Stacks for a block's threads, and the switch between them, which makes no system call. */
#ifndef SIMULATOR_KERNELS_FIBER_H
#define SIMULATOR_KERNELS_FIBER_H

#include <stddef.h>

/* A GPU gives a thread at most 512 KiB. The rest is for calls to the driver. */
enum { SIM_STACK_BYTES = 640 << 10, SIM_MAX_THREADS = 1024 };

/* The lowest address of an unused stack, or NULL if there is no memory for one. */
char *sim_stack_take(void);
void sim_stack_give_back(char *stack);
void sim_stacks_give_back_all(void);

/* Both leave in `out_paused` what resumes their caller. `entry` must not return. */
void sim_fiber_start(void **out_paused, char *stack_end, void (*entry)(void));
void sim_fiber_resume(void **out_paused, void *paused);

#endif
