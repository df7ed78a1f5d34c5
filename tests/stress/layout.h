/* Random trees of parallel and wrapping devices. */
#ifndef TESTS_STRESS_LAYOUT_H
#define TESTS_STRESS_LAYOUT_H

#include <pardev/pardev.h>

enum { CPUS = 4, SHARED_DEVICES = 5, MOST_DEVICES = 64 };

typedef struct layout {
  pdv_device *top;
  pdv_device *faults;             /* a fault device that all of the top's ops pass, or NULL */
  bool has_own_groups;            /* no other caller can make or remove one of the top's */
  pdv_device *made[MOST_DEVICES]; /* each after those that it wraps */
  int made_count;
} layout;

/* The devices that all callers use at once are `made`, and the first is a flat parallel one. */
pdv_error *make_shared_devices(pdv_context *context, layout *out_shared);

/* Its top is a shared device, or a new one that may have shared devices beneath it. */
pdv_error *draw_layout(const layout *shared, uint64_t *random, layout *out_layout);

/* Leaves out a top that is no longer in its context. */
pdv_error *remove_layout(layout *self, bool is_top_removed);

void print_device(const pdv_device *device);

#endif
