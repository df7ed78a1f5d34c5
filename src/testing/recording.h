/* A recording device, as the drift finder reads it. */
#ifndef PDVI_TESTING_RECORDING_H
#define PDVI_TESTING_RECORDING_H

#include "testing/noted_op.h"

/* The ops so far, by replica and then in order. They are lent until the recording is cleared. */
typedef struct pdvi_snapshot {
  const pdvi_noted_op **ops; /* for pdvi_free */
  int64_t count;
  bool is_full;
} pdvi_snapshot;

/* Refuses a device that is no recording, or keeps no values. `argument` names it. */
pdv_error *pdvi_recording_snapshot(pdv_device *device, const char *argument,
                                   pdvi_snapshot *out_snapshot);

#endif
