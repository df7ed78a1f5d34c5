/* One seeded order of a test's threads. They take turns: one runs until it comes to a wait or a
 * pdvi_yield, and the seed chooses the next. Time is the count of turns, and jumps to the next
 * deadline when all are waiting. So nothing but the seed decides what happens. */
#ifndef PDVI_TESTING_SCHEDULE_H
#define PDVI_TESTING_SCHEDULE_H

#include <pardev/error.h>

typedef enum pdvi_progress { PDVI_NOT_STARTED, PDVI_RETURNED, PDVI_STILL_RUNNING } pdvi_progress;

/* Runs `main` on a new thread, and orders it and every thread that the library starts from it.
 * Returns why it could not, or why the schedule was given up: a deadlock, or `seconds` passing.
 * `out_progress` says how far `main` got. */
pdv_error *pdvi_schedule_run(uint64_t seed, double seconds, void (*main)(void *arg), void *arg,
                             pdvi_progress *out_progress);

#endif
