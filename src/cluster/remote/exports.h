/* The functions that a worker has. Each goes there before its first call, and is removed again
 * when the context has let go of it. */
#ifndef PDVI_CLUSTER_REMOTE_EXPORTS_H
#define PDVI_CLUSTER_REMOTE_EXPORTS_H

#include "cluster/remote/client.h"
#include "graph/library.h"

enum { PDVI_MOST_CALLEES = 256 };

/* Functions, and all that they call. While it is open the worker's functions of those names stay.
 */
typedef struct pdvi_closure {
  pdvi_link *link;
  bool can_travel;
  bool meets; /* other replicas */
  int count;
  struct pdvi_export *members[PDVI_MOST_CALLEES];
} pdvi_closure;

/* The second function may be NULL. */
void pdvi_closure_open(pdvi_link *link, pdvi_function *const functions[2],
                       pdvi_closure *out_closure);
void pdvi_closure_close(pdvi_closure *closure);

/* Blocks until the worker has all of it. */
pdv_error *pdvi_closure_send(const pdvi_closure *closure, pdvi_limit limit);

/* Removes those that the context no longer has, or `all`, unless a closure has them. The former
 * then go when it is closed. */
void pdvi_exports_sweep(pdvi_link *link, bool all);

#endif
