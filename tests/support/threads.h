/* Other threads, and waiting for them. A wait that never ends meets the test's watchdog. */
#ifndef TESTS_SUPPORT_THREADS_H
#define TESTS_SUPPORT_THREADS_H

#include <pthread.h>
#include <stdatomic.h>

#include <pardev/error.h>

void nap(double seconds);

#define AWAIT(condition) \
  while (!(condition)) nap(1e-4)

/* Starts at zero. Once the teardown has begun, every latch lets its waiters go. */
typedef atomic_int latch;
void latch_signal(latch *signals);
bool latch_has(const latch *signals, int count);
void latch_wait(const latch *signals, int count);

/* latch_signal as a pdv_release_fn. */
void signal_release(void *signals);

/* The teardown joins a thread that the test has not. Only the main thread calls these two. */
typedef pdv_error *thread_fn(void *arg);
int start_thread(thread_fn *function, void *arg);
pdv_error *join_thread(int thread);

/* Beyond those that the process had when the test began. */
int extra_threads(void);

/* Whether each thread but the caller's is blocked in the kernel just now. */
bool others_are_asleep(void);

/* For the rig. */
void threads_set_up(void);
void threads_tear_down(void);

#endif
