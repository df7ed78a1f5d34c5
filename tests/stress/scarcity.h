/* Sweeps that fail more than those of shortage.h: also mappings, thread starts, and the records
 * that a cache would have served. Each run has a new context, so that none finds what another left.
 */
#ifndef TESTS_STRESS_SCARCITY_H
#define TESTS_STRESS_SCARCITY_H

#include <pardev/error.h>

/* `scenario` is as for `sweep`, in the rig's context. After a
 * failure the context is closed at once, or every other time must first run the scenario again.
 * Nothing may leak. Every thread start is failed, and one allocation in `stride`; with SWEEP=all,
 * each. */
void sweep_everything(pdv_error *(*scenario)(void), int stride);

/* What to return for a wrong result. Takes `error`, which comes first. */
pdv_error *unless_right(pdv_error *error, bool is_right);

#endif
