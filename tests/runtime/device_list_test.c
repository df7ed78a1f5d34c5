/* Listing, finding and selecting a context's devices. */
#include "support/harness.h"
#include "support/mock_device.h"

static pdv_error *select_devices(const char *spec, int capacity) {
  static pdv_device *devices[PDV_MAX_REPLICAS + 1];
  return pdv_context_select_devices(rig.context, spec, devices, capacity, &(int){0});
}

static void expect_selection(const char *spec, const char *wanted) {
  pdv_device *devices[16];
  int count = 0;
  EXPECT_OK(pdv_context_select_devices(rig.context, spec, devices, COUNT_OF(devices), &count));
  char names[256] = "";
  for (int i = 0; i < count; i++)
    snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? " " : "",
             pdv_device_name(devices[i]) + strlen(LOCAL));
  assert_string_equal(names, wanted);
}

TEST(devices_are_listed_in_the_order_of_their_registration) {
  open_context(2);
  pdv_device *gpu = add_mock("GPU")->device;
  pdv_device *added = NULL;
  EXPECT_OK(pdv_cpu_device_add(rig.context, NULL, NULL, &added));
  assert_int_equal(pdv_context_device_count(rig.context), 4);
  assert_string_equal(pdv_device_name(pdv_context_device(rig.context, 1)), LOCAL "CPU:1");
  assert_ptr_equal(pdv_context_device(rig.context, 2), gpu);
  assert_ptr_equal(pdv_context_device(rig.context, 3), added);
  assert_null(pdv_context_device(rig.context, 4));
  assert_null(pdv_context_device(rig.context, -1));
  assert_string_equal(pdv_device_name(added), LOCAL "CPU:2");
  assert_string_equal(pdv_device_type(gpu), "GPU");
  assert_string_equal(pdv_device_description(gpu), "");
  assert_int_equal(pdv_device_replica_count(gpu), 1);
  assert_int_equal(pdv_device_component_count(gpu), 0);
  assert_null(pdv_device_component(gpu, 0));
}

TEST(any_spelling_finds_a_device_and_a_pattern_finds_the_first) {
  open_context(3);
  static const char *const spellings[] = {"cpu:1", "CPU:1", "/cpu:1", "/device:CPU:01",
                                          "/task:0/CPU:1/job:localhost"};
  for (int i = 0; i < COUNT_OF(spellings); i++)
    assert_ptr_equal(device_named(spellings[i]), pdv_context_device(rig.context, 1));
  assert_ptr_equal(device_named("cpu:*"), pdv_context_device(rig.context, 0));
  pdv_device *found = cpu(0);
  EXPECT_ERROR(pdv_context_find_device(rig.context, "TPU:3", &found), PDV_NOT_FOUND, "TPU:3",
               "CPU:0, CPU:1, CPU:2");
  assert_null(found);
  EXPECT_ERROR(pdv_context_find_device(rig.context, "cpu", &found), PDV_INVALID_ARGUMENT, "cpu");
}

TEST(a_spec_expands_lists_ranges_and_patterns) {
  open_context(4);
  expect_selection("cpu:2, CPU:0 ,cpu:2", "CPU:2 CPU:0 CPU:2");
  expect_selection("cpu:1-3,cpu:0-0", "CPU:1 CPU:2 CPU:3 CPU:0");
  expect_selection("cpu:*", "CPU:0 CPU:1 CPU:2 CPU:3");
  parallel_over("cpu:0-1");
  expect_selection("/task:0", "CPU:0 CPU:1 CPU:2 CPU:3");
  expect_selection("PARALLEL:*", "PARALLEL:0");
}

TEST(auto_is_every_gpu_or_else_every_cpu) {
  open_context(2);
  add_mock("MOCK");
  expect_selection("auto", "CPU:0 CPU:1");
  add_mock("GPU");
  add_mock("GPU");
  expect_selection("auto", "GPU:0 GPU:1");
}

TEST(a_bad_spec_is_refused_with_the_entry_at_fault) {
  open_context(2);
  EXPECT_ERROR(select_devices("CPU:0,TPU:3", 9), PDV_NOT_FOUND, "TPU:3");
  EXPECT_ERROR(select_devices("cpu:0-2", 9), PDV_NOT_FOUND, "cpu:0-2");
  EXPECT_ERROR(select_devices("cpu:1-0", 9), PDV_INVALID_ARGUMENT, "cpu:1-0");
  EXPECT_ERROR(select_devices("cpu:0-99999999999999999999", 9), PDV_INVALID_ARGUMENT, "range");
  EXPECT_ERROR(select_devices("cpu:0-", 9), PDV_INVALID_ARGUMENT, "cpu:0-");
  EXPECT_ERROR(select_devices("cpu:0,,cpu:1", 9), PDV_INVALID_ARGUMENT, "empty");
  EXPECT_ERROR(select_devices("", 9), PDV_INVALID_ARGUMENT, "empty");
  EXPECT_ERROR(select_devices("cpu:*", 1), PDV_INVALID_ARGUMENT, "capacity is 1");
  EXPECT_ERROR(select_devices("cpu:*", -1), PDV_INVALID_ARGUMENT, "capacity");
}
