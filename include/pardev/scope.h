/* A scope says where and how ops run, and owns their results.
 *
 * A function that takes a scope and returns a tensor lends that handle until the scope is closed;
 * pdv_tensor_retain keeps it longer. On failure the handle is poisoned, never NULL, and the scope
 * keeps its first error and skips later ops. So formulas nest and need one check, at the close.
 * Such a function blocks until its op has run, unless the scope has an executor.
 *
 * One thread at a time uses a scope and those nested in it, not always the same thread. */
#ifndef PARDEV_SCOPE_H
#define PARDEV_SCOPE_H

#include <pardev/context.h>

PDV_BEGIN_DECLS

/* Opens a sync scope on `device`. Never NULL: a scope that could not be made starts failed. */
PDV_API PDV_MUST_USE pdv_scope *pdv_scope_open(pdv_device *device);

/* Opens a scope with `parent`'s settings, and its error if it has one. A failure inside it does not
 * reach the parent, which is how a program recovers. */
PDV_API PDV_MUST_USE pdv_scope *pdv_scope_nest(pdv_scope *parent);

/* Releases the scope's handles and returns its first error. It does not wait for async ops: their
 * errors go to their handles and to their executor. */
PDV_API PDV_MUST_USE pdv_error *pdv_scope_close(pdv_scope *scope);

/* The first error so far, lent until the close; NULL if there is none. */
PDV_API pdv_error *pdv_scope_error(pdv_scope *scope);

/* Takes `error` and fails the scope with it, unless it is NULL. Returns a poisoned handle if the
 * scope has failed, and otherwise NULL. */
PDV_API pdv_tensor *pdv_scope_fail(pdv_scope *scope, pdv_error *error);

/* Releases one of the scope's handles early. */
PDV_API void pdv_scope_drop(pdv_scope *scope, pdv_tensor *tensor);

/* Settings, for the ops that follow. A bad value fails the scope. */

/* Places each op on `device`, which is of the scope's context. */
PDV_API void pdv_scope_set_device(pdv_scope *scope, pdv_device *device);

/* Places each op on the best device that matches `pattern`; "" requests nothing. */
PDV_API void pdv_scope_set_placement(pdv_scope *scope, const char *pattern);

/* Ops return at once, with pending handles. NULL makes the scope sync again. */
PDV_API void pdv_scope_set_executor(pdv_scope *scope, pdv_executor *executor);

/* Takes the place of the context's policy. */
PDV_API void pdv_scope_set_copy_policy(pdv_scope *scope, pdv_copy_policy policy);

/* Ops and waits give up `seconds` from now, with DEADLINE_EXCEEDED; for collectives this takes the
 * place of the context's limit. INFINITY takes the deadline away. */
PDV_API void pdv_scope_set_deadline(pdv_scope *scope, double seconds);

/* Ends the waits of this scope and those nested in it, and skips their queued and later ops, with
 * CANCELLED. Any thread may call it while the scope is open. */
PDV_API void pdv_scope_cancel(pdv_scope *scope);

/* For what only the waiting thread can find out, such as a signal that an interpreter has noted.
 * While this thread waits or polls under the scope or one nested in it, it calls `interrupt` about
 * every 50 ms, under no lock of the library's. Returning true cancels the scope. NULL takes it
 * away; `arg` must last until then, or until the scope's ops have ended and it is closed. */
typedef bool pdv_interrupt_fn(void *arg);
PDV_API void pdv_scope_set_interrupt(pdv_scope *scope, pdv_interrupt_fn *interrupt, void *arg);

/* NULL while work should go on; else the cancellation or deadline that ends it. A replica's scope
 * is also cancelled when another replica fails. */
PDV_API PDV_MUST_USE pdv_error *pdv_scope_poll(pdv_scope *scope);

/* Lent while it is the scope's device; NULL if the scope places by pattern. */
PDV_API pdv_device *pdv_scope_device(const pdv_scope *scope);

/* Which replica this scope runs, and of how many; 0 and 1 outside a per-replica callback. */
PDV_API int pdv_scope_replica(const pdv_scope *scope);
PDV_API int pdv_scope_replica_count(const pdv_scope *scope);

/* The same among the replicas of this process. */
PDV_API int pdv_scope_local_replica(const pdv_scope *scope);
PDV_API int pdv_scope_local_replica_count(const pdv_scope *scope);

typedef enum pdv_attr_type {
  PDV_ATTR_INT = 1,   /* i */
  PDV_ATTR_FLOAT = 2, /* f; an op that takes one also takes an INT, which stays exact */
  PDV_ATTR_BOOL = 3,  /* i */
  PDV_ATTR_DTYPE = 4, /* i */
  PDV_ATTR_INTS = 5,  /* count and ints */
  PDV_ATTR_TEXT = 6   /* text, ending in NUL */
} pdv_attr_type;

/* An attribute holds no pointer, so a list of them can be compared, stored or sent as it is. */
typedef struct pdv_attr {
  char name[24];
  pdv_attr_type type;
  int32_t count;
  union {
    int64_t i;
    double f;
    int64_t ints[PDV_MAX_RANK];
    char text[96];
  };
} pdv_attr;

/* Runs the op of that name, which has one output or none, as the typed wrappers do. With no output
 * it returns NULL on success. */
PDV_API pdv_tensor *pdv_apply(pdv_scope *scope, const char *op, pdv_tensor *const *inputs,
                              int input_count, const pdv_attr *attrs, int attr_count);

/* Runs any op by name, for bindings and devices. The caller owns the outputs, which are NULL after
 * an error. The error is returned, and does not fail the scope. */
PDV_API PDV_MUST_USE pdv_error *pdv_execute(pdv_scope *scope, const char *op,
                                            pdv_tensor *const *inputs, int input_count,
                                            const pdv_attr *attrs, int attr_count,
                                            pdv_tensor **out_tensors, int output_count);

PDV_END_DECLS

#endif
