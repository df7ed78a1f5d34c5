/* Where an op runs among plain devices, and what happens to inputs that are elsewhere. */
#include "support/harness.h"
#include "support/mock_device.h"

static pdv_device *gpu;

static pdv_scope *open_with_gpu(pdv_context_options options) {
  options.cpu_count = 2;
  open_context_with(options);
  gpu = add_mock("FakeGPU")->device;
  return scope_on(cpu(0));
}

static void define_bare_op(const char *name, uint32_t flags) {
  define_op((pdv_op_def){.name = name,
                         .min_inputs = 1,
                         .output_count = 1,
                         .flags = flags,
                         .shape_rule = same_shape},
            (pdv_kernel_def){0});
}

static void give_kernel(const char *op, const char *type, int priority) {
  define_kernel((pdv_kernel_def){.op = op,
                                 .device_type = type,
                                 .priority = priority,
                                 .flags = PDV_KERNEL_OWN_OUTPUTS,
                                 .run = pass_through});
}

static pdv_device *placed(pdv_scope *s, const char *pattern, const char *op, pdv_tensor *x) {
  pdv_scope_set_placement(s, pattern);
  pdv_tensor *result = apply(s, op, x);
  EXPECT_OK(pdv_tensor_wait(result, NULL));
  return pdv_tensor_device(result);
}

static void expect_no_kernel_is_not_found(bool soft) {
  pdv_scope *s = open_with_gpu((pdv_context_options){.soft_placement = soft});
  define_bare_op("bare", 0);
  define_bare_op("absent", 0);
  give_kernel("absent", "TPU", 0);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, apply(s, "bare", x), PDV_NOT_FOUND, "bare", "no float32 kernel");
  pdv_scope_set_placement(s, "");
  EXPECT_FAILS(s, apply(s, "absent", x), PDV_NOT_FOUND, "absent");
  EXPECT_FAILS(s, apply(s, "unheard_of", x), PDV_NOT_FOUND, "unheard_of", "no op");
}

TEST_IN_BOTH_MODES(an_op_without_kernels_is_not_found) { expect_no_kernel_is_not_found(false); }

TEST(soft_placement_does_not_find_it_either) { expect_no_kernel_is_not_found(true); }

TEST_IN_BOTH_MODES(a_request_that_nothing_matches_is_refused) {
  pdv_scope *s = open_with_gpu((pdv_context_options){0});
  pdv_tensor *x = floats(s, "1");
  pdv_scope_set_placement(s, "FakeGPU:99");
  assert_null(pdv_scope_device(s));
  EXPECT_FAILS(s, pdv_add(s, x, x), PDV_INVALID_ARGUMENT, "add", "FakeGPU:99");
  pdv_scope_set_device(s, gpu);
  EXPECT_FAILS(s, pdv_exp(s, x), PDV_INVALID_ARGUMENT, "exp", "FakeGPU:0", "CPU:0");
}

TEST_IN_BOTH_MODES(soft_placement_gives_up_the_id_then_the_type_but_never_the_task) {
  pdv_scope *s = open_with_gpu((pdv_context_options){.soft_placement = true});
  pdv_tensor *x = floats(s, "1");
  assert_ptr_equal(placed(s, "FakeGPU:99", "triple", x), gpu);
  assert_ptr_equal(placed(s, "FakeGPU:99", "identity", x), gpu);
  assert_ptr_equal(placed(s, "FakeGPU:0", "exp", x), cpu(0));
  pdv_scope_set_device(s, gpu);
  EXPECT_TENSOR(pdv_neg(s, floats(s, "2")), "-2");
  pdv_scope_set_placement(s, "/task:1/cpu:0");
  EXPECT_FAILS(s, pdv_exp(s, x), PDV_INVALID_ARGUMENT, "/task:1");
}

TEST_IN_BOTH_MODES(the_highest_priority_wins_among_the_devices_that_match) {
  pdv_scope *s = open_with_gpu((pdv_context_options){0});
  define_bare_op("ranked", 0);
  give_kernel("ranked", "CPU", 1);
  give_kernel("ranked", "FakeGPU", 2);
  pdv_tensor *x = floats(s, "1");
  assert_ptr_equal(placed(s, "", "ranked", x), gpu);
  assert_ptr_equal(placed(s, "CPU:0", "ranked", x), cpu(0));
  assert_ptr_equal(placed(s, "CPU:1", "ranked", x), cpu(1));
  assert_ptr_equal(placed(s, "CPU:*", "ranked", x), cpu(0));
}

