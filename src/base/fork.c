#include "base/fork.h"

#include <pthread.h>

unsigned pdvi_forks;

static void count_fork(void) { pdvi_forks++; }

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
}
