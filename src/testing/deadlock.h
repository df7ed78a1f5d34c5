/* Saying who waits for whom, when no thread of a schedule can go on. */
#ifndef PDVI_TESTING_DEADLOCK_H
#define PDVI_TESTING_DEADLOCK_H

#include "base/wait.h"

/* A thread that stands still. */
typedef struct pdvi_sleeper {
  const struct pdvi_sleeper *next;
  const pdvi_waiter *waiter;    /* NULL if it waits for a thread to end */
  const pdv_executor *executor; /* whose thread it is, or NULL */
} pdvi_sleeper;

/* ABORTED. It blames the lowest replica that another waits for. */
pdv_error *pdvi_deadlock_error(const pdvi_sleeper *sleepers);

typedef struct pdvi_thread_name {
  char text[80];
} pdvi_thread_name;

pdvi_thread_name pdvi_name_thread(const pdv_executor *executor);

#endif