TEST(a_search_is_cached_until_the_cache_is_cleared_or_overrun) {
  pdv_scope *s = open_with_gpu((pdv_context_options){0});
  pdv_tensor *x = floats(s, "1");
  for (int i = 0; i < 5; i++) placed(s, "cpu:1", "neg", x);
  assert_int_equal(pdv_device_counter(cpu(1), PDV_COUNT_PLACEMENTS), 1);
  pdv_context_clear_caches(rig.context);
  placed(s, "cpu:1", "neg", x);
  assert_int_equal(pdv_device_counter(cpu(1), PDV_COUNT_PLACEMENTS), 2);

  static const char *const patterns[] = {"", "cpu:0", "cpu:*", "/task:0", "/replica:0", "/job:*"};
  for (int i = 0; i < COUNT_OF(patterns); i++)
    for (int dtype = PDV_BOOL; dtype <= PDV_FLOAT64; dtype++) {
      placed(s, patterns[i], "identity", pdv_scalar(s, dtype, 1));
      placed(s, patterns[i], "count", pdv_scalar(s, dtype, 1));
    }
  assert_ptr_equal(placed(s, "cpu:1", "neg", x), cpu(1));
  assert_int_equal(pdv_device_counter(cpu(1), PDV_COUNT_PLACEMENTS), 3);
}

TEST(a_new_kernel_or_device_or_a_removal_changes_a_cached_placement) {
  pdv_scope *s = open_with_gpu((pdv_context_options){0});
  define_bare_op("ranked", 0);
  give_kernel("ranked", "CPU", 1);
  give_kernel("ranked", "NPU", 3);
  pdv_tensor *x = floats(s, "1");
  assert_ptr_equal(placed(s, "", "ranked", x), cpu(0));
  give_kernel("ranked", "FakeGPU", 2);
  assert_ptr_equal(placed(s, "", "ranked", x), gpu);
  pdv_device *npu = add_mock("NPU")->device;
  assert_ptr_equal(placed(s, "", "ranked", x), npu);
  EXPECT_OK(pdv_device_remove(npu));
  assert_ptr_equal(placed(s, "", "ranked", x), gpu);
}

TEST_IN_BOTH_MODES(a_variable_draws_an_op_to_its_device_against_the_request) {
  pdv_scope *s = open_with_gpu((pdv_context_options){0});
  pdv_tensor *v = pdv_variable(scope_on(gpu), floats(s, "1"));
  pdv_assign_add(s, v, floats(s, "2"));
  pdv_tensor *sum = pdv_add(s, floats(s, "10"), v);
  assert_ptr_equal(pdv_tensor_device(sum), gpu);
  EXPECT_TENSOR(sum, "13");
  assert_ptr_equal(pdv_tensor_device(pdv_identity(s, v)), cpu(0));
  EXPECT_FAILS(s, pdv_exp(s, v), PDV_NOT_FOUND, "exp on FakeGPU:0");
}

static pdv_tensor *filled(pdv_scope *s, pdv_dtype dtype, int64_t count) {
  return pdv_full(s, dtype, 1, &count, 1);
}

TEST(pinning_keeps_only_small_host_integers_on_the_host) {
  pdv_scope *host = open_with_gpu((pdv_context_options){.pin_small_integers = true});
  pdv_scope *s = scope_on(cpu(1));
  pdv_tensor *small = filled(host, PDV_INT32, 64);
  assert_ptr_equal(pdv_tensor_device(pdv_add(s, small, small)), cpu(0));
  assert_ptr_equal(pdv_tensor_device(pdv_neg(s, filled(host, PDV_INT64, 1))), cpu(0));
  pdv_tensor *counter = pdv_scalar(host, PDV_INT64, 0);
  pdv_tensor *unpinned[] = {pdv_neg(s, filled(host, PDV_INT32, 65)),
                            pdv_neg(s, filled(host, PDV_INT16, 1)),
                            pdv_neg(s, filled(host, PDV_FLOAT32, 1)),
                            pdv_add(s, small, filled(s, PDV_INT32, 1)),
                            pdv_replica_id(s),
                            pdv_random_uniform(s, PDV_FLOAT32, 0, NULL, 1, counter, false),
                            pdv_identity(s, small),
                            pdv_variable(s, small),
                            count_calls(s, small)};
  for (int i = 0; i < COUNT_OF(unpinned); i++)
    assert_ptr_equal(pdv_tensor_device(unpinned[i]), cpu(1));
}

