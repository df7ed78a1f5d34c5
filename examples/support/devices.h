/* The context that a program's flags ask for. */
#ifndef SUPPORT_DEVICES_H
#define SUPPORT_DEVICES_H

#include <pardev/pardev.h>

#include "flags.h"

/* The --cpus flag, which sets `*cpus`. */
flag cpus_flag(int64_t *cpus);

/* A context with `cpus` CPU devices, or one a usable core if that is 0. Exits on failure. */
pdv_context *create_context(int64_t cpus);

/* The --plugin flag, which adds to `*files`. */
flag plugin_flag(flag_values *files);

/* Exits on failure. */
void load_plugins(pdv_context *context, const flag_values *files);

/* `spec` if the context has a second CPU device; otherwise two replicas that share the first. */
const char *two_or_more_cpus(pdv_context *context, const char *spec);

/* What a step should stop doing once it is warm, summed over a parallel device's components. */
typedef struct device_costs {
  int64_t allocations;
  int64_t host_waits;
} device_costs;

device_costs costs_so_far(const pdv_device *parallel);
void add_costs_since(const pdv_device *parallel, device_costs before, device_costs *total);

#endif
