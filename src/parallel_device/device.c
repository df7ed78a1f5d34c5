/* The parallel device. It uses the public API alone, so a user's device can do all that it does. */
#include <pardev/pardev.h>

#include "base/error.h"
#include "base/memory.h"
#include "parallel_device/components.h"

typedef struct parallel {
  pdvi_components components;
  size_t stack_bytes;
  pdv_team *team;
} parallel;

static void destroy(void *state) {
  parallel *self = state;
  pdv_team_destroy(self->team);
  pdvi_free(self);
}

/* Under another team, each of that team's executors gets threads of its own from this device.
 * Sharing them would deadlock a collective that spans two uses of one inner device. */
static pdv_error *open_queue(void *state, void **out_queue) {
  const parallel *self = state;
  pdv_team *team = NULL;
  pdv_error *error =
      pdv_team_create(self->components.devices, self->components.count, self->stack_bytes, &team);
  *out_queue = team;
  return error;
}

static void close_queue(void *state, void *queue) {
  (void)state;
  pdv_team_destroy(queue);
}

static pdv_error *check_inputs(const pdv_call *call) {
  const pdv_op_def *op = pdv_call_op_def(call);
  if (op && op->flags & PDV_OP_IMPORTS) return NULL;
  /* As one replica of another device it holds that replica's scope, which takes plain tensors. */
  if (pdv_call_is_nested(call) && pdv_device_local_replica_count(pdv_call_device(call)) == 1)
    return NULL;
  for (int i = 0; i < pdv_call_input_count(call); i++) {
    const pdv_device *device = pdv_tensor_device(pdv_call_input_tensor(call, i));
    if (device != pdv_call_device(call))
      return pdv_error_new(PDV_INVALID_ARGUMENT,
                           "input %d (%s) is on %s, not on this parallel device; use pdv_replicate "
                           "to give every replica a copy, or pdv_shard to split it",
                           i, pdv_call_input_name(call, i), pdv_device_name(device));
  }
  return NULL;
}

static pdv_error *execute(void *state, pdv_call *call) {
  const parallel *self = state;
  if (!pdv_call_request(call)[0])
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "its inputs are parallel, but its scope asks for no device; place it on "
                         "the parallel device, or unpack them");
  void *team = self->team;
  pdv_error *error = check_inputs(call);
  if (!error && pdv_call_is_nested(call)) error = pdv_call_queue(call, &team);
  return error ? error : pdv_call_fan_out(call, team);
}

static pdv_tensor *copy_on(void *state, pdv_scope *scope, pdv_tensor *x) {
  (void)state;
  (void)x;
  return pdv_scope_fail(scope,
                        pdv_error_new(PDV_UNIMPLEMENTED,
                                      "a tensor cannot be copied onto a parallel device; use "
                                      "pdv_replicate, pdv_shard or pdv_pack"));
}

static pdv_tensor *copy_off(void *state, pdv_scope *scope, pdv_tensor *x) {
  const parallel *self = state;
  if (self->components.count == 1)
    return pdv_copy(scope, pdv_unpack(scope, x, 0), pdv_scope_device(scope));
  char summary[151];
  return pdv_scope_fail(scope, pdv_error_new(PDV_UNIMPLEMENTED,
                                             "the parallel tensor %s has no one value to copy off; "
                                             "use pdv_unpack, or a scope on its device",
                                             pdv_tensor_summary(x, summary, sizeof summary)));
}

static const pdv_device_table table = {.size = sizeof table,
                                       .flags = PDV_DEVICE_FANS_OUT,
                                       .destroy = destroy,
                                       .open_queue = open_queue,
                                       .close_queue = close_queue,
                                       .execute = execute,
                                       .copy_on = copy_on,
                                       .copy_off = copy_off};

pdv_error *pdv_parallel_create(pdv_context *context, const char *spec,
                               const pdv_parallel_options *options, pdv_device **out_device) {
  if (out_device) *out_device = NULL;
  if (!context || !spec || !out_device)
    return pdvi_null_argument(__func__, "context, spec or out_device");
  pdv_parallel_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (error) return error;
  parallel *self = pdvi_allocate_zeroed(sizeof *self);
  if (!self) return pdvi_out_of_memory();
  self->stack_bytes = chosen.stack_bytes;
  pdvi_components *components = &self->components;
  error = pdvi_components_select(context, spec, components);
  if (!error)
    error = pdv_team_create(components->devices, components->count, self->stack_bytes, &self->team);
  if (error) {
    destroy(self);
    return error;
  }
  return pdvi_components_register(context, components, chosen.name ? chosen.name : "PARALLEL",
                                  &table, self, out_device);
}
