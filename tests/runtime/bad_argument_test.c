/* Whatever a caller passes, it gets an error that says what was wrong, and can carry on. */
#include "support/harness.h"

#define EXPECT_INVALID(call, ...) EXPECT_ERROR(call, PDV_INVALID_ARGUMENT, __VA_ARGS__)
#define EXPECT_REFUSES(ops, ...) EXPECT_FAILS(s, ops, PDV_INVALID_ARGUMENT, __VA_ARGS__)

/* The message must name the function, which is the text up to the parenthesis, and `argument`. */
#define EXPECT_NULL_REFUSED(call, argument) expect_null_refused(call, #call, argument, __LINE__)

static void expect_null_refused(pdv_error *error, const char *call, const char *argument,
                                int line) {
  char function[64];
  snprintf(function, sizeof function, "%.*s", (int)strcspn(call, "("), call);
  expect_error_at(__FILE__, line, error, PDV_INVALID_ARGUMENT, function, argument, "NULL", NULL);
}

static void do_nothing(pdv_scope *scope UNUSED, void *arg UNUSED) {}

static void ignore_done(void *arg UNUSED, pdv_error *error UNUSED) {}

TEST(a_function_that_returns_an_error_refuses_null) {
  pdv_scope *s = open_parallel(2);
  pdv_context *context = rig.context;
  pdv_tensor *x = floats(scope_on(cpu(0)), "1");
  pdv_device *device = cpu(0);
  pdv_executor *executor = NULL;
  pdv_team *team = NULL;
  void *pointer = NULL;
  int number = 0;
  int64_t dims[PDV_MAX_RANK];
  EXPECT_NULL_REFUSED(pdv_context_create(NULL, NULL), "out_context");
  EXPECT_NULL_REFUSED(pdv_context_wait(NULL, NULL), "context");
  EXPECT_NULL_REFUSED(pdv_context_find_device(NULL, "", &device), "context");
  EXPECT_NULL_REFUSED(pdv_context_find_device(context, NULL, &device), "pattern");
  EXPECT_NULL_REFUSED(pdv_context_find_device(context, "", NULL), "out_device");
  EXPECT_NULL_REFUSED(pdv_context_select_devices(NULL, "cpu:0", &device, 1, &number), "context");
  EXPECT_NULL_REFUSED(pdv_context_select_devices(context, NULL, &device, 1, &number), "spec");
  EXPECT_NULL_REFUSED(pdv_context_select_devices(context, "cpu:0", NULL, 1, &number), "devices");
  EXPECT_NULL_REFUSED(pdv_context_select_devices(context, "cpu:0", &device, 1, NULL), "count");
  EXPECT_NULL_REFUSED(pdv_cpu_device_add(NULL, NULL, NULL, NULL), "context");
  EXPECT_NULL_REFUSED(pdv_device_register(context, NULL, NULL), "def");
  EXPECT_NULL_REFUSED(pdv_device_remove(NULL), "device");
  EXPECT_NULL_REFUSED(pdv_executor_create(NULL, NULL, &executor), "context");
  EXPECT_NULL_REFUSED(pdv_executor_create(context, NULL, NULL), "out_executor");
  EXPECT_NULL_REFUSED(pdv_executor_wait(NULL, NULL), "executor");
  EXPECT_NULL_REFUSED(pdv_op_register(NULL, &(pdv_op_def){0}), "context");
  EXPECT_NULL_REFUSED(pdv_op_register(context, NULL), "op");
  EXPECT_NULL_REFUSED(pdv_kernel_register(NULL, &(pdv_kernel_def){0}), "context");
  EXPECT_NULL_REFUSED(pdv_kernel_register(context, NULL), "kernel");
  EXPECT_NULL_REFUSED(pdv_parallel_create(NULL, "cpu:0", NULL, &device), "context");
  EXPECT_NULL_REFUSED(pdv_parallel_create(context, NULL, NULL, &device), "spec");
  EXPECT_NULL_REFUSED(pdv_parallel_create(context, "cpu:0", NULL, NULL), "out_device");
  EXPECT_NULL_REFUSED(pdv_composite_device(NULL, "cpu:0", NULL, &device), "context");
  EXPECT_NULL_REFUSED(pdv_composite_device(context, NULL, NULL, &device), "spec");
  EXPECT_NULL_REFUSED(pdv_composite_device(context, "cpu:0", NULL, NULL), "out_device");
  EXPECT_NULL_REFUSED(pdv_parallel_run(NULL, do_nothing, NULL, NULL), "device");
  EXPECT_NULL_REFUSED(pdv_parallel_run(rig.parallel, NULL, NULL, NULL), "callback");
  EXPECT_NULL_REFUSED(pdv_team_create(NULL, 1, 0, &team), "components");
  EXPECT_NULL_REFUSED(pdv_team_create(&rig.parallel, 1, 0, NULL), "out_team");
  EXPECT_NULL_REFUSED(pdv_team_create((pdv_device *[]){NULL}, 1, 0, &team), "component 0");
  EXPECT_NULL_REFUSED(pdv_execute(s, NULL, NULL, 0, NULL, 0, NULL, 0), "op");
  EXPECT_NULL_REFUSED(pdv_tensor_wait(NULL, NULL), "tensor");
  EXPECT_NULL_REFUSED(pdv_tensor_on_done(NULL, ignore_done, NULL), "tensor");
  EXPECT_NULL_REFUSED(pdv_tensor_on_done(x, NULL, NULL), "done");
  EXPECT_NULL_REFUSED(pdv_tensor_shape(NULL, &number, dims), "tensor");
  EXPECT_NULL_REFUSED(pdv_tensor_shape(x, NULL, dims), "out_rank");
  EXPECT_NULL_REFUSED(pdv_tensor_shape(x, &number, NULL), "out_dims");
  EXPECT_NULL_REFUSED(pdv_tensor_read(NULL, dims, 4), "tensor");
  EXPECT_NULL_REFUSED(pdv_tensor_read(x, NULL, 4), "out_data");
  EXPECT_NULL_REFUSED(pdv_call_queue(NULL, &pointer), "call");
  EXPECT_NULL_REFUSED(pdv_call_scratch(NULL, 1, &pointer), "call");
  EXPECT_NULL_REFUSED(pdv_call_poll(NULL), "call");
  EXPECT_NULL_REFUSED(pdv_call_set_output(NULL, 0, x), "call");
  EXPECT_NULL_REFUSED(pdv_call_set_shape(NULL, 0, 0, NULL), "call");
  EXPECT_NULL_REFUSED(pdv_call_allocate(NULL, 0), "call");
  EXPECT_NULL_REFUSED(pdv_call_share(NULL, 0, 0), "call");
  EXPECT_INVALID(pdv_call_forward(NULL), "pdv_call_forward");
  EXPECT_INVALID(pdv_call_fan_out(NULL, NULL), "pdv_call_fan_out");
  assert_true(!device && !executor && !team);
  EXPECT_TENSOR(pdv_replicate(s, x), "{1|1}");
}

