#include "logging_device.h"

#include <stdlib.h>

typedef struct logger {
  logging_fn *log;
  void *arg;
} logger;

static pdv_error *execute(void *state, pdv_call *call) {
  const logger *self = state;
  self->log(self->arg, pdv_device_name(pdv_call_device(call)), pdv_call_op(call));
  return pdv_call_forward(call);
}

pdv_error *logging_device_create(pdv_context *context, pdv_device *inner, logging_fn *log,
                                 void *arg, pdv_device **out_device) {
  static const pdv_device_table table = {.size = sizeof table, .destroy = free, .execute = execute};
  logger *self = malloc(sizeof *self);
  if (!self) return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "out of memory");
  *self = (logger){log, arg};
  pdv_device_def def = {.size = sizeof def,
                        .name = "LOG",
                        .description = "logs each op",
                        .table = &table,
                        .state = self,
                        .components = &inner,
                        .component_count = 1};
  return pdv_device_register(context, &def, out_device);
}
