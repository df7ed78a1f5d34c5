/* What a device's slots can do with a call, and what they get for doing it wrong. */
#include "support/harness.h"

typedef pdv_error *execute_fn(void *state, pdv_call *call);

static pdv_device *add_device(pdv_device_table table, void *state, const char *spec) {
  pdv_device *components[4];
  table.size = sizeof table;
  pdv_device_def def = {
      .size = sizeof def, .name = "OWN", .table = &table, .state = state, .components = components};
  EXPECT_OK(pdv_context_select_devices(rig.context, spec, components, 4, &def.component_count));
  pdv_device *device = NULL;
  EXPECT_OK(pdv_device_register(rig.context, &def, &device));
  return device;
}

static pdv_scope *scope_on_own(execute_fn *execute, const char *spec) {
  return scope_on(add_device((pdv_device_table){.execute = execute}, NULL, spec));
}

TEST_IN_BOTH_MODES(forwarding_unpacks_inputs_and_packs_outputs) {
  pdv_tensor *plain = floats(open_cpus(2), "[1, 2]");
  pdv_scope *s = scope_on(logger_over(cpu(1)));
  pdv_tensor *v = pdv_variable(s, pdv_copy(s, plain, pdv_scope_device(s)));
  pdv_assign_add(s, v, plain);
  pdv_tensor *sum = pdv_add(s, v, plain);
  EXPECT_TENSOR(sum, "{[3, 6]}");
  assert_int_equal(rig.logged, 3);
  assert_ptr_equal(pdv_tensor_device(pdv_unpack(s, sum, 0)), cpu(1));
  float values[2];
  EXPECT_OK(pdv_tensor_read(sum, values, sizeof values));
  assert_true(values[0] == 3 && values[1] == 6);
  EXPECT_FAILS(s, fail_on(s, sum, EVERY_REPLICA), PDV_DATA_LOSS, "fail on CPU:1: injected");
  EXPECT_FAILS(s, apply(s, "unheard_of", sum), PDV_NOT_FOUND, "unheard_of on CPU:1");
}

/* Runs `neg` as a subtraction, on the component, and packs the result itself. */
static pdv_error *rewrite_neg(void *state UNUSED, pdv_call *call) {
  if (strcmp(pdv_call_op(call), "neg") != 0) return pdv_call_forward(call);
  pdv_scope *s = pdv_call_open_scope(call);
  pdv_tensor *x = pdv_unpack(s, pdv_call_input_tensor(call, 0), 0);
  pdv_scope_set_device(s, pdv_device_component(pdv_call_device(call), 0));
  pdv_tensor *id = pdv_cast(s, pdv_replica_id(s), PDV_FLOAT32);
  pdv_tensor *y = pdv_sub(s, id, block_on(s, x, EVERY_REPLICA));
  pdv_scope_set_device(s, pdv_call_device(call));
  pdv_scope_fail(s, pdv_call_set_output(call, 0, pdv_pack(s, &y, 1)));
  return pdv_scope_close(s);
}

TEST_IN_BOTH_MODES(a_device_can_run_other_ops_on_what_it_wraps_as_the_calls_replica) {
  open_parallel(2);
  latch_signal(&probes.gate);
  pdv_scope *s = scope_on_own(rewrite_neg, "PARALLEL:0");
  EXPECT_TENSOR(pdv_neg(s, floats(s, "10")), "{{-10|-9}}");
  s = scope_on(parallel_over("cpu:0,OWN:0,OWN:0"));
  EXPECT_TENSOR(pdv_neg(s, floats(s, "10")), "{-10|{{-9|-8}}|{{-7|-6}}}");
}

TEST(the_ops_that_a_device_runs_are_under_the_calls_cancellation_and_deadline) {
  open_context(1);
  pdv_scope *s = scope_on_own(rewrite_neg, "cpu:0");
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.02), pdv_neg(s, x)), PDV_DEADLINE_EXCEEDED);
  probes.arrived = 0;
  pdv_scope_set_executor(s, rig_executor());
  pdv_neg(s, x);
  latch_wait(&probes.arrived, 1);
  pdv_executor_cancel(rig_executor());
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_CANCELLED, "block on CPU:0");
}

static pdv_error *run_again_on_itself(void *state UNUSED, pdv_call *call) {
  if (strcmp(pdv_call_op(call), "square") != 0) return pdv_call_forward(call);
  pdv_scope *s = pdv_call_open_scope(call);
  pdv_tensor *x = pdv_call_input_tensor(call, 0);
  if (pdv_call_op_def(call)) pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "it has a definition"));
  pdv_scope_fail(s, pdv_call_set_output(call, 0, pdv_mul(s, x, x)));
  return pdv_scope_close(s);
}

