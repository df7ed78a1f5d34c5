#include "collective/replicas.h"

latch reached[8];
char situation[256];

static atomic_int complaints;
static char first_complaint[2048];

static void complain(const char *file, int line, const char *wanted, const char *got) {
  if (complaints++) return;
  snprintf(first_complaint, sizeof first_complaint, "%s:%d: %s: wanted %s, but got %s", file, line,
           situation, wanted, got);
}

void expect_no_complaint(void) {
  situation[0] = 0;
  if (atomic_exchange(&complaints, 0)) fail_msg("%s", first_complaint);
}

void require_at(const char *file, int line, bool holds, const char *text) {
  if (!holds) complain(file, line, text, "false");
}

int require_error_at(const char *file, int line, pdv_error *error, int code, ...) {
  char got[1024];
  snprintf(got, sizeof got, "%s: %s", pdv_code_name(pdv_error_code(error)),
           pdv_error_message(error));
  if ((int)pdv_error_code(error) != code) complain(file, line, pdv_code_name(code), got);
  va_list parts;
  va_start(parts, code);
  for (const char *part; (part = va_arg(parts, const char *));)
    if (!strstr(got, part)) complain(file, line, part, got);
  va_end(parts);
  int replica = pdv_error_replica(error);
  pdv_error_release(error);
  return replica;
}

void require_text_at(const char *file, int line, pdv_tensor *tensor, const char *wanted) {
  tensor_text got = text_of(tensor);
  if (strcmp(got.text, wanted) != 0) complain(file, line, wanted, got.text);
}

static void clear_latches(void) {
  for (int i = 0; i < COUNT_OF(reached); i++) reached[i] = 0;
}

static void call_body(pdv_scope *s, void *body) {
  (*(replica_body **)body)(s, pdv_scope_replica(s));
}

pdv_error *run_on(pdv_device *device, replica_body *body) {
  clear_latches();
  pdv_error *error = pdv_parallel_run(device, call_body, &body, NULL);
  expect_no_complaint();
  return error;
}

typedef struct guest {
  pdv_device *device;
  replica_body *body;
  int replica;
  int thread;
} guest;

static pdv_error *attend(void *arg) {
  const guest *self = arg;
  pdv_scope *limit = pdv_scope_open(self->device);
  pdv_scope_set_deadline(limit, 1e6); /* some tests give collectives only milliseconds */
  pdv_scope *s = NULL;
  pdv_error *error = pdv_attach(self->device, self->replica, limit, &s);
  pdv_error_release(pdv_scope_close(limit));
  if (error) return error;
  self->body(s, self->replica);
  return pdv_detach(s);
}

pdv_error *attach_to(pdv_device *device, replica_body *body) {
  guest guests[32];
  int count = pdv_device_replica_count(device);
  assert_in_range(count, 1, COUNT_OF(guests));
  clear_latches();
  for (int r = 0; r < count; r++) {
    guests[r] = (guest){device, body, r, 0};
    guests[r].thread = start_thread(attend, &guests[r]);
  }
  pdv_error *kept = NULL;
  for (int r = 0; r < count; r++) {
    pdv_error *error = join_thread(guests[r].thread);
    bool is_better = error && (!kept || pdv_error_code(kept) == PDV_CANCELLED);
    pdv_error_release(is_better ? kept : error);
    if (is_better) kept = error;
  }
  expect_no_complaint();
  return kept;
}

pdv_tensor *number(pdv_scope *s, double value) { return pdv_scalar(s, PDV_FLOAT32, value); }

pdv_error *injected(void) { return pdv_error_new(PDV_DATA_LOSS, "injected"); }

void require_in_step(pdv_scope *s) {
  int size = pdv_scope_group_size(s);
  uint16_t value = (uint16_t)(pdv_scope_rank(s) + 1);
  REQUIRE_OK(pdv_allreduce_buffer(s, &value, &value, 1, PDV_UINT16, PDV_SUM));
  REQUIRE(value == size * (size + 1) / 2);
}

pdv_error *call_by_name(pdv_scope *s, const char *name, const pdv_collective *how,
                        const pdv_buffer *buffers, int count) {
  pdv_request *request = NULL;
  pdv_error *error = pdv_start_buffers(s, name, how, buffers, count, &request);
  return error ? error : pdv_request_finish(request, NULL);
}

static pdv_error *run_again(void *inner, pdv_call *call) {
  pdv_device *self = pdv_call_device(call);
  pdv_tensor *inputs[8];
  pdv_tensor *outputs[8];
  int input_count = pdv_call_input_count(call);
  int output_count = pdv_call_output_count(call);
  if (input_count > COUNT_OF(inputs) || output_count > COUNT_OF(outputs)) abort();
  pdv_scope *s = pdv_call_open_scope(call);
  for (int i = 0; i < input_count; i++) {
    inputs[i] = pdv_call_input_tensor(call, i);
    if (pdv_tensor_device(inputs[i]) == self) inputs[i] = pdv_unpack(s, inputs[i], 0);
  }
  int attr_count = 0;
  const pdv_attr *attrs = pdv_call_attrs(call, &attr_count);
  pdv_scope_set_device(s, inner);
  pdv_scope_fail(s, pdv_execute(s, pdv_call_op(call), inputs, input_count, attrs, attr_count,
                                outputs, output_count));
  pdv_scope_set_device(s, self);
  for (int i = 0; i < output_count && outputs[i]; i++) {
    pdv_scope_fail(s, pdv_call_set_output(call, i, pdv_pack(s, &outputs[i], 1)));
    pdv_tensor_release(outputs[i]);
  }
  return pdv_scope_close(s);
}

pdv_device *rerunner_over(pdv_device *inner) {
  static const pdv_device_table table = {.size = sizeof table, .execute = run_again};
  pdv_device_def def = {.size = sizeof def,
                        .name = "RERUN",
                        .table = &table,
                        .state = inner,
                        .components = &inner,
                        .component_count = 1};
  pdv_device *device = NULL;
  EXPECT_OK(pdv_device_register(rig.context, &def, &device));
  return device;
}

int group_of(int count, const int *replicas) {
  int group = 0;
  REQUIRE_OK(pdv_group_create(rig.parallel, replicas, count, &group));
  return group;
}
