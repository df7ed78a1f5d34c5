#include "base/thread.h"

#include <signal.h>
#include <string.h>

#include "base/memory.h"
#include "base/scheduler.h"

/* What the built-in kernels and the BLAS need, with room to spare. */
enum { SMALLEST_STACK = 256 * 1024 };

PDVI_THREAD_LOCAL const pdvi_scheduler_table *pdvi_scheduler;

pdv_error *pdvi_thread_start(void *(*main)(void *), void *arg, size_t stack_bytes,
                             pthread_t *out_thread) {
  if (stack_bytes && stack_bytes < SMALLEST_STACK)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "stack_bytes is %zu; the least is %d", stack_bytes,
                         SMALLEST_STACK);
  /* A thread is born with its creator's mask. Faults stay open, for debuggers and crash handlers.
   */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
  sigset_t blocked;
  sigset_t saved;
  sigfillset(&blocked);
  for (int i = 0; i < PDVI_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);

  pthread_attr_t attributes;
  int status = pthread_attr_init(&attributes);
  if (!status) {
    if (stack_bytes) status = pthread_attr_setstacksize(&attributes, stack_bytes);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    if (!status)
      status = pdvi_is_scheduled()
                   ? pdvi_scheduler->create_thread(out_thread, &attributes, main, arg)
                   : pthread_create(out_thread, &attributes, main, arg);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_attr_destroy(&attributes);
  }
  if (!status) return NULL;
  char reason[64];
  return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "cannot start a thread: %s",
                       strerror_r(status, reason, sizeof reason));
}

void pdvi_thread_join(pthread_t thread) {
  if (pdvi_is_scheduled()) pdvi_scheduler->await_thread(thread);
  pthread_join(thread, NULL);
}