TEST(any_other_function_answers_null_with_zero_or_does_nothing) {
  int count = 1;
  const void *pointers[] = {pdv_context_device(NULL, 0),
                            pdv_device_component(NULL, 0),
                            pdv_device_retain(NULL),
                            pdv_tensor_retain(NULL),
                            pdv_tensor_device(NULL),
                            pdv_tensor_payload(NULL, NULL),
                            pdv_scope_device(NULL),
                            pdv_op_at(NULL, 0),
                            pdv_op_find(NULL, "add"),
                            pdv_call_device(NULL),
                            pdv_call_input(NULL, 0),
                            pdv_call_output(NULL, 0),
                            pdv_call_input_tensor(NULL, 0),
                            pdv_call_attr(NULL, "a"),
                            pdv_call_attrs(NULL, &count),
                            pdv_call_op_def(NULL),
                            pdv_call_data(NULL),
                            pdv_call_state(NULL),
                            pdv_context_close(NULL),
                            pdv_executor_close(NULL)};
  for (int i = 0; i < COUNT_OF(pointers); i++) assert_null(pointers[i]);
  int64_t numbers[] = {pdv_context_device_count(NULL), pdv_device_component_count(NULL),
                       pdv_device_replica_count(NULL), pdv_device_counter(NULL, 0),
                       pdv_tensor_dtype(NULL),         pdv_tensor_is_done(NULL),
                       pdv_scope_replica(NULL),        pdv_op_count(NULL),
                       pdv_call_input_count(NULL),     pdv_call_output_count(NULL),
                       pdv_call_replica(NULL),         pdv_call_is_nested(NULL),
                       pdv_call_int(NULL, "a", 0),     count};
  for (int i = 0; i < COUNT_OF(numbers); i++) assert_int_equal(numbers[i], 0);
  const char *texts[] = {pdv_device_name(NULL),
                         pdv_device_type(NULL),
                         pdv_device_description(NULL),
                         pdv_call_op(NULL),
                         pdv_call_request(NULL),
                         pdv_call_input_name(NULL, 0),
                         pdv_tensor_summary(NULL, NULL, 9)};
  for (int i = 0; i < COUNT_OF(texts); i++) assert_string_equal(texts[i], "");
  EXPECT_CONTAINS(pdv_tensor_summary(NULL, (char[99]){0}, 99), "tensor is NULL");
  pdv_context_clear_caches(NULL);
  pdv_device_release(NULL);
  pdv_tensor_release(NULL);
  pdv_executor_cancel(NULL);
  pdv_team_destroy(NULL);
  pdv_call_set_dtype(NULL, 0, PDV_BOOL);
  pdv_call_defer(NULL);
  pdv_call_finish(NULL, pdv_error_new(PDV_ABORTED, "taken all the same"));
}

