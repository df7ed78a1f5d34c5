/* Where the schedule explorer takes over a thread's waits, wakes, clock and children. On any other
 * thread each hook costs one load and a branch. */
#ifndef PDVI_BASE_SCHEDULER_H
#define PDVI_BASE_SCHEDULER_H

#include <stdbool.h>
#include <stdint.h>

#include "base/thread.h"

struct pdvi_waiter;

typedef enum pdvi_point {
  PDVI_STEP, /* any thread may go next */
  PDVI_POLL  /* this one is probably waiting for another */
} pdvi_point;

typedef struct pdvi_scheduler_table {
  void (*yield)(pdvi_point point);
  /* False if the thread is to wait in the ordinary way. */
  bool (*pause)(struct pdvi_waiter *waiter, int64_t deadline);
  void (*wake)(const void *address); /* NULL for every address */
  int64_t (*now)(void);
  int (*create_thread)(pthread_t *out_thread, const pthread_attr_t *attributes,
                       void *(*main)(void *), void *arg);
  void (*await_thread)(pthread_t thread);
  /* Not NULL once the schedule has been given up, and its waits should end. */
  pdv_error *(*cancellation)(void);
} pdvi_scheduler_table;

extern PDVI_THREAD_LOCAL const pdvi_scheduler_table *pdvi_scheduler;

static inline bool pdvi_is_scheduled(void) { return __builtin_expect(!!pdvi_scheduler, 0); }

/* Lets the explorer run another thread first. The caller holds no lock. */
static inline void pdvi_yield(pdvi_point point) {
  if (pdvi_is_scheduled()) pdvi_scheduler->yield(point);
}

static inline pdv_error *pdvi_schedule_cancellation(void) {
  return pdvi_is_scheduled() ? pdvi_scheduler->cancellation() : NULL;
}

#endif
