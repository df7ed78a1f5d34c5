#include "base/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"

enum {
  SPINS_A_CLOCK_READ = 32,
  /* Longer than two context switches, which a peer that shares its core may need first. */
  SPIN_NANOSECONDS = 10 * 1000,
  /* Waking a sleeper costs some 50 us, so that is at most a tenth of any wait that sleeps. */
  YIELD_NANOSECONDS = 500 * 1000,
  /* A yield this long gave a whole time slice to a thread that does not yield in turn. */
  LOST_SLICE_NANOSECONDS = 1000 * 1000,
  SHORTEST_SHUN_NANOSECONDS = 2 * 1000 * 1000,
  LONGEST_SHUN_NANOSECONDS = 256 * 1000 * 1000
};

pdvi_shared_bell pdvi_shared_bells[1 << PDVI_BELL_BITS];

static int64_t time_waited(pdvi_waiter *waiter) {
  int64_t now = pdvi_now();
  if (!waiter->started) waiter->started = now;
  return now - waiter->started;
}

/* Beside a busy thread each yield loses a time slice, while a sleeper is run as soon as it is
 * woken. So after losing one, this thread sleeps instead: for longer each time that it soon loses
 * another. */
static PDVI_THREAD_LOCAL struct {
  int64_t until;
  int64_t length;
} shun;

/* False if it is time to sleep instead. */
static bool try_yield(pdvi_waiter *waiter) {
  int64_t before = pdvi_now();
  if (!waiter->started) waiter->started = before;
  if (before - waiter->started > YIELD_NANOSECONDS || before < shun.until) return false;
  sched_yield();
  int64_t after = pdvi_now();
  if (after - before > LOST_SLICE_NANOSECONDS) {
    bool is_again = before - shun.until < shun.length;
    shun.length = is_again ? pdvi_sooner(2 * shun.length, LONGEST_SHUN_NANOSECONDS)
                           : SHORTEST_SHUN_NANOSECONDS;
    shun.until = after + shun.length;
  }
  return true;
}

static PDVI_THREAD_LOCAL int64_t next_sleep_ends = PDVI_NEVER;

void pdvi_end_next_sleep_by(int64_t deadline) {
  next_sleep_ends = pdvi_sooner(next_sleep_ends, deadline);
}

static void sleep_on(pdvi_bell *bell, unsigned value, int64_t deadline) {
  deadline = pdvi_sooner(deadline, next_sleep_ends);
  next_sleep_ends = PDVI_NEVER;
  struct timespec until = pdvi_timespec(deadline);
  syscall(SYS_futex, bell, FUTEX_WAIT_BITSET_PRIVATE, value, deadline == PDVI_NEVER ? NULL : &until,
          NULL, FUTEX_BITSET_MATCH_ANY);
}

void pdvi_waiter_pause(pdvi_waiter *waiter, int64_t deadline) {
  if (pdvi_is_scheduled() && pdvi_scheduler->pause(waiter, deadline)) return;
  switch (waiter->stage) {
  case PDVI_SPINNING:
    pdvi_relax();
    if (++waiter->spins % SPINS_A_CLOCK_READ == 0 && time_waited(waiter) > SPIN_NANOSECONDS)
      waiter->stage = PDVI_YIELDING;
    break;
  case PDVI_YIELDING:
    if (!try_yield(waiter)) waiter->stage = PDVI_SLEEPING;
    break;
  case PDVI_SLEEPING:
    /* Arming returns to the caller, which tests its condition once more before the sleep. */
    if (waiter->armed) sleep_on(waiter->bell, waiter->armed, deadline);
    waiter->armed = waiter->armed ? 0 : atomic_fetch_or(waiter->bell, 1U) | 1U;
    break;
  }
}

static void ring_sleepers(pdvi_bell *bell) {
  unsigned value = atomic_load(bell);
  /* Adding 1 clears the flag and counts the ring. Whoever loses this race leaves the wake to the
   * winner. */
  if (value & 1U && atomic_compare_exchange_strong(bell, &value, value + 1))
    syscall(SYS_futex, bell, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void pdvi_wake_sleepers(pdvi_bell *bell, const void *address) {
  if (pdvi_is_scheduled()) pdvi_scheduler->wake(address);
  ring_sleepers(bell);
}

void pdvi_wake_all(void) {
  if (pdvi_is_scheduled()) pdvi_scheduler->wake(NULL);
  for (int i = 0; i < PDVI_COUNT_OF(pdvi_shared_bells); i++)
    ring_sleepers(&pdvi_shared_bells[i].bell);
}