TEST(a_null_scope_or_one_opened_on_null_acts_as_a_failed_one) {
  pdv_tensor *x = floats(open_cpus(1), "1");
  pdv_scope *scopes[] = {NULL, pdv_scope_open(NULL), pdv_scope_nest(NULL),
                         pdv_call_open_scope(NULL)};
  for (int i = 0; i < COUNT_OF(scopes); i++) {
    pdv_scope *s = scopes[i];
    pdv_scope_set_device(s, cpu(0));
    pdv_scope_set_placement(s, "");
    pdv_scope_set_executor(s, rig_executor());
    pdv_scope_set_copy_policy(s, PDV_COPY_WARN);
    pdv_scope_set_deadline(s, 1);
    pdv_scope_cancel(s);
    pdv_scope_drop(s, x);
    pdv_assign(s, x, x);
    pdv_tensor *results[] = {pdv_neg(s, x),
                             pdv_scalar(s, PDV_INT8, 1),
                             pdv_scalar(s, PDV_INT8, 0.5),
                             pdv_copy(s, x, cpu(0)),
                             pdv_pack(s, &x, 1),
                             pdv_unpack(s, x, 0),
                             pdv_wrap_payload(s, PDV_INT8, 0, NULL, NULL),
                             pdv_apply(s, NULL, NULL, 0, NULL, 0),
                             pdv_scope_fail(s, pdv_error_new(PDV_ABORTED, "dropped"))};
    for (int j = 0; j < COUNT_OF(results); j++) {
      EXPECT_INVALID(pdv_tensor_wait(results[j], NULL), "scope is NULL");
      pdv_tensor_release(pdv_tensor_retain(results[j]));
    }
    EXPECT_INVALID(pdv_execute(s, "neg", &x, 1, NULL, 0, results, 1), "scope is NULL");
    EXPECT_INVALID(pdv_scope_poll(s), "scope is NULL");
    EXPECT_INVALID(pdv_scope_close(s), "scope is NULL");
  }
}

