#include "stress/scarcity.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/recycler.h"
#include "support/harness.h"
#include "support/shortage.h"

typedef void *record_fn(pdvi_recycler *records, size_t bytes);
typedef void *map_fn(void *at, size_t bytes, int protection, int flags, int file, off_t offset);
typedef int start_fn(pthread_t *out, const pthread_attr_t *how, void *(*main)(void *), void *arg);
record_fn __real_pdvi_record_new, __wrap_pdvi_record_new;
map_fn __real_mmap, __wrap_mmap;
start_fn __real_pthread_create, __wrap_pthread_create;
pdv_release_fn __real_pdvi_free, __wrap_pdvi_free;

static atomic_long blocks_freed;

void __wrap_pdvi_free(void *memory) {
  blocks_freed += memory != NULL;
  __real_pdvi_free(memory);
}

void *__wrap_pdvi_record_new(pdvi_recycler *records, size_t bytes) {
  return is_refused(HOST_MEMORY) ? NULL : __real_pdvi_record_new(records, bytes);
}

void *__wrap_mmap(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
  if (!is_refused(HOST_MEMORY)) return __real_mmap(at, bytes, protection, flags, file, offset);
  errno = ENOMEM;
  return MAP_FAILED;
}

int __wrap_pthread_create(pthread_t *out, const pthread_attr_t *how, void *(*main)(void *),
                          void *arg) {
  return is_refused(THREADS) ? EAGAIN : __real_pthread_create(out, how, main, arg);
}

pdv_error *unless_right(pdv_error *error, bool is_right) {
  return error || is_right ? error : pdv_error_new(PDV_INTERNAL, "a wrong result");
}

enum { SECONDS_A_RUN = 60 };

static pdv_error *(*swept_scenario)(void);
static int runs;

static void open_new_context(void) {
  blocks_freed = blocks_granted;
  open_context(3);
}

static void recover_and_start_afresh(void) {
  alarm(SECONDS_A_RUN); /* a whole sweep may outlast the test's watchdog */
  if (runs++ % 2) EXPECT_OK(swept_scenario());
  EXPECT_OK(close_context());
  assert_int_equal(blocks_freed, blocks_granted);
  open_new_context();
}

void sweep_everything(pdv_error *(*scenario)(void), int stride) {
  swept_scenario = scenario;
  open_new_context();
  int without_threads = sweep_of(THREADS, 1, scenario, recover_and_start_afresh);
  int without_memory = sweep_of(HOST_MEMORY, stride, scenario, recover_and_start_afresh);
  print_message("%d runs failed for lack of a thread, and %d of memory\n", without_threads,
                without_memory);
  assert_true(without_threads > 0 && without_memory > 0);
  EXPECT_OK(close_context());
}
