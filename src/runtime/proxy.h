/* What a back end has beside its table if it stands for a device of another process. */
#ifndef PDVI_RUNTIME_PROXY_H
#define PDVI_RUNTIME_PROXY_H

#include "runtime/registry.h"

struct pdvi_body;
struct pdvi_request;

typedef struct pdvi_proxy {
  /* Only the other process knows what it can run, so this is NULL for callbacks alone. */
  const pdvi_kernel *(*find_kernel)(const pdv_device *device, const pdvi_op *op);
  /* Whether an async call would only be written down, which its submitter can do as well. */
  bool (*is_brief)(pdv_call *call);
  /* No tensor uses that memory now. A cache may still hand it out again. */
  void (*vacate)(void *state, void *data);
  /* Runs a body that has functions. False if it is to be run op by op instead. */
  bool (*run_body)(pdv_scope *scope, const struct pdvi_body *body,
                   const struct pdvi_request *request, pdv_error **out_error);
} pdvi_proxy;

#endif
