/* Devices that are looked for on first need. Loading a GPU's driver takes a second or so and makes
 * fork unsafe, which a program that names only CPUs should not pay for. */
#ifndef PDVI_RUNTIME_DISCOVERY_H
#define PDVI_RUNTIME_DISCOVERY_H

#include <pthread.h>
#include <stdatomic.h>

#include <pardev/context.h>

/* Registers the devices, or says why there are none. */
typedef pdv_error *pdvi_discover_fn(pdv_context *context, const pdv_context_options *options);

typedef struct pdvi_discovery {
  const char *type;
  pdvi_discover_fn *discover; /* NULL if nothing is to be looked for */
  pthread_mutex_t lock;
  atomic_bool is_done; /* publishes `error` */
  pdv_error *error;
} pdvi_discovery;

/* Call it, without the context's lock, before looking among devices of `type`; "" means any. */
void pdvi_discover(pdv_context *context, const char *type);

/* Why the search for devices of `type` failed, lent; or NULL. */
const pdv_error *pdvi_discovery_error(const pdv_context *context, const char *type);

/* Whether it failed for lack of memory, and so may have missed devices that exist. */
static inline bool pdvi_discovery_was_cut_short(const pdv_context *context, const char *type) {
  return pdv_error_code(pdvi_discovery_error(context, type)) == PDV_RESOURCE_EXHAUSTED;
}

#endif
