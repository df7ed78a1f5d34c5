/* Monotonic time, in nanoseconds. */
#ifndef PDVI_BASE_CLOCK_H
#define PDVI_BASE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "base/scheduler.h"

#define PDVI_NEVER INT64_MAX
#define PDVI_SECOND INT64_C(1000000000)

static inline int64_t pdvi_real_time(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * PDVI_SECOND + now.tv_nsec;
}

static inline int64_t pdvi_now(void) {
  return pdvi_is_scheduled() ? pdvi_scheduler->now() : pdvi_real_time();
}

static inline struct timespec pdvi_timespec(int64_t time) {
  return (struct timespec){.tv_sec = time / PDVI_SECOND, .tv_nsec = time % PDVI_SECOND};
}

/* Anything past a century is never. `seconds` is not negative. */
static inline int64_t pdvi_after(int64_t start, double seconds) {
  return seconds < 3e9 ? start + (int64_t)(seconds * 1e9) : PDVI_NEVER;
}

static inline bool pdvi_is_past(int64_t deadline) {
  return deadline != PDVI_NEVER && pdvi_now() >= deadline;
}

static inline int64_t pdvi_sooner(int64_t a, int64_t b) { return a < b ? a : b; }

#endif
