/* Adding and removing devices. */
#include "support/box_device.h"
#include "support/harness.h"

static latch destroyed;

static pdv_error *forward(void *state UNUSED, pdv_call *call) { return pdv_call_forward(call); }

static const pdv_device_table forwarding = {
    .size = sizeof forwarding, .destroy = signal_release, .execute = forward};

static pdv_error *add(const char *name, const pdv_device_table *table, pdv_device *inner,
                      pdv_device **out_device) {
  pdv_device_def def = {.size = sizeof def,
                        .name = name,
                        .description = name,
                        .table = table,
                        .state = &destroyed,
                        .components = &inner,
                        .component_count = inner != NULL};
  destroyed = 0;
  return pdv_device_register(rig.context, &def, out_device);
}

static void expect_refused(const char *name, const pdv_device_table *table, pdv_device *inner,
                           pdv_code code, const char *text) {
  int count = pdv_context_device_count(rig.context);
  pdv_device *device = rig.parallel;
  EXPECT_ERROR(add(name, table, inner, &device), code, "pdv_device_register", text);
  assert_null(device);
  assert_int_equal(destroyed, 1);
  assert_int_equal(pdv_context_device_count(rig.context), count);
}

TEST(a_name_must_be_complete_and_free_and_a_refused_device_is_destroyed) {
  open_context(1);
  EXPECT_OK(add(LOCAL "CUSTOM:0", &forwarding, NULL, NULL));
  expect_refused("/device:CUSTOM:1", &forwarding, NULL, PDV_INVALID_ARGUMENT, "/device:CUSTOM:1");
  expect_refused("", &forwarding, NULL, PDV_INVALID_ARGUMENT, "name");
  expect_refused(NULL, &forwarding, NULL, PDV_INVALID_ARGUMENT, "name is NULL");
  expect_refused(LOCAL "CUSTOM:0", &forwarding, NULL, PDV_ALREADY_EXISTS, "CUSTOM:0");
  expect_refused(LOCAL "CPU:0", &forwarding, NULL, PDV_ALREADY_EXISTS, "CPU:0");
  expect_refused("/cpu:00/task:0/replica:0/job:localhost", &forwarding, NULL, PDV_ALREADY_EXISTS,
                 "CPU:0");
  EXPECT_OK(close_context());
  assert_int_equal(destroyed, 2);
  expect_refused("CUSTOM", &forwarding, NULL, PDV_INVALID_ARGUMENT, "context is NULL");
}

TEST(a_bare_type_takes_the_next_id_and_any_spelling_places_ops_on_it) {
  pdv_scope *s = open_cpus(1);
  pdv_device *device = NULL;
  EXPECT_OK(add(LOCAL "CUSTOM:4", &forwarding, NULL, NULL));
  EXPECT_OK(add("/job:far/replica:0/task:0/device:CUSTOM:9", &forwarding, NULL, NULL));
  EXPECT_OK(add("CUSTOM", &forwarding, cpu(0), &device));
  assert_string_equal(pdv_device_name(device), LOCAL "CUSTOM:5");
  assert_string_equal(pdv_device_description(device), "CUSTOM");
  static const char *const spellings[] = {"CUSTOM:5", "/device:CUSTOM:05/task:0"};
  for (int i = 0; i < COUNT_OF(spellings); i++) {
    pdv_scope_set_placement(s, spellings[i]);
    assert_ptr_equal(pdv_tensor_device(pdv_neg(s, floats(s, "1"))), device);
  }
}

static pdv_error *no_memory(void *state UNUSED, void *queue UNUSED, size_t bytes UNUSED,
                            void **out_data UNUSED) {
  return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "none");
}

static void no_free(void *state UNUSED, void *data UNUSED, size_t bytes UNUSED) {}

static void no_fence(void *state UNUSED, void *fence UNUSED) {}

TEST(a_table_must_make_either_a_back_end_or_a_custom_device) {
  open_context(1);
  static const struct {
    pdv_device_table table;
    const char *problem;
  } cases[] = {
      {{.allocate = no_memory}, "needs `execute`, or"},
      {{.execute = forward, .allocate = no_memory}, "has both"},
      {{.allocate = no_memory, .free = no_free}, "needs `copy`"},
      {{.allocate = no_memory, .free = no_free, .free_fence = no_fence}, "all four"},
      {{.flags = PDV_DEVICE_SIBLINGS, .allocate = no_memory, .free = no_free}, "need fences"},
      {{.flags = PDV_DEVICE_FANS_OUT, .allocate = no_memory, .free = no_free}, "fans out"},
      {{.flags = PDV_DEVICE_HOST_MEMORY, .allocate = no_memory, .free = no_free},
       "components need"}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    pdv_device_table table = cases[i].table;
    table.size = sizeof table;
    table.destroy = signal_release;
    expect_refused("OWN", &table, cpu(0), PDV_INVALID_ARGUMENT, cases[i].problem);
  }
}

TEST(a_component_must_be_in_the_same_context) {
  open_context(2);
  pdv_context *other = NULL;
  EXPECT_OK(pdv_context_create(NULL, &other));
  expect_refused("OWN", &forwarding, pdv_context_device(other, 0), PDV_INVALID_ARGUMENT, "context");
  EXPECT_OK(pdv_context_close(other));
  pdv_device *removed = pdv_device_retain(cpu(1));
  EXPECT_OK(pdv_device_remove(removed));
  expect_refused("OWN", &forwarding, removed, PDV_FAILED_PRECONDITION, "CPU:1, has been removed");
  pdv_device_release(removed);
}

