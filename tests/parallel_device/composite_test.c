#include "support/harness.h"
#include "support/mock_device.h"

static pdv_device *composite(const char *spec, const char *name) {
  pdv_device *device = NULL;
  EXPECT_OK(pdv_composite_device(rig.context, spec, name, &device));
  return device;
}

static pdv_error *refusal(const char *spec, const char *name) {
  return pdv_composite_device(rig.context, spec, name, &(pdv_device *){0});
}

TEST(the_members_must_be_some_devices_of_one_type) {
  open_context(2);
  add_mock("GPU");
  EXPECT_ERROR(refusal("", NULL), PDV_INVALID_ARGUMENT, "empty");
  EXPECT_ERROR(refusal("cpu:0,junk", NULL), PDV_INVALID_ARGUMENT, "junk");
  EXPECT_ERROR(refusal("cpu:0,cpu:1,gpu:0", NULL), PDV_INVALID_ARGUMENT, "CPU:0 and GPU:0");
  EXPECT_ERROR(refusal("cpu:0", "/task:"), PDV_INVALID_ARGUMENT, "/task:");
  EXPECT_ERROR(refusal("cpu:0", LOCAL "CPU:1"), PDV_ALREADY_EXISTS, "CPU:1");
  assert_int_equal(pdv_device_component_count(composite("cpu:1,cpu:1", NULL)), 2);
  assert_int_equal(extra_threads(), 0);
}

TEST(an_equal_list_finds_the_same_device_and_another_takes_the_next_id) {
  open_context(3);
  pdv_device *pair = composite("cpu:0,cpu:1", NULL);
  assert_string_equal(pdv_device_name(pair), LOCAL "COMPOSITE:0");
  assert_ptr_equal(composite("CPU:0-1", NULL), pair);
  assert_ptr_equal(composite("CPU:0-1", LOCAL "COMPOSITE:7"), pair);
  assert_string_equal(pdv_device_name(composite("cpu:0-2", NULL)), LOCAL "COMPOSITE:1");
  EXPECT_ERROR(pdv_context_find_device(rig.context, LOCAL "COMPOSITE:2", &rig.parallel),
               PDV_NOT_FOUND);
  assert_ptr_not_equal(composite("cpu:1,cpu:0", NULL), pair);
}

TEST(an_existing_name_wins_over_the_list) {
  open_context(3);
  const char *name = "/job:worker1/replica:0/task:0/device:COMPOSITE:5";
  pdv_device *named = composite("cpu:0,cpu:1", name);
  assert_string_equal(pdv_device_name(named), name);
  composite("cpu:2", NULL);
  assert_ptr_equal(composite("cpu:2", name), named);
}

TEST(a_name_of_another_type_is_kept_but_does_not_make_it_that_type) {
  open_context(2);
  pdv_device *device = composite("cpu:*", LOCAL "CPU:10");
  assert_string_equal(pdv_device_name(device), LOCAL "CPU:10");
  assert_string_equal(pdv_device_type(device), "COMPOSITE");
  assert_ptr_equal(cpu(10), device);
  assert_int_equal(pdv_device_replica_count(parallel_over("auto")), 2);
}

static pdv_error *find_pair(void *out_device) {
  latch_wait(&probes.gate, 1);
  return pdv_composite_device(rig.context, "cpu:*", NULL, out_device);
}

TEST(callers_at_the_same_time_get_one_device) {
  open_context(2);
  static pdv_device *found[4];
  int threads[4];
  for (int i = 0; i < 4; i++) threads[i] = start_thread(find_pair, &found[i]);
  latch_signal(&probes.gate);
  for (int i = 0; i < 4; i++) EXPECT_OK(join_thread(threads[i]));
  for (int i = 0; i < 4; i++) assert_ptr_equal(found[i], pdv_context_device(rig.context, 2));
  assert_int_equal(pdv_context_device_count(rig.context), 3);
}

TEST_IN_BOTH_MODES(it_packs_and_unpacks_but_runs_no_op_and_has_no_value) {
  open_context(2);
  pdv_scope *s = scope_on(composite("cpu:*", NULL));
  pdv_tensor *x = floats(s, "{[1]|[2]}");
  EXPECT_TENSOR(x, "{[1]|[2]}");
  assert_int_equal(pdv_tensor_dtype(x), PDV_FLOAT32);
  EXPECT_ERROR(pdv_tensor_read(x, &(float){0}, sizeof(float)), PDV_UNIMPLEMENTED, "pdv_unpack");
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_UNIMPLEMENTED, "neg on COMPOSITE:0");
  EXPECT_FAILS(s, pdv_pack(s, &x, 0), PDV_INVALID_ARGUMENT, "count is 0");
}
