/* Runs the callers in laps. It watches them for a hang, and between laps the memory for growth.
 * tools/stress checks the arguments: the seed, the ops in all, and the seconds that make a hang. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "stress/caller.h"
#include "stress/held_memory.h"
#include "support/threads.h"

enum { CALLERS = 4, LAPS = 10 };

/* Pools, such as that of the executors which scopes borrow, keep the largest size that they have
 * had.
 */
enum { MOST_GROWTH_BYTES = 512 << 10 };

static unsigned long long seed;
static long total_ops;
static double hang_seconds;
static commons shared;
static caller callers[CALLERS];
static atomic_bool is_working[CALLERS];
static atomic_long heartbeat; /* the main thread's */
static int lap;

/* The other threads go on meanwhile, so nothing can be closed. */
static _Noreturn void report(const caller *culprit, const char *finding) {
  flockfile(stderr);
  fprintf(stderr, "seed %llu: %s\n", seed, finding);
  if (culprit) print_caller(culprit);
  _exit(1);
}

static void require(const caller *culprit, pdv_error *error) {
  if (error) report(culprit, pdv_error_message(error));
}

static long pulse_of_callers(void) {
  long sum = heartbeat;
  for (int i = 0; i < CALLERS; i++)
    sum += atomic_load_explicit(&callers[i].heartbeat, memory_order_relaxed);
  return sum;
}

/* When one caller hangs, the others run only to the end of their lap. */
static void *watch_for_a_hang(void *unused) {
  (void)unused;
  for (long before = -1, now = 0; now != before; now = pulse_of_callers()) {
    before = now;
    nap(hang_seconds);
  }
  flockfile(stderr);
  fprintf(stderr, "seed %llu: a hang: nothing has ended for %g s\n", seed, hang_seconds);
  for (int i = 0; i < CALLERS; i++)
    if (is_working[i]) print_caller(&callers[i]);
  abort(); /* for a debugger, or a core file */
}

static void *work(void *arg) {
  caller *self = arg;
  is_working[self->index] = true;
  require(self, caller_work(self, (total_ops * lap / LAPS + CALLERS - 1) / CALLERS));
  is_working[self->index] = false;
  return NULL;
}

static void run_a_lap(void) {
  pthread_t threads[CALLERS];
  for (int i = 0; i < CALLERS; i++)
    if (pthread_create(&threads[i], NULL, work, &callers[i])) report(NULL, "cannot start a thread");
  for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
  require(NULL, commons_settle(&shared));
  heartbeat++;
}

/* A thread that was busy when the caches were cleared keeps its own, so this tries again. */
static long settled_bytes(long hoped) {
  for (int tries = 0; tries < 200 && (!tries || held_bytes() > hoped); tries++) {
    nap(2e-3);
    pdv_context_clear_caches(shared.context);
  }
  return held_bytes();
}

static void print_lap(double seconds, long bytes) {
  tally sum = {0};
  for (int i = 0; i < CALLERS; i++) {
    const tally *one = &callers[i].tally;
    sum = (tally){sum.ops + one->ops, sum.programs + one->programs, sum.failed + one->failed,
                  sum.refused + one->refused, sum.layouts + one->layouts};
  }
  printf("%8.1f %10ld %9ld %8ld %8ld %8ld %9ld %12ld\n", seconds, sum.ops, sum.programs, sum.failed,
         sum.refused, sum.layouts, bytes >> 10, peak_resident_bytes() >> 10);
  fflush(stdout);
}

int main(int argc, char **argv) {
  if (argc != 4) return fputs("run this through tools/stress\n", stderr), 2;
  seed = strtoull(argv[1], NULL, 10);
  total_ops = strtol(argv[2], NULL, 10);
  hang_seconds = strtod(argv[3], NULL);
  pthread_t watchdog;
  if (pthread_create(&watchdog, NULL, watch_for_a_hang, NULL) || pthread_detach(watchdog))
    report(NULL, "cannot start a thread");

  require(NULL, commons_open(&shared));
  uint64_t random = seed;
  for (int i = 0; i < CALLERS; i++) {
    callers[i].index = i;
    callers[i].random = (uint64_t)draw(&random, INT32_MAX) << 32;
    callers[i].commons = &shared;
  }
  printf("seed %llu\n seconds        ops  programs   failed  refused  layouts  held KiB peak RAM "
         "KiB\n",
         seed);
  int64_t start = pdvi_real_time();
  long allowed = INT32_MAX;
  for (lap = 1; lap <= LAPS; lap++) {
    run_a_lap();
    long bytes = settled_bytes(allowed);
    print_lap((double)(pdvi_real_time() - start) / PDVI_SECOND, bytes);
    if (bytes > allowed) report(NULL, "the memory that the library holds has grown");
    if (lap == 1) allowed = bytes + MOST_GROWTH_BYTES;
  }
  require(NULL, commons_close(&shared));
  if (held_bytes())
    require(NULL, pdv_error_new(PDV_INTERNAL, "%ld bytes have leaked", held_bytes()));
  puts("no hang, wrong value, growth or leak");
  return 0;
}
