/* A context's live programs and open traces. What outlives the context keeps a reference. */
#ifndef PDVI_TRACE_TRACER_H
#define PDVI_TRACE_TRACER_H

#include <pthread.h>

#include <pardev/trace.h>

#include "base/refs.h"

typedef struct pdvi_tracer {
  pdvi_refs refs;
  unsigned fork_generation;
  atomic_uint_fast64_t traces_started; /* a track that has seen fewer has one to join */

  /* Guards what follows, and which tracks have lanes. It is taken before any track's. */
  pthread_mutex_t lock;
  pdv_trace *open; /* newest first */
  struct pdvi_program *live;
  int64_t programs_entered;
} pdvi_tracer;

/* NULL without memory. */
pdvi_tracer *pdvi_tracer_create(void);
pdvi_tracer *pdvi_tracer_retain(pdvi_tracer *tracer);
void pdvi_tracer_release(pdvi_tracer *tracer);

#endif