TEST_IN_BOTH_MODES(devices_nest_sixteen_deep_and_no_deeper) {
  open_context(1);
  pdv_device *device = cpu(0);
  for (int depth = 0; depth < PDV_MAX_NESTING; depth++)
    device = depth % 2 ? parallel_over(pdv_device_name(device)) : logger_over(device);
  expect_refused("OWN", &forwarding, device, PDV_INVALID_ARGUMENT, "at most 16 deep");
  EXPECT_ERROR(pdv_parallel_create(rig.context, pdv_device_name(device), NULL, &rig.parallel),
               PDV_INVALID_ARGUMENT, "at most 16 deep");
  pdv_scope *s = scope_on(device);
  pdv_tensor *y = pdv_allreduce(s, pdv_neg(s, floats(s, "1")), PDV_SUM);
  assert_true(value_of(y) == -1);
  EXPECT_TENSOR(pdv_copy(s, y, cpu(0)), "-1");
}

TEST(a_context_holds_a_bounded_number_of_device_types) {
  open_context(1);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < 1000; i++) {
    char type[16];
    snprintf(type, sizeof type, "T%d", i);
    error = add(type, &forwarding, NULL, NULL);
  }
  EXPECT_ERROR(error, PDV_RESOURCE_EXHAUSTED, "at most 128 device types");
  EXPECT_OK(add("T0", &forwarding, NULL, NULL));
}

TEST(a_device_has_up_to_1024_components) {
  open_context(1);
  static latch released;
  static pdv_device *components[PDV_MAX_REPLICAS + 1];
  for (int i = 0; i < COUNT_OF(components); i++) components[i] = cpu(0);
  pdv_device_def def = {.size = sizeof def,
                        .name = "OWN",
                        .table = &forwarding,
                        .state = &released,
                        .components = components,
                        .component_count = COUNT_OF(components)};
  EXPECT_ERROR(pdv_device_register(rig.context, &def, NULL), PDV_INVALID_ARGUMENT, "0 to 1024");
}

TEST(a_device_type_has_up_to_63_bytes) {
  open_context(1);
  char type[65] = "";
  memset(type, 'T', 64);
  EXPECT_ERROR(add(type, &forwarding, NULL, NULL), PDV_INVALID_ARGUMENT, "TTT");
  pdv_device *device = NULL;
  EXPECT_OK(add(type + 1, &forwarding, NULL, &device));
  assert_string_equal(pdv_device_type(device), type + 1);
}

TEST(the_host_and_a_wrapped_device_cannot_be_removed) {
  open_parallel(2);
  EXPECT_ERROR(pdv_device_remove(cpu(0)), PDV_FAILED_PRECONDITION, "host");
  EXPECT_ERROR(pdv_device_remove(cpu(1)), PDV_FAILED_PRECONDITION, "PARALLEL:0 wraps it");
  EXPECT_OK(pdv_device_remove(rig.parallel));
  EXPECT_ERROR(pdv_device_remove(rig.parallel), PDV_NOT_FOUND);
  EXPECT_OK(pdv_device_remove(cpu(1)));
  assert_int_equal(pdv_context_device_count(rig.context), 1);
}

TEST(removal_lets_queued_ops_finish_refuses_new_ones_and_destroys_after_the_last_use) {
  open_context(1);
  box *own = add_box();
  pdv_scope *s = pdv_scope_nest(async_scope_on(cpu(0)));
  pdv_tensor *x = block_on(s, floats(s, "1"), EVERY_REPLICA);
  pdv_scope_set_device(s, own->device);
  pdv_tensor *y = pdv_tensor_retain(pdv_neg(s, x));
  EXPECT_OK(pdv_device_remove(own->device));
  EXPECT_ERROR(pdv_context_find_device(rig.context, "BOX:0", &rig.parallel), PDV_NOT_FOUND);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_FAILED_PRECONDITION, "neg on BOX:0", "removed");
  latch_signal(&probes.gate);
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  EXPECT_FAILS(s, pdv_copy(s, x, own->device), PDV_FAILED_PRECONDITION, "removed");
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_TENSOR(y, "-1");
  assert_int_equal(own->destroyed, 0);
  pdv_tensor_release(y);
  assert_int_equal(own->destroyed, 1);
  assert_string_equal(pdv_device_name(add_box()->device), LOCAL "BOX:0");
}

TEST(removing_a_parallel_device_ends_its_threads_nested_ones_too) {
  open_context(2);
  for (int round = 0; round < 3; round++) {
    pdv_device *inner = parallel_over("cpu:*");
    pdv_device *outer = parallel_over("PARALLEL:0,PARALLEL:0");
    pdv_scope *s = pdv_scope_open(outer);
    assert_true(value_of(pdv_allreduce(s, floats(s, "1"), PDV_SUM)) == 4);
    EXPECT_OK(pdv_scope_close(s));
    EXPECT_OK(pdv_device_remove(outer));
    EXPECT_OK(pdv_device_remove(inner));
    AWAIT(extra_threads() == 0);
  }
}

TEST(a_parallel_devices_last_reference_can_go_on_one_of_its_own_threads) {
  open_context(2);
  pdv_device *device = parallel_over("cpu:*");
  pdv_scope *s = pdv_scope_nest(async_scope_on(cpu(0)));
  pdv_scope_set_device(s, device);
  count_calls(s, block_on(s, long_vector(s, 1), EVERY_REPLICA));
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_OK(pdv_device_remove(device));
  latch_signal(&probes.gate);
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  assert_int_equal(probes.counted, 2);
  AWAIT(extra_threads() == 1);
}
