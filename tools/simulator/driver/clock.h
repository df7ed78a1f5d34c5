/* Vector clocks: for each lane, how much of its work is known to come first. */
#ifndef SIMULATOR_CLOCK_H
#define SIMULATOR_CLOCK_H

#include "base.h"

typedef struct sim_clock {
  uint32_t count;
  uint64_t *ticks;
} sim_clock;

static inline uint64_t sim_clock_at(const sim_clock *clock, uint32_t lane) {
  return lane < clock->count ? clock->ticks[lane] : 0;
}

static inline bool sim_clock_covers(const sim_clock *clock, sim_position position) {
  return sim_clock_at(clock, position.lane) >= position.tick;
}

void sim_clock_set(sim_clock *clock, sim_position position);
void sim_clock_join(sim_clock *clock, const sim_clock *other);

/* Frees its memory, and leaves it empty. */
void sim_clock_clear(sim_clock *clock);

#endif