TEST_IN_BOTH_MODES(a_device_can_enter_itself_again) {
  open_parallel(2);
  pdv_scope *s = scope_on_own(run_again_on_itself, "PARALLEL:0");
  EXPECT_TENSOR(apply(s, "square", floats(s, "{{2|3}}")), "{{4|9}}");
}

static pdv_error *defer_after_forwarding(void *state UNUSED, pdv_call *call) {
  pdv_error *error = pdv_call_forward(call);
  pdv_call_defer(call);
  probes.deferred[0] = call;
  return error;
}

TEST(a_device_can_keep_a_call_open) {
  pdv_tensor *x = floats(open_cpus(1), "1");
  pdv_scope *s = scope_on_own(defer_after_forwarding, "cpu:0");
  pdv_scope_set_executor(s, rig_executor());
  pdv_tensor *y = pdv_neg(s, x);
  AWAIT(probes.deferred[0]);
  assert_false(pdv_tensor_is_done(y));
  finish_deferred(0, NULL);
  EXPECT_TENSOR(y, "{-1}");
}

static const struct {
  pdv_code code;
  const char *text;
} mistakes[] = {{PDV_INTERNAL, "did not set output 0"}, {PDV_INTERNAL, "forwarded already"},
                {PDV_INTERNAL, "on this device"},       {PDV_INTERNAL, "must be float32, not int8"},
                {PDV_INTERNAL, "does not exist"},       {PDV_INTERNAL, "set already"},
                {PDV_INTERNAL, "set already"},          {PDV_INTERNAL, "must not be a variable"},
                {PDV_INTERNAL, "pdv_call_allocate"},    {PDV_INVALID_ARGUMENT, "pdv_call_fan_out"},
                {PDV_INVALID_ARGUMENT, "always sync"},  {PDV_INVALID_ARGUMENT, "holds a payload"}};

static pdv_error *make_mistake(pdv_call *call, pdv_scope *s, pdv_tensor *x) {
  pdv_tensor *packed = pdv_pack(s, &x, 1);
  pdv_error *error = NULL;
  switch ((int)value_of(x)) {
  case 0: return NULL;
  case 1: return (error = pdv_call_forward(call)) ? error : pdv_call_forward(call);
  case 2: return pdv_call_set_output(call, 0, x);
  case 3: return pdv_call_set_output(call, 0, pdv_cast(s, x, PDV_INT8));
  case 4: return pdv_call_set_output(call, 1, packed);
  case 5: return (error = pdv_call_set_output(call, 0, packed)) ? error : pdv_call_forward(call);
  case 6: return (error = pdv_call_forward(call)) ? error : pdv_call_set_output(call, 0, packed);
  case 7: return pdv_call_set_output(call, 0, pdv_variable(s, x));
  case 8: return pdv_call_allocate(call, 0);
  case 9: return pdv_call_fan_out(call, NULL);
  case 10: pdv_scope_set_executor(s, rig_executor()); return NULL;
  default: pdv_abs(s, pdv_wrap_payload(s, PDV_FLOAT32, 0, NULL, x)); return NULL;
  }
}

static pdv_error *misbehave(void *state UNUSED, pdv_call *call) {
  if (strcmp(pdv_call_op(call), "neg") != 0) return pdv_call_forward(call);
  pdv_scope *s = pdv_call_open_scope(call);
  pdv_scope_fail(s, make_mistake(call, s, pdv_call_input_tensor(call, 0)));
  return pdv_scope_close(s);
}

TEST_IN_BOTH_MODES(an_execute_that_breaks_the_contract_gets_an_error) {
  pdv_scope *host = open_cpus(1);
  rig_executor();
  pdv_scope *s = scope_on_own(misbehave, "cpu:0");
  for (int i = 0; i < COUNT_OF(mistakes); i++)
    EXPECT_FAILS(s, pdv_neg(s, pdv_scalar(host, PDV_FLOAT32, i)), mistakes[i].code,
                 mistakes[i].text);
  s = scope_on_own(misbehave, "cpu:0,cpu:0");
  EXPECT_FAILS(s, floats(s, "1"), PDV_INVALID_ARGUMENT, "one component");
}

static pdv_tensor *copy_badly(void *state UNUSED, pdv_scope *s, pdv_tensor *x) {
  switch (probes.counted++) {
  case 0: return NULL;
  case 1: return x;
  case 2: return pdv_scalar(s, PDV_INT8, 1);
  default: pdv_scope_set_device(s, pdv_tensor_device(x)); return pdv_identity(s, x);
  }
}