TEST_IN_BOTH_MODES(a_function_that_takes_a_scope_fails_it_for_null) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "1");
  EXPECT_REFUSES(pdv_add(s, x, NULL), "add", "y is NULL");
  EXPECT_REFUSES(pdv_variable(s, NULL), "variable", "initial is NULL");
  EXPECT_REFUSES(pdv_read(s, NULL), "read", "variable is NULL");
  EXPECT_REFUSES(pdv_assign(s, pdv_variable(s, x), NULL), "assign", "value is NULL");
  EXPECT_REFUSES(pdv_replicate(s, NULL), "replicate", "x is NULL");
  EXPECT_REFUSES(pdv_shard(s, NULL), "shard", "x is NULL");
  EXPECT_REFUSES(pdv_allreduce(s, NULL, PDV_SUM), "allreduce", "x is NULL");
  EXPECT_REFUSES(pdv_allreduce_weighted(s, x, NULL), "allreduce", "weight is NULL");
  EXPECT_REFUSES(pdv_copy(s, NULL, cpu(0)), "pdv_copy", "x is NULL");
  EXPECT_REFUSES(pdv_copy(s, x, NULL), "pdv_copy", "device is NULL");
  EXPECT_REFUSES(pdv_pack(s, NULL, 2), "pdv_pack", "parts is NULL");
  EXPECT_REFUSES(pdv_pack(s, (pdv_tensor *[]){NULL, NULL}, 2), "pdv_pack", "parts[0] is NULL");
  EXPECT_REFUSES(pdv_unpack(s, NULL, 0), "pdv_unpack", "x is NULL");
  EXPECT_REFUSES(pdv_constant(s, PDV_INT8, 0, NULL, NULL), "pdv_constant", "data is NULL");
  EXPECT_REFUSES(pdv_constant(s, PDV_INT8, 1, NULL, ""), "pdv_constant", "dims is NULL");
  EXPECT_REFUSES(pdv_apply(s, NULL, &x, 1, NULL, 0), "pdv_apply", "op is NULL");
  EXPECT_REFUSES(pdv_apply(s, "neg", NULL, 1, NULL, 0), "neg", "inputs");
  EXPECT_REFUSES(pdv_apply(s, "neg", &x, 1, NULL, 1), "neg", "attrs");
  EXPECT_REFUSES(pdv_scope_set_device(s, NULL), "pdv_scope_set_device", "device is NULL");
  EXPECT_REFUSES(pdv_scope_set_placement(s, NULL), "pdv_scope_set_placement", "pattern is NULL");
  EXPECT_INVALID(pdv_execute(s, "neg", &x, 1, NULL, 0, NULL, 1), "neg", "out_tensors");
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{2|2}");
}

