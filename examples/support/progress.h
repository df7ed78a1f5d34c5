/* Training's progress on standard error: a bar on a terminal, and a line an epoch elsewhere. */
#ifndef SUPPORT_PROGRESS_H
#define SUPPORT_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
  int64_t total_steps;
  int64_t epoch_steps;
  bool on_terminal;
  double start_time;
  double shown_time;
} progress;

progress progress_start(int64_t total_steps, int64_t epoch_steps);

/* Whether to show anything now that `steps` are done. Fetching a loss stalls async work, so callers
 * ask first. */
bool progress_is_due(const progress *bar, int64_t steps);
void progress_show(progress *bar, int64_t steps, double loss);

#endif
