/* Counts calls and objects, picks the call that is to fail, and reports when the process ends. */
#ifndef SIMULATOR_LEDGER_H
#define SIMULATOR_LEDGER_H

#include "base.h"

extern struct sim_ledger {
  uint64_t calls;
  uint64_t device_allocations;
  uint64_t pinned_allocations;
  uint64_t pageable_copies;
  uint64_t blocking_waits; /* calls that synchronise, or that wait for the whole GPU */
  uint64_t unready_polls;
  const char *injected; /* the function that was made to fail, or NULL */
} sim_ledger;

/* The name without a suffix such as _v2. It lasts as long as the process. */
const char *sim_plain_name(const char *function);

/* True if this is the call that is to fail. */
bool sim_count_call(const char *function);

/* From now on, this process reports at its exit. */
void sim_open_ledger(void);

/* In a forked child. */
void sim_reset_ledger(void);

#endif