TEST_IN_BOTH_MODES(values_out_of_range_are_refused) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "[1, 2]");
  int64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  int64_t huge[] = {INT64_C(1) << 31, INT64_C(1) << 31};
  EXPECT_REFUSES(pdv_constant(s, PDV_INT8, 9, ones, ones), "pdv_constant", "rank 9");
  EXPECT_REFUSES(pdv_constant(s, PDV_INT8, -1, ones, ones), "pdv_constant", "rank -1");
  EXPECT_REFUSES(pdv_constant(s, 14, 0, NULL, ones), "pdv_constant", "dtype 14");
  EXPECT_REFUSES(pdv_constant(s, PDV_INT16, 2, huge, ones), "pdv_constant", "overflows");
  EXPECT_REFUSES(pdv_borrow(s, PDV_INT16, 2, huge, ones, NULL, NULL), "pdv_borrow", "overflows");
  EXPECT_REFUSES(pdv_borrow(s, PDV_NO_DTYPE, 0, NULL, ones, NULL, NULL), "pdv_borrow", "dtype 0");
  EXPECT_REFUSES(pdv_scalar(s, PDV_NO_DTYPE, 0), "pdv_scalar", "dtype 0");
  EXPECT_REFUSES(pdv_full(s, PDV_INT16, 2, huge, 0), "full", "overflows");
  EXPECT_FAILS(s, pdv_full(s, PDV_INT8, 2, huge, 0), PDV_RESOURCE_EXHAUSTED, "replica 0: full");
  EXPECT_REFUSES(pdv_add(s, x, floats(s, "[1, 2, 3]")), "add", "[2]", "[3]");
  EXPECT_REFUSES(pdv_add(s, x, typed(s, PDV_INT32, "1")), "add", "y is int32");
  EXPECT_REFUSES(pdv_allreduce(s, x, 99), "allreduce", "reduce");
  EXPECT_REFUSES(pdv_apply(s, "neg", &x, -1, NULL, 0), "neg", "not -1");
  EXPECT_REFUSES(pdv_apply(s, "concat", &x, PDV_MAX_INPUTS + 1, NULL, 0), "concat", "not 4097");
  EXPECT_REFUSES(pdv_apply(s, "neg", &x, 1, &(pdv_attr){0}, -1), "neg", "attr_count");
  EXPECT_REFUSES(pdv_scope_set_placement(s, "cpu"), "pdv_scope_set_placement", "\"cpu\"");
  EXPECT_REFUSES(pdv_scope_set_copy_policy(s, 4), "pdv_scope_set_copy_policy");
  EXPECT_REFUSES(pdv_scope_set_deadline(s, -1), "pdv_scope_set_deadline", "seconds");
  EXPECT_REFUSES(pdv_scope_set_deadline(s, NAN), "pdv_scope_set_deadline", "seconds");
  EXPECT_INVALID(pdv_execute(s, "unknown", &x, 1, NULL, 0, NULL, -1), "unknown", "output_count");
  EXPECT_INVALID(pdv_tensor_read(pdv_unpack(s, x, 0), ones, 4), "pdv_tensor_read", "bytes is 4");
  char long_name[2000] = {0};
  memset(long_name, 'a', sizeof long_name - 1);
  EXPECT_FAILS(s, apply(s, long_name, x), PDV_NOT_FOUND, "aaa...");
  EXPECT_INVALID(pdv_read_queued(s, x, NULL, NULL), "a scope on a back end");
  assert_int_equal(pdv_device_counter(cpu(0), 99), 0);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{[2, 4]|[2, 4]}");
}

TEST_IN_BOTH_MODES(objects_of_another_context_are_refused) {
  pdv_scope *s = open_parallel(1);
  pdv_context *other = NULL;
  pdv_executor *executor = NULL;
  pdv_device *device = NULL;
  EXPECT_OK(pdv_context_create(NULL, &other));
  EXPECT_OK(pdv_executor_create(other, NULL, &executor));
  EXPECT_OK(pdv_parallel_create(other, "cpu:0", NULL, &device));
  pdv_tensor *foreign = floats(sync_scope_on(device), "1");
  pdv_tensor *x = floats(s, "1");
  const char *reason = "another context";
  EXPECT_REFUSES(pdv_add(s, x, foreign), "add", "y belongs", reason);
  EXPECT_REFUSES(pdv_replicate(s, foreign), "replicate", "x belongs", reason);
  EXPECT_REFUSES(pdv_copy(s, foreign, cpu(0)), "pdv_copy", "x belongs", reason);
  EXPECT_REFUSES(pdv_copy(s, x, device), "pdv_copy", "device", reason);
  EXPECT_REFUSES(pdv_pack(s, &foreign, 1), "pdv_pack", "parts[0]", reason);
  EXPECT_REFUSES(pdv_unpack(s, foreign, 0), "pdv_unpack", "x belongs", reason);
  EXPECT_REFUSES(pdv_scope_set_device(s, device), "pdv_scope_set_device", reason);
  EXPECT_REFUSES(pdv_scope_set_executor(s, executor), "pdv_scope_set_executor", reason);
  pdv_run_options options = {.size = sizeof options, .limit = s};
  EXPECT_INVALID(pdv_parallel_run(device, do_nothing, NULL, &options), "pdv_parallel_run", reason);
  EXPECT_INVALID(pdv_team_create((pdv_device *[]){cpu(0), device}, 2, 0, &(pdv_team *){0}),
                 "component 1", reason);
  EXPECT_OK(pdv_executor_close(executor));
  EXPECT_OK(pdv_context_close(other));
  EXPECT_TENSOR(pdv_neg(s, x), "{-1}");
}

