/* An ordinary pthreads program, in which each thread counts letters in its part of a text and all
 * end up with the totals. The lines marked + are what pardev adds; they take the place of a shared
 * array, a lock and a barrier. */
#include <ctype.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

#include "support/check.h" /* + */

enum { THREADS = 4, LETTERS = 26 };

static const char *const parts[THREADS] = {"each thread keeps", "its own array", "and after one",
                                           "call they all agree"};
static pdv_device *team; /* + */

typedef struct worker {
  pthread_t thread;
  int index;
  int32_t counts[LETTERS];
} worker;

static void *work(void *arg) {
  worker *self = arg;
  pdv_scope *s = NULL;                            /* + */
  check(pdv_attach(team, self->index, NULL, &s)); /* + */

  int32_t *counts = self->counts;
  for (const char *c = parts[self->index]; *c; c++)
    if (islower(*c)) counts[*c - 'a']++;

  check(pdv_allreduce_buffer(s, counts, counts, LETTERS, PDV_INT32, PDV_SUM)); /* + */
  check(pdv_detach(s));                                                        /* + */
  return NULL;
}

int main(void) {
  pdv_context *context = NULL;                                                 /* + */
  check(pdv_context_create(NULL, &context));                                   /* + */
  check(pdv_parallel_create(context, "CPU:0,CPU:0,CPU:0,CPU:0", NULL, &team)); /* + */

  worker workers[THREADS];
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (worker){.index = i};
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
      errx(EXIT_FAILURE, "cannot start a thread");
  }
  for (int i = 0; i < THREADS; i++) {
    pthread_join(workers[i].thread, NULL);
    const int32_t *counts = workers[i].counts;
    printf("thread %d: %d of a, %d of e\n", i, counts[0], counts['e' - 'a']);
  }

  check(pdv_context_close(context)); /* + */
  return EXIT_SUCCESS;
}
