/* Starting a thread that takes no asynchronous signal. */
#ifndef PDVI_BASE_THREAD_H
#define PDVI_BASE_THREAD_H

#include <pthread.h>

#include <pardev/error.h>

/* The few bytes that the library keeps fit in the room that even a dlopen leaves for this, and a
 * lookup is then one load. */
#define PDVI_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* `stack_bytes` of 0 is the system's default. */
pdv_error *pdvi_thread_start(void *(*main)(void *), void *arg, size_t stack_bytes,
                             pthread_t *out_thread);
void pdvi_thread_join(pthread_t thread);

#endif
