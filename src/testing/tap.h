/* A tap is a device that wraps another and sees the work done beneath it. It only forwards calls.
 * The seeing happens at the leaves, where a call looks for the taps above it: only there is each
 * replica on its own thread, and only there are the ops of a callback to be found. */
#ifndef PDVI_TESTING_TAP_H
#define PDVI_TESTING_TAP_H

#include <pardev/test_devices.h>

#include "runtime/interceptor.h"

typedef struct pdvi_work {
  pdv_fault_site site;
  pdv_call *call;        /* the op's, on a device with no components */
  const pdvi_copy *copy; /* at that site */
  pdv_tensor *allocated; /* likewise */

  pdvi_allocate_fn *allocate;
  struct pdvi_taps *taps;
  int taps_left;
} pdvi_work;

typedef struct pdvi_tap pdvi_tap;

typedef struct pdvi_tap_kind {
  const char *type;
  const char *purpose;
  /* Calls pdvi_work_do, unless it fails the work. No tap sees what else it does. */
  pdv_error *(*see)(pdvi_tap *tap, const pdvi_work *work);
  void (*destroy)(pdvi_tap *tap);
} pdvi_tap_kind;

/* A kind's state starts with this. */
struct pdvi_tap {
  const pdvi_tap_kind *kind;
};

/* Takes `tap`, on failure too. */
pdv_error *pdvi_tap_register(pdvi_tap *tap, pdv_device *inner, pdv_device **out_device);

/* NULL unless `device` is a tap of that kind. */
void *pdvi_tap_of(const pdv_device *device, const pdvi_tap_kind *kind);

/* Passes the work to the next tap down, or does it. */
pdv_error *pdvi_work_do(const pdvi_work *work);

#endif
