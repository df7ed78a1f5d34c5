#include "clock.h"

#include <stdlib.h>

static void widen(sim_clock *clock, uint32_t count) {
  if (count <= clock->count) return;
  clock->ticks = sim_resize(clock->ticks, count * sizeof *clock->ticks);
  while (clock->count < count) clock->ticks[clock->count++] = 0;
}

void sim_clock_set(sim_clock *clock, sim_position position) {
  widen(clock, position.lane + 1);
  clock->ticks[position.lane] = position.tick;
}

void sim_clock_join(sim_clock *clock, const sim_clock *other) {
  widen(clock, other->count);
  for (uint32_t i = 0; i < other->count; i++) {
    if (clock->ticks[i] < other->ticks[i]) clock->ticks[i] = other->ticks[i];
  }
}

void sim_clock_clear(sim_clock *clock) {
  free(clock->ticks);
  *clock = (sim_clock){0};
}
