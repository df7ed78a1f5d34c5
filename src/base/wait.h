/* The one way the library waits: spin, then yield, then sleep.
 *
 *     pdvi_waiter waiter = pdvi_waiter_at(&word, crowded);
 *     while (atomic_load(&word) != wanted) pdvi_waiter_pause(&waiter, deadline);
 *
 *     atomic_store(&word, wanted);
 *     pdvi_wake(&word);
 *
 * The load and the store must be seq_cst: a sleeper sets its bell's flag and then reads the word,
 * a waker sets the word and then reads the flag, and at least one must see the other's write. */
#ifndef PDVI_BASE_WAIT_H
#define PDVI_BASE_WAIT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/memory.h"

/* A futex word. Bit 0 says that someone may be asleep; the rest count the rings. */
typedef atomic_uint pdvi_bell;

typedef struct pdvi_waiter {
  pdvi_bell *bell;
  /* For the explorer: what its waker names, and optionally the replicas or the thing awaited. */
  const void *address;
  const struct pdvi_patience *patience;
  const char *awaited;
  int64_t started; /* 0 until the wait has lasted long enough to look at the clock */
  unsigned spins;
  unsigned armed; /* the bell's value to sleep on, or 0 */
  enum { PDVI_SPINNING, PDVI_YIELDING, PDVI_SLEEPING } stage;
} pdvi_waiter;

/* Bells shared by address. A waker never touches the address itself, so the waiter may free it as
 * soon as it sees the change. */
enum { PDVI_BELL_BITS = 8 };
typedef struct pdvi_shared_bell {
  _Alignas(PDVI_CACHE_LINE) pdvi_bell bell;
} pdvi_shared_bell;
extern pdvi_shared_bell pdvi_shared_bells[1 << PDVI_BELL_BITS];

static inline pdvi_bell *pdvi_bell_at(const void *address) {
  uint64_t hash = (uintptr_t)address * UINT64_C(0x9E3779B97F4A7C15);
  return &pdvi_shared_bells[hash >> (64 - PDVI_BELL_BITS)].bell;
}

/* `crowded`: the awaited thread may need this core, so spinning would only hold it up. */
static inline pdvi_waiter pdvi_waiter_at(const void *address, bool crowded) {
  return (pdvi_waiter){.bell = pdvi_bell_at(address),
                       .address = address,
                       .stage = crowded ? PDVI_YIELDING : PDVI_SPINNING};
}

/* The same for pdvi_ring, on a bell that nothing else shares. */
static inline pdvi_waiter pdvi_waiter_on(pdvi_bell *bell, bool crowded) {
  pdvi_waiter waiter = pdvi_waiter_at(bell, crowded);
  waiter.bell = bell;
  return waiter;
}

/* Passes a little time, or sleeps until a ring or `deadline`. It may return early. */
void pdvi_waiter_pause(pdvi_waiter *waiter, int64_t deadline);

/* Gives the next sleep of this thread, in whichever wait, a deadline besides its own. */
void pdvi_end_next_sleep_by(int64_t deadline);

void pdvi_wake_sleepers(pdvi_bell *bell, const void *address);

/* Neither makes a system call unless someone sleeps. */
static inline void pdvi_ring(pdvi_bell *bell) {
  if (atomic_load(bell) & 1U || pdvi_is_scheduled()) pdvi_wake_sleepers(bell, bell);
}

static inline void pdvi_wake(const void *address) {
  pdvi_bell *bell = pdvi_bell_at(address);
  if (atomic_load(bell) & 1U || pdvi_is_scheduled()) pdvi_wake_sleepers(bell, address);
}

/* Wakes every waiter on any address. Cancellation is rare, so it uses this and keeps no list. */
void pdvi_wake_all(void);

static inline void pdvi_relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

#endif
