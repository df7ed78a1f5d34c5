#include "base.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int depth;

void sim_lock(void) {
  if (depth++ == 0) pthread_mutex_lock(&lock);
}

void sim_unlock(void) {
  if (--depth == 0) pthread_mutex_unlock(&lock);
}

void sim_pause(void) {
  pthread_mutex_unlock(&lock);
  nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
  pthread_mutex_lock(&lock);
}

void sim_reset_lock(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

static void *checked(void *data) {
  if (data) return data;
  sim_finding("simulator", "the host is out of memory");
  _Exit(EXIT_FAILURE);
}

void *sim_new(size_t bytes) { return checked(calloc(1, bytes ? bytes : 1)); }

void *sim_resize(void *data, size_t bytes) { return checked(realloc(data, bytes ? bytes : 1)); }

double sim_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
