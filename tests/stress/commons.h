/* What all callers share, and what they do to it between programs. */
#ifndef TESTS_STRESS_COMMONS_H
#define TESTS_STRESS_COMMONS_H

#include <pthread.h>
#include <stdatomic.h>

#include "stress/layout.h"
#include "stress/model.h"

typedef struct parcel {
  pdv_tensor *tensor;
  int length;
  uint64_t hash;
} parcel;

typedef struct commons {
  pdv_context *context;
  layout devices;
  pdv_tensor *counter; /* a mirrored variable, which every caller adds to */
  atomic_long additions;
  pthread_mutex_t lock; /* for the parcel */
  parcel parcel;
} commons;

pdv_error *commons_open(commons *out_commons);
pdv_error *commons_close(commons *self);

/* Sometimes adds to the counter, clears the caches, or traces the other callers for a moment. */
pdv_error *do_a_chore(commons *self, uint64_t *random);

/* Leaves `x`, which holds `contents`, and checks the tensor that was left before. That one's thread
 * has gone on, and its devices may be gone. */
pdv_error *swap_tensor(commons *self, pdv_tensor *x, int length, const value *contents);

/* While no caller runs: checks the counter, and lets go of all that can be. */
pdv_error *commons_settle(commons *self);

#endif
