#include "runtime/name.h"
#include "support/harness.h"

static pdvi_name parsed(const char *text) {
  pdvi_name name;
  EXPECT_OK(pdvi_name_parse(text, &name));
  return name;
}

static void expect_name(pdvi_name name, const char *canonical) {
  assert_string_equal(pdvi_name_format(&name).text, canonical);
}

static void expect_refused(const char *text) {
  EXPECT_ERROR(pdvi_name_parse(text, &(pdvi_name){0}), PDV_INVALID_ARGUMENT, text);
}

static bool matches(const char *pattern, const char *name) {
  pdvi_name both[] = {parsed(pattern), parsed(name)};
  return pdvi_name_matches(&both[0], &both[1]);
}

static bool same_task(const char *a, const char *b) {
  pdvi_name both[] = {parsed(a), parsed(b)};
  return pdvi_name_same_task(&both[0], &both[1]);
}

TEST(malformed_names_are_refused) {
  static const char *const texts[] = {"foobar",
                                      "/job:123/replica:1/task:2/gpu:3",
                                      "/job:a/replica:-1/task:2/gpu:3",
                                      "/job:a/replica:1/task:-2/gpu:3",
                                      "/job:a/replica:1/task:2/bar:3",
                                      "/job:a/replica:1/task:2/gpu:3/extra",
                                      "/job:",
                                      "/job:a/",
                                      "//",
                                      "/gpu",
                                      "/Gpu:0",
                                      "/device:_A:0",
                                      "/device:A:",
                                      "/task:1x",
                                      "cpu:abc",
                                      "abc:",
                                      "abc",
                                      "cpu:0/task:0",
                                      " cpu:0"};
  for (int i = 0; i < COUNT_OF(texts); i++) expect_refused(texts[i]);
}

TEST(repeated_segments_and_oversized_fields_are_refused) {
  expect_refused("/task:1/task:1");
  expect_refused("/cpu:0/device:GPU:1");
  expect_refused("/job:*/job:a");
  expect_refused("/task:2147483648");
  expect_refused("cpu:18446744073709551616");
  expect_name(parsed("/task:2147483647"), "/task:2147483647");
  char text[128];
  snprintf(text, sizeof text, "/job:j%062d", 0);
  expect_name(parsed(text), text);
  snprintf(text, sizeof text, "/job:j%063d", 0);
  expect_refused(text);
}

TEST(a_name_has_five_optional_fields_in_any_order) {
  pdvi_name name = parsed("/job:foo_bar/replica:1/task:2/gpu:3");
  pdvi_name wanted = {.job = "foo_bar", .type = "GPU", .replica = 1, .task = 2, .id = 3};
  assert_memory_equal(&name, &wanted, sizeof name);
  assert_true(pdvi_name_is_complete(&name));
  expect_name(parsed("/job:foo/cpu:1/task:2/replica:1"), "/job:foo/replica:1/task:2/device:CPU:1");
  expect_name(parsed("/gpu:*/job:*/replica:4"), "/replica:4/device:GPU:*");
  expect_name(parsed("/device:GPU"), "/device:GPU:*");
  expect_name(parsed(""), "");
  expect_name(parsed("/"), "");
}

TEST(only_the_short_forms_change_a_types_case) {
  expect_name(parsed("/job:*/replica:4/device:myspecialdevice:13"),
              "/replica:4/device:myspecialdevice:13");
  expect_name(parsed("/device:gpu:1"), "/device:gpu:1");
  expect_name(parsed("/GPU:1"), "/device:GPU:1");
  expect_name(parsed("gpu:3"), "/device:GPU:3");
  expect_name(parsed("CPU:10"), "/device:CPU:10");
  expect_name(parsed("npu:2"), "/device:npu:2");
}

TEST(every_subset_of_the_segments_round_trips) {
  for (int subset = 0; subset < 16; subset++) {
    char text[64];
    snprintf(text, sizeof text, "%s%s%s%s", subset & 1 ? "/job:w" : "",
             subset & 2 ? "/replica:0" : "", subset & 4 ? "/task:7" : "",
             subset & 8 ? "/device:npu:3" : "");
    pdvi_name name = parsed(text);
    expect_name(name, text);
    assert_int_equal(pdvi_name_is_complete(&name), subset == 15);
  }
}

TEST(the_short_form_drops_only_this_tasks_prefix) {
  pdvi_name names[] = {parsed(LOCAL "CPU:1"), parsed("/job:foo/cpu:1/task:2/replica:1"),
                       parsed("/gpu:3")};
  assert_string_equal(pdvi_name_format_short(&names[0]).text, "CPU:1");
  assert_string_equal(pdvi_name_format_short(&names[1]).text,
                      "/job:foo/replica:1/task:2/device:CPU:1");
  assert_string_equal(pdvi_name_format_short(&names[2]).text, "/device:GPU:3");
}

TEST(a_pattern_matches_names_that_have_each_of_its_fields) {
  const char *full = "/job:worker/replica:1/task:2/gpu:3";
  assert_true(matches("/gpu:*", full));
  assert_true(matches("", full));
  assert_true(matches(full, full));
  assert_false(matches(full, "/gpu:*"));
  static const char *const others[] = {"/gpu:2", "/cpu:3", "/job:w", "/replica:2", "/task:1"};
  for (int i = 0; i < COUNT_OF(others); i++) assert_false(matches(others[i], full));
}

TEST(names_share_a_task_only_if_both_give_all_of_it) {
  assert_true(same_task(LOCAL "CPU:0", LOCAL "GPU:1"));
  assert_false(same_task(LOCAL "CPU:0", "/job:localhost/replica:0/task:1"));
  assert_false(same_task("/job:a/task:0", "/job:a/task:0"));
}
