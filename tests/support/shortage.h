/* Fails the library's host allocations, in a test that is linked with --wrap=posix_memalign. */
#ifndef TESTS_SUPPORT_SHORTAGE_H
#define TESTS_SUPPORT_SHORTAGE_H

#include <stdatomic.h>

#include <pardev/error.h>

extern atomic_long allocations;
extern atomic_long blocks_granted; /* ever */

/* Fails each of the scenario's in turn, alone and along with all that follow. `scenario` returns
 * its first error, and INTERNAL if a value is wrong. `after` may be NULL. */
void sweep(pdv_error *(*scenario)(void), void (*after)(void));

/* For a test that wraps more: each of its wrappers asks whether to fail the request at hand. */
typedef enum resource { HOST_MEMORY, THREADS } resource;
bool is_refused(resource wanted);

/* As `sweep`, but of one request in `stride`, unless the environment has SWEEP=all. Returns how
 * many runs failed. */
int sweep_of(resource scarce, int stride, pdv_error *(*scenario)(void), void (*after)(void));

#endif