TEST(pinning_is_off_by_default) {
  pdv_tensor *small = filled(open_cpus(2), PDV_INT32, 1);
  assert_ptr_equal(pdv_tensor_device(pdv_neg(scope_on(cpu(1)), small)), cpu(1));
}

TEST_IN_BOTH_MODES(by_default_an_input_is_copied_silently) {
  pdv_tensor *x = floats(open_with_gpu((pdv_context_options){0}), "[1, 2]");
  pdv_scope *s = scope_on(gpu);
  EXPECT_TENSOR(pdv_add(s, floats(s, "[1, 1]"), x), "[2, 3]");
  assert_int_equal(pdv_device_counter(gpu, PDV_COUNT_COPIES_IN), 1);
  assert_int_equal(rig.events[PDV_EVENT_COPY], 0);
}

TEST_IN_BOTH_MODES(the_warning_policy_copies_and_tells_the_hook) {
  pdv_tensor *x = floats(open_with_gpu((pdv_context_options){.copy_policy = PDV_COPY_WARN}), "1");
  pdv_scope *s = scope_on(gpu);
  EXPECT_TENSOR(pdv_add(s, pdv_copy(s, x, gpu), x), "2");
  assert_int_equal(rig.events[PDV_EVENT_COPY], 1);
  pdv_event event = last_event(PDV_EVENT_COPY);
  assert_string_equal(event.op, "add");
  assert_string_equal(event.device, LOCAL "FakeGPU:0");
  assert_string_equal(event.message, "add copies input 1 (y) from CPU:0 to FakeGPU:0");
}

TEST_IN_BOTH_MODES(the_explicit_policy_lets_only_copies_copy) {
  pdv_tensor *x =
      floats(open_with_gpu((pdv_context_options){.copy_policy = PDV_COPY_EXPLICIT}), "1");
  pdv_scope *s = scope_on(gpu);
  pdv_tensor *own = floats(s, "2");
  EXPECT_FAILS(s, pdv_add(s, own, x), PDV_INVALID_ARGUMENT, "add", "input 1", "CPU:0", "FakeGPU:0");
  EXPECT_TENSOR(pdv_add(s, pdv_identity(s, x), pdv_copy(s, x, gpu)), "2");
  pdv_tensor *back = pdv_copy(s, own, cpu(1));
  assert_ptr_equal(pdv_tensor_device(back), cpu(1));
  assert_ptr_equal(pdv_scope_device(s), gpu);
  EXPECT_TENSOR(back, "2");
}

TEST_IN_BOTH_MODES(the_int32_policy_copies_that_dtype_alone) {
  pdv_scope *host = open_with_gpu((pdv_context_options){.copy_policy = PDV_COPY_SILENT_FOR_INT32});
  pdv_scope *s = scope_on(cpu(1));
  EXPECT_TENSOR(pdv_neg(s, typed(host, PDV_INT32, "1")), "-1");
  EXPECT_FAILS(s, pdv_neg(s, typed(host, PDV_INT64, "1")), PDV_INVALID_ARGUMENT, "policy");
}

TEST_IN_BOTH_MODES(a_scopes_policy_overrides_the_contexts_for_that_scope) {
  pdv_tensor *x =
      floats(open_with_gpu((pdv_context_options){.copy_policy = PDV_COPY_EXPLICIT}), "1");
  pdv_scope *lenient = scope_on(cpu(1));
  pdv_scope *strict = scope_on(cpu(1));
  pdv_scope_set_copy_policy(lenient, PDV_COPY_SILENT);
  EXPECT_TENSOR(pdv_neg(lenient, x), "-1");
  EXPECT_FAILS(strict, pdv_neg(strict, x), PDV_INVALID_ARGUMENT, "policy");
}