TEST(copy_slots_are_optional_and_their_results_are_checked) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  pdv_scope *without = scope_on_own(misbehave, "cpu:0,cpu:0");
  EXPECT_FAILS(s, pdv_copy(s, x, pdv_scope_device(without)), PDV_UNIMPLEMENTED, "OWN:0");
  EXPECT_FAILS(s, pdv_neg(s, floats(without, "{1|2}")), PDV_UNIMPLEMENTED, "neg", "OWN:0");

  pdv_scope *single = scope_on_own(misbehave, "cpu:0");
  pdv_device *outer = logger_over(pdv_scope_device(single));
  EXPECT_TENSOR(pdv_copy(s, x, outer), "{{1}}");
  EXPECT_TENSOR(pdv_neg(s, pdv_copy(s, x, outer)), "-1");
  EXPECT_FAILS(s, pdv_neg(s, pdv_wrap_payload(single, PDV_FLOAT32, 0, NULL, s)), PDV_UNIMPLEMENTED,
               "OWN:1");

  pdv_device *bad = add_device(
      (pdv_device_table){.execute = misbehave, .copy_on = copy_badly, .copy_off = copy_badly}, NULL,
      "cpu:0");
  pdv_tensor *there = floats(scope_on(bad), "1");
  for (int i = 0; i < 4; i++) EXPECT_FAILS(s, pdv_copy(s, x, bad), PDV_INTERNAL, "pdv_copy");
  probes.counted = 0;
  for (int i = 0; i < 4; i++) EXPECT_FAILS(s, pdv_copy(s, there, cpu(0)), PDV_INTERNAL, "pdv_copy");
}

static pdv_error *fan_out(void *team, pdv_call *call) { return pdv_call_fan_out(call, team); }

static void destroy_team(void *team) { pdv_team_destroy(team); }

static void sum_ids(pdv_scope *s, void *total) {
  *(atomic_int *)total += (int)value_of(pdv_allreduce(s, pdv_replica_id(s), PDV_SUM));
}

static void check_own_parallel_device(uint32_t flags) {
  open_context(3);
  pdv_team *team = NULL;
  EXPECT_OK(pdv_team_create((pdv_device *[]){cpu(0), cpu(1), cpu(2)}, 3, 0, &team));
  pdv_device_table table = {.flags = flags, .execute = fan_out};
  pdv_scope *mismatched = scope_on(add_device(table, team, "cpu:0,cpu:2,cpu:1"));
  EXPECT_FAILS(mismatched, floats(mismatched, "1"), PDV_INVALID_ARGUMENT,
               "its device's components");

  table.destroy = destroy_team;
  pdv_scope *s = scope_on(add_device(table, team, "cpu:*"));
  EXPECT_TENSOR(pdv_allreduce(s, pdv_neg(s, floats(s, "{1|2|3}")), PDV_SUM), "{-6|-6|-6}");
  atomic_int total = 0;
  EXPECT_OK(pdv_parallel_run(pdv_scope_device(s), sum_ids, &total, NULL));
  assert_int_equal(total, 9);
}

TEST_IN_BOTH_MODES(a_user_can_make_a_parallel_device_from_a_team) {
  check_own_parallel_device(PDV_DEVICE_FANS_OUT);
}

TEST_IN_BOTH_MODES(and_it_works_without_the_flag_too) { check_own_parallel_device(0); }

static pdv_error *only_forward(void *state UNUSED, pdv_call *call) {
  return pdv_call_forward(call);
}

TEST(each_thread_that_will_serve_a_device_is_bound_first_through_wrappers_too) {
  open_context(1);
  pdv_device *device =
      add_device((pdv_device_table){.execute = only_forward, .bind_thread = signal_release},
                 &probes.counted, "cpu:0");
  logger_over(device);
  parallel_over("OWN:0,cpu:0,OWN:0,LOG:0");
  assert_int_equal(probes.counted, 3);
}

static pdv_error *open_a_scope(pdv_call *call) {
  return pdv_scope_close(pdv_call_open_scope(call));
}

TEST(a_kernel_is_told_that_it_cannot_open_a_scope) {
  pdv_scope *s = open_cpus(1);
  EXPECT_OK(
      pdv_op_register(rig.context, &(pdv_op_def){.size = sizeof(pdv_op_def), .name = "opener"}));
  pdv_kernel_def kernel = {.size = sizeof kernel, .op = "opener", .run = open_a_scope};
  EXPECT_OK(pdv_kernel_register(rig.context, &kernel));
  EXPECT_FAILS(s, pdv_apply(s, "opener", NULL, 0, NULL, 0), PDV_INVALID_ARGUMENT,
               "not for a kernel");
}
