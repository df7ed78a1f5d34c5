/* Starting a thread that takes no asynchronous signal. */
#ifndef PDVI_BASE_THREAD_H
#define PDVI_BASE_THREAD_H

#include <pthread.h>

#include <pardev/error.h>

/* `stack_bytes` of 0 is the system's default. */
pdv_error *pdvi_thread_start(void *(*main)(void *), void *arg, size_t stack_bytes,
                             pthread_t *out_thread);

#endif
