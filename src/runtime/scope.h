#ifndef PDVI_RUNTIME_SCOPE_H
#define PDVI_RUNTIME_SCOPE_H

#include <pthread.h>

#include <pardev/scope.h>

#include "base/recycler.h"
#include "base/refs.h"
#include "base/wait.h"
#include "runtime/extension.h"
#include "runtime/name.h"

enum { PDVI_FEW_HANDLES = 8 };
#define PDVI_NOT_STOPPED UINT64_MAX

struct pdv_scope {
  /* Other threads read this line for every op, and it seldom changes. */
  pdvi_block block; /* with no home, the scope is static and failed */
  pdv_scope *parent;
  pdv_call *within; /* the call that this family of scopes runs in, or NULL */
  atomic_bool cancelled;
  atomic_uint_fast64_t stopped_at; /* the sequence number of its earliest async failure */
  pdv_error *stop_error;           /* under the context's failure lock */

  _Alignas(PDVI_CACHE_LINE) pdvi_refs refs; /* the user's, nested scopes' and async jobs' */

  /* The rest belongs to the thread that is using it. */
  _Alignas(PDVI_CACHE_LINE) pdv_context *context;
  pdv_scope *root;
  pdv_executor *runner; /* runs its sync ops, and gives it records */
  pdv_executor *executor;
  pdv_device *device;
  int64_t deadline;
  pdv_error *error;
  pdv_copy_policy copy_policy;
  int group;
  int64_t step;
  bool is_replica; /* of a per-replica callback, or nested in one */
  bool is_lent;    /* to a callback, which must not close it */
  bool is_closed;
  bool has_pattern;

  struct {
    pdv_interrupt_fn *ask;
    void *arg;
    pthread_t thread;
    int64_t due; /* 0 until the first wait */
  } interrupt;

  struct pdvi_recorder *recorder;
  struct pdvi_frame *frame; /* if it begins a step; set before its first op */
  int call_depth;           /* how many functions it is inside */
  pdvi_extension *messages; /* in the root: those of step 0; under the context's lock */
  pdv_tensor *poison;
  pdv_tensor **handles;
  int handle_count;
  int handle_capacity;
  int open_scopes;   /* in the root: those of the family that are not closed */
  uint64_t sequence; /* in the root: the family's async jobs so far */
  pdv_tensor *few_handles[PDVI_FEW_HANDLES];
  pdvi_name pattern;
};

/* A root scope on the call's device and executor, under the call's limits. */
pdv_scope *pdvi_scope_open_within(pdv_call *call);

/* A sync scope on `device`, nested in `parent`, whose ops are not recorded. */
pdv_scope *pdvi_scope_nest_on(pdv_scope *parent, pdv_device *device);

/* Puts the scope on `device`, or with NULL leaves its ops to `pattern`. */
void pdvi_scope_place(pdv_scope *scope, pdv_device *device, const pdvi_name *pattern);

/* For a replica that has lost its place among the collectives, and so must not go on as if in step:
 * fails the scope and all that it is nested in. It does nothing outside a replica. */
void pdvi_scope_fail_replica(pdv_scope *scope, pdv_error *error);

/* Stops the stateful async ops after that one. The caller holds the context's failure lock. */
void pdvi_scope_stop(pdv_scope *scope, uint64_t sequence, pdv_error *error);

void pdvi_scope_release(pdv_scope *scope);

/* NULL if the scope can run an op; else a new reference to why not. The second lets its context be
 * closed. */
pdv_error *pdvi_scope_check(const pdv_scope *scope);
pdv_error *pdvi_scope_check_open(const pdv_scope *scope);

/* Takes `error` if there is one, and otherwise `tensor`; returns the handle for the user. */
pdv_tensor *pdvi_scope_result(pdv_scope *scope, pdv_error *error, pdv_tensor *tensor);

/* The same for each of `tensors`, in place. With an error they must hold no reference. */
void pdvi_scope_results(pdv_scope *scope, pdv_error *error, pdv_tensor **tensors, int count);

/* Room for that many handles, all NULL, until pdvi_bytes_free. NULL if the scope has failed, as it
 * has after a lack of memory. */
pdv_tensor **pdvi_scope_list(pdv_scope *scope, size_t count);

/* Whether `tensor` can be an input in this scope. Gives the handle to use in its place: in a
 * replica's scope, that replica's part. `argument` names it in messages. */
pdv_error *pdvi_scope_resolve(pdv_scope *scope, pdv_tensor *tensor, const char *argument,
                              pdv_tensor **out_tensor);

/* What has cancelled the scope, or NULL. A failure on another replica counts only if `waiting`, so
 * that which replicas fail does not depend on timing. */
pdv_error *pdvi_scope_cancellation(const pdv_scope *scope, bool waiting);

/* Asks the interrupts that this thread has set, if they are due, and ends its next sleep in time to
 * ask again. A wait that looks at no cancellation calls this itself. */
void pdvi_scope_ask_interrupts(const pdv_scope *scope);

/* One turn of a wait under `limit`, which may be NULL: its error, or else a pause. */
pdv_error *pdvi_scope_pause(pdv_scope *limit, pdvi_waiter *waiter);

pdv_error *pdvi_deadline_error(void);

#endif
