#ifndef PDVI_RUNTIME_CONTEXT_H
#define PDVI_RUNTIME_CONTEXT_H

#include <pthread.h>

#include <pardev/context.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/memory.h"
#include "base/refs.h"
#include "runtime/discovery.h"
#include "runtime/extension.h"
#include "runtime/interceptor.h"
#include "runtime/placement.h"
#include "runtime/registry.h"
#include "trace/events.h"

/* The op handler: it sets the device of the job's root call. */
typedef pdv_error *pdvi_handler_fn(pdvi_job *job);

struct pdv_context {
  pdv_context_options options; /* with the defaults filled in, but for memory_cache_bytes */
  pdvi_handler_fn *handler;
  pdv_device *host;    /* the first device; NULL once closed */
  atomic_bool closing; /* users' new ops are refused, while queued ones may still need anything */
  atomic_bool closed;
  unsigned fork_generation;
  atomic_uint cache_generation; /* an executor that has not seen it tidies its queues */
  _Atomic(pdvi_intercept_fn *) intercept;
  pdvi_registry registry;
  pdvi_events events;
  struct pdvi_tracer *tracer;
  pdvi_extension *library; /* of functions */
  pdvi_extension *sessions;
  _Atomic(pdvi_extension *) workers;
  struct pdvi_test *test; /* the test kit's, if that made the context */

  /* The user's, and one for each device and executor: what outlives the close can still use the
   * locks and the registry. */
  _Alignas(PDVI_CACHE_LINE) pdvi_refs refs;
  atomic_uint_fast64_t update_clock; /* orders assignments against failures */
  atomic_int_fast64_t steps_begun;

  /* Guards what follows, and writes to the registry. No user code runs under it. */
  pthread_mutex_t lock;
  pdv_device **devices;
  int device_count;
  int device_capacity;
  pdv_executor *threaded; /* every executor whose thread has not been joined */
  pdv_executor *idle;     /* sync executors that no scope is using */
  uint64_t executors_started;
  pdvi_placement_cache placements;
  pdvi_extension *steps; /* where sends meet receives */
  pdvi_extension *plugins;

  pdvi_discovery discovery;

  /* Guards errors that several threads may set. Only failures take it. */
  pthread_mutex_t failure_lock;
};

/* A context with no device and no op. */
pdv_error *pdvi_context_new(const pdv_context_options *options, pdvi_handler_fn *handler,
                            pdv_context **out_context);

void pdvi_context_release(pdv_context *context);

/* A new reference to the host CPU; NULL once the context is closed. */
pdv_device *pdvi_context_retain_host(pdv_context *context);

static inline pdv_error *pdvi_context_closed_error(void) {
  return pdv_error_new(PDV_FAILED_PRECONDITION, "the context is closed");
}

/* In a forked child its threads are gone, and its locks may be held for good. */
static inline pdv_error *pdvi_context_check_process(const pdv_context *context) {
  if (context->fork_generation == pdvi_fork_generation()) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "the context was made before a fork, and belongs to the parent process");
}

#endif
