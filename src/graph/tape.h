/* A tape: the recording of those of a scope's ops that depend on what it watches. They still run,
 * or go on to the recorder below. */
#ifndef PDVI_GRAPH_TAPE_H
#define PDVI_GRAPH_TAPE_H

#include <pardev/gradient.h>

#include "graph/recording.h"

/* Its graph is NULL once it has ended. A source with no tensor is watched, and one with a tensor is
 * only an operand. */
typedef struct pdvi_tape {
  pdvi_recording recording;
  const pdv_scope *owner; /* only ever compared */
  bool is_rerun;          /* of a `cond`, a `while` or a late rule, on one replica */
} pdvi_tape;

/* The scope's newest that has not ended, or NULL. */
pdvi_tape *pdvi_tape_of(const pdv_scope *scope);

/* As pdv_watch. */
pdv_error *pdvi_tape_watch(pdv_scope *scope, pdv_tensor *const *xs, int count);

/* The first value of `handle` that is watched or depends on one that is; or PDVI_NONE. */
int pdvi_tape_find(const pdvi_tape *tape, const pdv_tensor *handle);

/* Whether a function's ops should be run in the scope one by one, for its tape to note. Replicas
 * may branch apart, so a `cond` or `while` is noted whole, and rerun for its gradient. */
bool pdvi_tape_sees_inside(const pdv_scope *scope, bool is_call);

static inline bool pdvi_is_float(pdv_dtype dtype) {
  return PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES;
}

/* gradient.c: a gradient rule that runs the op again on `inputs`, under a tape. */
void pdvi_tape_rerun(pdv_scope *scope, const pdv_backward *backward, pdv_tensor *const *inputs);

#endif
