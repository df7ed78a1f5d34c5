#include "runtime/discovery.h"

#include <string.h>

#include "base/thread.h"
#include "runtime/context.h"

/* The search itself registers devices of its type, which asks for the search. */
static PDVI_THREAD_LOCAL bool is_searching;

void pdvi_discover(pdv_context *context, const char *type) {
  pdvi_discovery *discovery = &context->discovery;
  if (!discovery->discover || is_searching || atomic_load(&discovery->is_done) ||
      (type[0] && strcmp(type, discovery->type) != 0))
    return;
  pthread_mutex_lock(&discovery->lock);
  if (!atomic_load(&discovery->is_done)) {
    is_searching = true;
    discovery->error = discovery->discover(context, &context->options);
    is_searching = false;
    atomic_store(&discovery->is_done, true);
  }
  pthread_mutex_unlock(&discovery->lock);
}

const pdv_error *pdvi_discovery_error(const pdv_context *context, const char *type) {
  const pdvi_discovery *discovery = &context->discovery;
  return atomic_load(&discovery->is_done) && strcmp(type, discovery->type) == 0 ? discovery->error
                                                                                : NULL;
}