TEST(bad_options_are_refused_by_name) {
  static const struct {
    pdv_context_options options;
    const char *name;
  } cases[] = {{{.cpu_count = -1}, "cpu_count"},
               {{.cpu_count = PDV_MAX_REPLICAS + 1}, "cpu_count"},
               {{.cpu_layout = 3}, "cpu_layout"},
               {{.gpu_count = PDV_MAX_REPLICAS + 1}, "gpu_count"},
               {{.copy_policy = 4}, "copy_policy"},
               {{.collective_seconds = -1}, "collective_seconds"},
               {{.stall_seconds = NAN}, "stall_seconds"},
               {{.kernel_cache_entries = -1}, "kernel_cache_entries"}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    pdv_context_options options = cases[i].options;
    options.size = sizeof options;
    EXPECT_INVALID(pdv_context_create(&options, &rig.context), "pdv_context_create", cases[i].name);
  }
  open_context(1);
  pdv_executor *executor = NULL;
  pdv_device *device = NULL;
  pdv_executor_options async = {.size = sizeof async, .in_flight_limit = -1};
  EXPECT_INVALID(pdv_executor_create(rig.context, &async, &executor), "in_flight_limit");
  async = (pdv_executor_options){.size = sizeof async, .stack_bytes = 1};
  EXPECT_INVALID(pdv_executor_create(rig.context, &async, &executor), "stack_bytes");
  pdv_parallel_options parallel = {.size = sizeof parallel, .stack_bytes = 1};
  EXPECT_INVALID(pdv_parallel_create(rig.context, "cpu:0", &parallel, &device), "stack_bytes");
  parallel.stack_bytes = SIZE_MAX / 2;
  EXPECT_ERROR(pdv_parallel_create(rig.context, "cpu:0", &parallel, &device),
               PDV_RESOURCE_EXHAUSTED, "cannot start a thread");
  parallel = (pdv_parallel_options){.size = sizeof parallel, .name = "a b"};
  EXPECT_INVALID(pdv_parallel_create(rig.context, "cpu:0", &parallel, &device), "a b");
  EXPECT_INVALID(pdv_team_create(&device, 0, 0, &(pdv_team *){0}), "1 to 1024");
}

TEST(bad_definitions_of_ops_and_kernels_are_refused) {
  open_context(1);
  static const pdv_attr_def attrs[] = {{"a_name_of_twenty_four_ch", PDV_ATTR_INT, false},
                                       {"untyped", 0, false}};
  static const struct {
    pdv_op_def op;
    const char *problem;
  } cases[] = {{{0}, "no name"},
               {{.name = "a", .min_inputs = 2, .max_inputs = 1}, "min_inputs"},
               {{.name = "a", .max_inputs = PDV_MAX_INPUTS + 1}, "max_inputs"},
               {{.name = "a", .output_count = -2}, "output_count"},
               {{.name = "a", .attr_count = 1}, "attrs"},
               {{.name = "a", .attrs = &attrs[0], .attr_count = 1}, "name"},
               {{.name = "a", .attrs = &attrs[1], .attr_count = 1}, "type"},
               {{.name = "a", .min_inputs = 1, .updated_inputs = 2}, "updated_inputs"}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    pdv_op_def op = cases[i].op;
    op.size = sizeof op;
    EXPECT_INVALID(pdv_op_register(rig.context, &op), "pdv_op_register", cases[i].problem);
  }
  pdv_kernel_def kernel = {.size = sizeof kernel, .op = "assign", .device_type = "CPU:0"};
  EXPECT_INVALID(pdv_kernel_register(rig.context, &kernel), "run is NULL");
  kernel.run = pass_through;
  EXPECT_INVALID(pdv_kernel_register(rig.context, &kernel), "\"CPU:0\" is not a device type");
  kernel.device_type = "CPU";
  kernel.host_inputs = 1;
  EXPECT_INVALID(pdv_kernel_register(rig.context, &kernel), "host_inputs");
}
