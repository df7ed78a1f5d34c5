/* Fails the library's host allocations, in a test that is linked with --wrap=posix_memalign. */
#ifndef TESTS_SUPPORT_SHORTAGE_H
#define TESTS_SUPPORT_SHORTAGE_H

#include <stdatomic.h>

#include <pardev/error.h>

extern atomic_long allocations;

/* Fails each of the scenario's in turn, alone and along with all that follow. `scenario` returns
 * its first error, and INTERNAL if a value is wrong. `after` may be NULL. */
void sweep(pdv_error *(*scenario)(void), void (*after)(void));

#endif
