#define _POSIX_C_SOURCE 200809L

#include "progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "clock.h"

#define REDRAW_SECONDS 0.1

progress progress_start(int64_t total_steps, int64_t epoch_steps) {
  return (progress){
      .total_steps = total_steps,
      .epoch_steps = epoch_steps,
      .on_terminal = isatty(STDERR_FILENO),
      .start_time = clock_seconds(),
  };
}

bool progress_is_due(const progress *bar, int64_t steps) {
  if (steps == bar->total_steps) return true;
  if (bar->on_terminal) return clock_seconds() - bar->shown_time >= REDRAW_SECONDS;
  return steps % bar->epoch_steps == 0;
}

static int64_t epoch_of(const progress *bar, int64_t steps) {
  return (steps - 1) / bar->epoch_steps + 1;
}

void progress_show(progress *bar, int64_t steps, double loss) {
  bar->shown_time = clock_seconds();
  char status[128];
  snprintf(status, sizeof status,
           "epoch %" PRId64 "/%" PRId64 "  step %" PRId64 "  loss %.4f  %.1f s",
           epoch_of(bar, steps), epoch_of(bar, bar->total_steps), steps, loss,
           bar->shown_time - bar->start_time);
  if (!bar->on_terminal) {
    fprintf(stderr, "%s\n", status);
    return;
  }
  static const char full[] = "========================";
  int width = (int)sizeof full - 1;
  int filled = (int)(width * (double)steps / (double)bar->total_steps);
  fprintf(stderr, "\r[%-*.*s] %s\033[K%s", width, filled, full, status,
          steps == bar->total_steps ? "\n" : "");
}
