#include "trace/tracer.h"

#include "base/fork.h"
#include "base/memory.h"

pdvi_tracer *pdvi_tracer_create(void) {
  pdvi_tracer *tracer = pdvi_allocate(sizeof *tracer);
  if (!tracer) return NULL;
  *tracer = (pdvi_tracer){.refs = 1, .fork_generation = pdvi_fork_generation()};
  pthread_mutex_init(&tracer->lock, NULL);
  return tracer;
}

pdvi_tracer *pdvi_tracer_retain(pdvi_tracer *tracer) {
  pdvi_ref(&tracer->refs);
  return tracer;
}

void pdvi_tracer_release(pdvi_tracer *tracer) {
  if (!pdvi_unref(&tracer->refs)) return;
  pthread_mutex_destroy(&tracer->lock);
  pdvi_free(tracer);
}
