/* A context's functions. */
#ifndef PDVI_GRAPH_LIBRARY_H
#define PDVI_GRAPH_LIBRARY_H

#include <pardev/function.h>

#include "graph/plan.h"
#include "runtime/context.h"

/* Immutable, but for its plans. What it has captured is passed to it after its parameters, so the
 * runtime orders and splits those tensors as it does any op's inputs. */
typedef struct pdvi_function {
  pdvi_refs refs;
  char name[PDV_FUNCTION_NAME_BYTES];
  pdvi_graph *graph; /* a reference; its arena holds the lists */
  const int *feeds;  /* values: the parameters, and then the captures */
  const int *results;
  const int *effects;           /* the stateful nodes */
  const bool *must_be_parallel; /* by feed: some op takes it that refuses a plain tensor */
  int parameter_count, capture_count, result_count, effect_count;
  uint64_t captures_key; /* of the tensors that it has captured; 0 for none */
  bool may_meet;         /* other replicas */
  unsigned useful_flags; /* those that would change its plan */
  _Atomic(pdvi_plan *) plans[PDVI_PLAN_VARIANTS];

  /* Under the library's lock. */
  struct pdvi_function *next; /* in its bucket */
  struct pdvi_function *older, *newer;
  int references; /* its users' */
} pdvi_function;

enum { PDVI_LIBRARY_BUCKETS = 256 };

typedef struct pdvi_library {
  pdvi_extension base;
  pthread_mutex_t lock;
  bool is_closed;
  pdvi_function *buckets[PDVI_LIBRARY_BUCKETS];
  pdvi_function *oldest, *newest;
  struct pdvi_worker *idle_workers;
} pdvi_library;

pdv_error *pdvi_library_create(pdv_context *context);

static inline pdvi_library *pdvi_library_of(const pdv_context *context) {
  return (pdvi_library *)context->library;
}

/* Leaves the caller's reference alone. */
pdv_error *pdvi_library_add(pdv_context *context, pdvi_function *function);

/* A new reference, or NULL. */
pdvi_function *pdvi_library_find(pdv_context *context, const char *name);
pdv_error *pdvi_no_such_function(const char *name);

/* function.c */

void pdvi_function_release(pdvi_function *function);

/* Lent for as long as the function lives. */
pdv_error *pdvi_function_plan(pdv_context *context, pdvi_function *function, unsigned flags,
                              const pdvi_plan **out_plan);

static inline const pdvi_value *pdvi_function_feed(const pdvi_function *function, int index) {
  return &function->graph->values[function->feeds[index]];
}

static inline pdv_tensor *pdvi_function_capture(const pdvi_function *function, int index) {
  return pdvi_producer(function->graph, function->feeds[function->parameter_count + index])->tensor;
}

static inline uint64_t pdvi_mix_captures(uint64_t key, uint64_t next) {
  key = (key ^ next) * UINT64_C(0x9E3779B97F4A7C15);
  return key ^ key >> 32;
}

static inline pdv_dtype pdvi_function_result(const pdvi_function *function, int index) {
  return function->graph->values[function->results[index]].dtype;
}

#endif
