/* What a training program prints. Every process of the job calls these, and they exit on failure.
 */
#ifndef SUPPORT_REPORT_H
#define SUPPORT_REPORT_H

#include "modes.h"
#include "trainable.h"

/* A list of these ends with one that has no key. */
typedef struct score {
  const char *key; /* for JSON */
  const char *label;
  double value;
  bool is_share; /* shown as a percentage */
} score;

typedef struct outcome {
  const step_runner *runner;
  const trainable *model;
  int64_t step;
  double seconds; /* of this run's steps */
  double loss;
  const score *scores;
} outcome;

/* A scalar of `parallel` that is the same on all replicas. Reading it waits for their GPUs. */
double mirrored_value(pdv_device *parallel, pdv_tensor *scalar);

/* Also fails if the replicas' weights differ. */
void report_outcome(const outcome *result, bool json);

/* Writes the whole job's trace to `path`, and its summary to standard error. */
void report_trace(const pdv_trace *own, const char *path);

#endif
