/* What compiled kernels call, beside the compiler's hooks. Each library has its own copy. */
#ifndef SIM_CALLS_H
#define SIM_CALLS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

enum { SIM_WARP_SIZE = 32 };

typedef void sim_function(void);
typedef void sim_caller(sim_function *function, void *const *arguments);

/* `thread_limit` is that of __launch_bounds__, or 0. */
void sim_add_kernel(sim_function *function, sim_caller *call, int argument_count,
                    const size_t *argument_sizes, unsigned thread_limit);

/* Waits for the block. Returns how many threads gave a true predicate. */
int sim_meet_block(int predicate, const char *file, int line);

typedef enum sim_meeting { SIM_SYNCWARP, SIM_SHUFFLE, SIM_VOTE } sim_meeting;

/* Waits for the lanes in `mask`. A shuffle returns the value of lane `source`, and a vote the mask
 * of the lanes whose value is not zero. */
uint64_t sim_meet_warp(sim_meeting meeting, unsigned mask, uint64_t value, unsigned source);

void sim_check_atomic(const void *address, size_t bytes);
void *sim_checked_copy(void *to, const void *from, size_t bytes);
void *sim_checked_fill(void *to, int byte, size_t bytes);
void sim_fence(void);
__attribute__((noreturn)) void sim_trap(void);

extern char sim_dynamic_shared[];

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
