/* A test's own threads, started so that the explorer knows of them. */
#include <pardev/testing.h>

#include "base/error.h"
#include "base/wait.h"

/* All start or none does, since they may well wait for each other. */
enum { STARTING, GOING, CALLED_OFF };

typedef struct test_thread {
  const atomic_int *signal;
  pdv_test_thread_fn *function;
  void *arg;
  int index;
  pthread_t thread;
  pdv_error *error;
} test_thread;

static void *run_thread(void *arg) {
  test_thread *own = arg;
  pdvi_waiter waiter = pdvi_waiter_at(own->signal, true);
  while (atomic_load(own->signal) == STARTING) pdvi_waiter_pause(&waiter, PDVI_NEVER);
  if (atomic_load(own->signal) == GOING) own->error = own->function(own->index, own->arg);
  return NULL;
}

pdv_error *pdv_test_threads(int count, pdv_test_thread_fn *function, void *arg) {
  if (!function) return pdvi_null_argument(__func__, "function");
  if (count < 1 || count > PDV_MAX_REPLICAS)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s: count is outside 1 to %d", __func__,
                         PDV_MAX_REPLICAS);
  test_thread *threads = pdvi_allocate((size_t)count * sizeof *threads);
  if (!threads) return pdvi_out_of_memory();
  atomic_int signal = STARTING;
  pdv_error *error = NULL;
  int started = 0;
  while (!error && started < count) {
    test_thread *next = &threads[started];
    *next = (test_thread){.signal = &signal, .function = function, .arg = arg, .index = started};
    error = pdvi_thread_start(run_thread, next, 0, &next->thread);
    if (!error) started++;
  }
  atomic_store(&signal, error ? CALLED_OFF : GOING);
  pdvi_wake(&signal);
  for (int i = 0; i < started; i++) {
    pdvi_thread_join(threads[i].thread);
    error = pdvi_error_first(error, threads[i].error);
  }
  pdvi_free(threads);
  return error;
}

void pdv_test_yield(void) { pdvi_yield(PDVI_POLL); }
