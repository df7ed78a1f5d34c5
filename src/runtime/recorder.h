/* What sees a scope's ops before they are placed: a function that is being recorded, or a tape. */
#ifndef PDVI_RUNTIME_RECORDER_H
#define PDVI_RUNTIME_RECORDER_H

#include "runtime/job.h"
#include "runtime/scope.h"

typedef struct pdvi_recorder {
  pdvi_refs refs;              /* one for each scope that has it */
  bool is_symbolic;            /* nothing runs */
  struct pdvi_recorder *below; /* a reference to the one that sees the ops next, or NULL */
  /* `perform` would carry the request out. The request has not been checked. */
  pdv_error *(*record)(struct pdvi_recorder *self, pdv_scope *scope, const pdvi_request *request,
                       pdvi_perform_fn *perform);
  void (*destroy)(struct pdvi_recorder *self);
} pdvi_recorder;

static inline pdvi_recorder *pdvi_recorder_retain(pdvi_recorder *recorder) {
  if (recorder) pdvi_ref(&recorder->refs);
  return recorder;
}

static inline void pdvi_recorder_release(pdvi_recorder *recorder) {
  for (pdvi_recorder *below; recorder && pdvi_unref(&recorder->refs); recorder = below) {
    below = recorder->below;
    recorder->destroy(recorder);
  }
}

/* `recorder` may be NULL. */
static inline pdv_error *pdvi_offer(pdvi_recorder *recorder, pdv_scope *scope,
                                    const pdvi_request *request, pdvi_perform_fn *perform) {
  return recorder ? recorder->record(recorder, scope, request, perform) : perform(scope, request);
}

static inline bool pdvi_scope_is_symbolic(const pdv_scope *scope) {
  return scope->recorder && scope->recorder->is_symbolic;
}

/* Takes `recorder`, which may be NULL. */
static inline void pdvi_scope_set_recorder(pdv_scope *scope, pdvi_recorder *recorder) {
  pdvi_recorder_release(scope->recorder);
  scope->recorder = recorder;
}

#endif
