#include "runtime/frame.h"

#include <pardev/function.h>

#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/job.h"

typedef struct pdvi_step_state {
  struct pdvi_step_state *next;
  const void *key;
  size_t bytes;
  pdv_release_fn *release;
  _Alignas(PDVI_CACHE_LINE) char data[];
} pdvi_step_state;

int64_t pdvi_new_step_id(pdv_context *context) {
  return atomic_fetch_add_explicit(&context->steps_begun, 1, memory_order_relaxed) + 1;
}

pdvi_frame *pdvi_frame_new(const pdv_scope *scope, int64_t id) {
  pdvi_frame *frame = pdvi_record_new(scope->runner->records, sizeof *frame);
  if (frame) *frame = (pdvi_frame){.block = frame->block, .refs = 1, .id = id};
  return frame;
}

pdvi_frame *pdvi_frame_retain(pdvi_frame *frame) {
  if (frame) pdvi_ref(&frame->refs);
  return frame;
}

void pdvi_frame_release(pdvi_frame *frame) {
  if (!frame || !pdvi_unref(&frame->refs)) return;
  pdvi_extension_destroy(frame->messages);
  for (pdvi_step_state *state; (state = frame->states); pdvi_free(state)) {
    frame->states = state->next;
    if (state->release) state->release(state->data);
  }
  pdvi_record_free(frame);
}

pdvi_frame *pdvi_frame_of(const pdv_scope *scope) {
  while (scope && !scope->frame)
    scope = scope->parent ? scope->parent : scope->within ? scope->within->job->scope : NULL;
  return scope ? scope->frame : NULL;
}

int64_t pdv_call_step(const pdv_call *call) {
  const pdvi_frame *frame = call ? pdvi_frame_of(call->job->scope) : NULL;
  return frame ? frame->id : 0;
}

/* The caller holds the context's lock. */
static pdvi_step_state *find_or_make(pdvi_frame *frame, const void *key, size_t bytes,
                                     pdv_release_fn *release) {
  pdvi_step_state *state = frame->states;
  while (state && state->key != key) state = state->next;
  if (state || bytes > INT64_MAX || !(state = pdvi_allocate_zeroed(sizeof *state + bytes)))
    return state;
  *state = (pdvi_step_state){frame->states, key, bytes, release};
  return frame->states = state;
}

pdv_error *pdv_call_step_state(pdv_call *call, const void *key, size_t bytes,
                               pdv_release_fn *release, void **out_state) {
  if (!call || !out_state) return pdvi_null_argument(__func__, "call or out_state");
  *out_state = NULL;
  pdvi_frame *frame = pdvi_frame_of(call->job->scope);
  if (!frame)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "it keeps state for a step, and so must run in a function or a session");
  pdv_context *context = call->job->scope->context;
  pthread_mutex_lock(&context->lock);
  pdvi_step_state *state = find_or_make(frame, key, bytes, release);
  pthread_mutex_unlock(&context->lock);
  if (!state) return pdvi_out_of_memory();
  if (state->bytes != bytes)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "that key's state has %zu bytes, not %zu",
                         state->bytes, bytes);
  *out_state = state->data;
  return NULL;
}
