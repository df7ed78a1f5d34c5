/* The context that a program's flags ask for. */
#ifndef SUPPORT_DEVICES_H
#define SUPPORT_DEVICES_H

#include <pardev/pardev.h>

#include "flags.h"

/* The --cpus flag, which sets `*cpus`. */
flag cpus_flag(int64_t *cpus);

/* A context with `cpus` CPU devices, or one a usable core if that is 0. Exits on failure. */
pdv_context *create_context(int64_t cpus);

/* `spec` if the context has a second CPU device; otherwise two replicas that share the first. */
const char *two_or_more_cpus(pdv_context *context, const char *spec);

#endif
