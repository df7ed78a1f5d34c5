/* What lasts for one step on one replica: its id, its messages and its kernels' states. */
#ifndef PDVI_RUNTIME_FRAME_H
#define PDVI_RUNTIME_FRAME_H

#include "runtime/scope.h"

typedef struct pdvi_frame {
  pdvi_block block;
  pdvi_refs refs;
  int64_t id;
  /* Both under the context's lock. */
  pdvi_extension *messages;
  struct pdvi_step_state *states;
} pdvi_frame;

int64_t pdvi_new_step_id(pdv_context *context);

/* NULL without memory. */
pdvi_frame *pdvi_frame_new(const pdv_scope *scope, int64_t id);
pdvi_frame *pdvi_frame_retain(pdvi_frame *frame);
void pdvi_frame_release(pdvi_frame *frame);

/* That of the step that the scope is in, or NULL. */
pdvi_frame *pdvi_frame_of(const pdv_scope *scope);

#endif
