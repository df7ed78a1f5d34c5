#include "support/box_device.h"

#include "support/harness.h"

typedef struct box_state {
  box shown;
  pdv_device *host;
} box_state;

static pdv_tensor *wrap(box *self, pdv_scope *scope, pdv_tensor *content) {
  int rank = 0;
  int64_t dims[PDV_MAX_RANK];
  pdv_scope_fail(scope, pdv_tensor_shape(content, &rank, dims));
  pdv_scope_set_device(scope, self->device);
  if (pdv_scope_error(scope)) return pdv_scope_fail(scope, NULL);
  self->payloads++;
  return pdv_wrap_payload(scope, pdv_tensor_dtype(content), rank, dims, pdv_tensor_retain(content));
}

static void free_payload(void *state, void *payload) {
  ((box *)state)->payloads--;
  pdv_tensor_release(payload);
}

static pdv_tensor *run_on_host(const pdv_call *call, pdv_scope *scope) {
  pdv_tensor *inputs[8] = {0};
  int count = pdv_call_input_count(call);
  for (int i = 0; i < count && i < COUNT_OF(inputs); i++) {
    pdv_tensor *content = pdv_tensor_payload(pdv_call_input_tensor(call, i), pdv_call_device(call));
    inputs[i] = content ? content : pdv_call_input_tensor(call, i);
  }
  const char *op = pdv_call_op(call);
  if (strcmp(op, "twice") == 0) return pdv_add(scope, inputs[0], inputs[0]);
  if (strcmp(op, "whole") == 0)
    return pdv_cast(scope, inputs[0], pdv_call_replica(call) ? PDV_INT32 : PDV_FLOAT32);
  int attr_count = 0;
  const pdv_attr *attrs = pdv_call_attrs(call, &attr_count);
  return pdv_apply(scope, op, inputs, count, attrs, attr_count);
}

static pdv_error *execute(void *state, pdv_call *call) {
  box *self = state;
  self->executed++;
  if (pdv_call_replica(call) == 0)
    snprintf(self->request, sizeof self->request, "%s", pdv_call_request(call));
  if (self->demands_request && !pdv_call_request(call)[0])
    return pdv_error_new(PDV_INVALID_ARGUMENT, "the box must be asked for");
  if (self->refused_op && strcmp(pdv_call_op(call), self->refused_op) == 0)
    return pdv_error_new(PDV_UNIMPLEMENTED, "the box refuses");
  pdv_scope *scope = pdv_call_open_scope(call);
  pdv_scope_set_device(scope, ((box_state *)state)->host);
  pdv_tensor *result = run_on_host(call, scope);
  if (pdv_call_output_count(call))
    pdv_scope_fail(scope, pdv_call_set_output(call, 0, wrap(self, scope, result)));
  return pdv_scope_close(scope);
}

static pdv_tensor *copy_on(void *state, pdv_scope *scope, pdv_tensor *x) {
  ((box *)state)->copied_on++;
  return wrap(state, scope, pdv_copy(scope, x, ((box_state *)state)->host));
}

static pdv_tensor *copy_off(void *state, pdv_scope *scope, pdv_tensor *x) {
  box *self = state;
  self->copied_off++;
  if (self->refuses_copy_off)
    return pdv_scope_fail(scope, pdv_error_new(PDV_PERMISSION_DENIED, "the box is sealed"));
  return pdv_copy(scope, pdv_tensor_payload(x, self->device), pdv_scope_device(scope));
}

static pdv_pin pin(void *state, const pdv_call *call UNUSED) { return ((box *)state)->pin; }

static void destroy(void *state) {
  pdv_device_release(((box_state *)state)->host);
  ((box *)state)->destroyed++;
}

static void check_and_free(void *arg) {
  box *self = arg;
  assert_int_equal(self->payloads, 0);
  assert_int_equal(self->destroyed, 1);
  free(self);
}

box *add_box(void) {
  static const pdv_device_table table = {.size = sizeof table,
                                         .destroy = destroy,
                                         .execute = execute,
                                         .copy_on = copy_on,
                                         .copy_off = copy_off,
                                         .pin = pin,
                                         .free_payload = free_payload};
  box_state *self = calloc(1, sizeof *self);
  if (!self) abort();
  after_teardown(check_and_free, self);
  self->host = pdv_device_retain(cpu(0));
  pdv_device_def def = {.size = sizeof def, .name = "BOX", .table = &table, .state = self};
  EXPECT_OK(pdv_device_register(rig.context, &def, &self->shown.device));
  return &self->shown;
}
