#include "support/harness.h"

struct probes probes;

static const pdv_attr_def probe_attrs[] = {{"replicas", PDV_ATTR_INT, false},
                                           {"polls", PDV_ATTR_BOOL, false}};

void define_kernel(pdv_kernel_def kernel) {
  kernel.size = sizeof kernel;
  EXPECT_OK(pdv_kernel_register(rig.context, &kernel));
}

void define_op(pdv_op_def op, pdv_kernel_def kernel) {
  op.size = sizeof op;
  kernel.op = op.name;
  EXPECT_OK(pdv_op_register(rig.context, &op));
  if (kernel.run) define_kernel(kernel);
}

static pdv_error *add_probe(pdv_context *context, const char *name, uint32_t flags,
                            pdv_call_fn *run) {
  pdv_op_def op = {.size = sizeof op,
                   .name = name,
                   .inputs = {"x"},
                   .min_inputs = 1,
                   .output_count = 1,
                   .attrs = probe_attrs,
                   .attr_count = COUNT_OF(probe_attrs),
                   .flags = flags,
                   .shape_rule = same_shape};
  pdv_kernel_def kernel = {sizeof kernel, name, .flags = PDV_KERNEL_OWN_OUTPUTS, .run = run};
  pdv_error *error = pdv_op_register(context, &op);
  return error || !run ? error : pdv_kernel_register(context, &kernel);
}

void define_probe(const char *name, uint32_t flags, pdv_call_fn *kernel) {
  EXPECT_OK(add_probe(rig.context, name, flags, kernel));
}

pdv_error *same_shape(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  return pdv_call_set_shape(call, 0, x->rank, x->dims);
}

pdv_error *pass_through(pdv_call *call) { return pdv_call_share(call, 0, 0); }

static bool is_chosen(const pdv_call *call) {
  return (uint64_t)pdv_call_int(call, "replicas", 0) >> pdv_call_replica(call) % 64 & 1;
}

static pdv_error *fail_kernel(pdv_call *call) {
  return is_chosen(call) ? pdv_error_new(PDV_DATA_LOSS, "injected") : pass_through(call);
}

static pdv_error *block_kernel(pdv_call *call) {
  if (!is_chosen(call)) return pass_through(call);
  latch_signal(&probes.arrived);
  pdv_error *error = NULL;
  AWAIT(latch_has(&probes.gate, 1) ||
        (pdv_call_int(call, "polls", 0) && (error = pdv_call_poll(call))));
  return error ? error : pass_through(call);
}

pdv_error *open_gate_when_all_sleep(void *unused UNUSED) {
  AWAIT(latch_has(&probes.arrived, 1) && others_are_asleep());
  latch_signal(&probes.gate);
  return NULL;
}

static pdv_error *count_kernel(pdv_call *call) {
  probes.counted++;
  return pass_through(call);
}

static pdv_error *defer_kernel(pdv_call *call) {
  pdv_error *error = pass_through(call);
  if (error) return error;
  pdv_call_defer(call);
  probes.deferred[pdv_call_replica(call)] = call;
  return NULL;
}

void finish_deferred(int replica, pdv_error *error) {
  pdv_call *call = NULL;
  AWAIT((call = atomic_exchange(&probes.deferred[replica], NULL)));
  pdv_call_finish(call, error);
}

pdv_error *probes_register(pdv_context *context) {
  pdv_error *error = add_probe(context, "fail", 0, fail_kernel);
  if (!error) error = add_probe(context, "block", 0, block_kernel);
  if (!error) error = add_probe(context, "count", PDV_OP_STATEFUL, count_kernel);
  return error ? error : add_probe(context, "defer", 0, defer_kernel);
}

void probes_tear_down(void) {
  for (int i = 0; i < COUNT_OF(probes.deferred); i++)
    if (probes.deferred[i]) finish_deferred(i, NULL);
}

static pdv_tensor *apply_on(pdv_scope *scope, const char *op, pdv_tensor *x, int64_t replicas,
                            bool polls) {
  pdv_attr attrs[] = {{.name = "replicas", .type = PDV_ATTR_INT, .i = replicas},
                      {.name = "polls", .type = PDV_ATTR_BOOL, .i = polls}};
  return pdv_apply(scope, op, &x, 1, attrs, COUNT_OF(attrs));
}

pdv_tensor *apply(pdv_scope *scope, const char *op, pdv_tensor *x) {
  return pdv_apply(scope, op, &x, 1, NULL, 0);
}

pdv_tensor *fail_on(pdv_scope *scope, pdv_tensor *x, int64_t replicas) {
  return apply_on(scope, "fail", x, replicas, false);
}

pdv_tensor *stick_on(pdv_scope *scope, pdv_tensor *x, int64_t replicas) {
  return apply_on(scope, "block", x, replicas, false);
}

pdv_tensor *block_on(pdv_scope *scope, pdv_tensor *x, int64_t replicas) {
  return apply_on(scope, "block", x, replicas, true);
}

pdv_tensor *count_calls(pdv_scope *scope, pdv_tensor *x) { return apply(scope, "count", x); }

pdv_tensor *defer(pdv_scope *scope, pdv_tensor *x) { return apply(scope, "defer", x); }
