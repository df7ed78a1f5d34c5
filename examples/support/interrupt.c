#define _XOPEN_SOURCE 700

#include "interrupt.h"

#include <signal.h>
#include <stddef.h>

#include "job.h"

enum { STEPS_A_POLL = 16 };

static volatile sig_atomic_t noted;
static bool is_deferred;

static void note(int number) { noted = number; }

void interrupt_defer(void) {
  struct sigaction action = {.sa_handler = note, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
  sigemptyset(&action.sa_mask);
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
  is_deferred = true;
}

bool interrupt_stops_at(int64_t step) {
  if (!is_deferred || (job_size() > 1 && step % STEPS_A_POLL != 0)) return false;
  int number = (int)job_most(noted);
  if (number) noted = number;
  return number != 0;
}

bool interrupt_is_pending(void) { return noted != 0; }

void interrupt_obey(void) {
  if (!noted) return;
  signal(noted, SIG_DFL); /* it may have come to another process */
  raise(noted);
}
