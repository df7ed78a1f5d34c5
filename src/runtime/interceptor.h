/* How a higher layer steps in front of the runtime's work. A context may have a pdvi_intercept_fn,
 * which then starts each of its calls. While it runs one it may give the call's executor an
 * interceptor, which then makes that executor's allocations and copies. Unused, each costs a test
 * of a pointer. */
#ifndef PDVI_RUNTIME_INTERCEPTOR_H
#define PDVI_RUNTIME_INTERCEPTOR_H

#include <pardev/kernel.h>

typedef pdv_error *pdvi_intercept_fn(pdv_call *call, pdv_call_fn *carry_out);

typedef pdv_error *pdvi_allocate_fn(pdv_executor *executor, pdv_tensor *tensor);

/* Each side is in a tensor or, if that is NULL, in host memory. */
typedef struct pdvi_copy {
  pdv_tensor *to;
  size_t to_offset;
  void *to_host;
  const pdv_tensor *from;
  size_t from_offset;
  const void *from_host;
  size_t bytes;
} pdvi_copy;

/* Neither gets a request for no bytes. Each takes itself off the executor to do the real work. */
typedef struct pdvi_interceptor {
  pdv_error *(*allocate)(struct pdvi_interceptor *self, pdv_tensor *tensor,
                         pdvi_allocate_fn *allocate);
  pdv_error *(*copy)(struct pdvi_interceptor *self, const pdvi_copy *copy);
} pdvi_interceptor;

#endif
