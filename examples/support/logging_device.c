#include "logging_device.h"

#include <stdlib.h>

typedef struct logger {
  pdv_device *inner;
  logging_fn *log;
  void *arg;
} logger;

static pdv_error *execute(void *state, pdv_call *call) {
  const logger *self = state;
  self->log(self->arg, pdv_device_name(pdv_call_device(call)), pdv_call_op(call));
  return pdv_call_forward(call);
}

/* A tensor on this device is a pack of one part, on the inner device. */
static pdv_tensor *copy_on(void *state, pdv_scope *scope, pdv_tensor *x) {
  const logger *self = state;
  pdv_tensor *part = pdv_copy(scope, x, self->inner);
  return pdv_pack(scope, &part, 1);
}

static pdv_tensor *copy_off(void *state, pdv_scope *scope, pdv_tensor *x) {
  (void)state;
  return pdv_copy(scope, pdv_unpack(scope, x, 0), pdv_scope_device(scope));
}

pdv_error *logging_device_create(pdv_context *context, pdv_device *inner, logging_fn *log,
                                 void *arg, pdv_device **out_device) {
  static const pdv_device_table table = {.size = sizeof table,
                                         .destroy = free,
                                         .execute = execute,
                                         .copy_on = copy_on,
                                         .copy_off = copy_off};
  logger *self = malloc(sizeof *self);
  if (!self) return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "out of memory");
  *self = (logger){inner, log, arg};
  pdv_device_def def = {.size = sizeof def,
                        .name = "LOG",
                        .description = "logs each op",
                        .table = &table,
                        .state = self,
                        .components = &inner,
                        .component_count = 1};
  return pdv_device_register(context, &def, out_device);
}
