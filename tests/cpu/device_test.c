/* Layouts on imaginary machines, and binding and memory on this one. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/check.h"

/* Two nodes of two cores, whose second threads are numbered after all the first ones. */
#define TWO_SOCKETS "pack:2 numa:1 core:2 pu:2(indexes=0,4,1,5,2,6,3,7)"

static cpu_set_t original_mask;

static int restore_machine(void **state) {
  (void)state;
  pdv_error *error = context ? pdv_context_close(context) : NULL;
  context = NULL;
  return error || unsetenv("HWLOC_SYNTHETIC") ||
         sched_setaffinity(0, sizeof original_mask, &original_mask);
}

/* `machine` is an hwloc description; NULL for the real one. */
static void open_context(const char *machine, pdv_cpu_layout layout, int count) {
  if (context) assert_null(pdv_context_close(context));
  if (machine) assert_int_equal(setenv("HWLOC_SYNTHETIC", machine, 1), 0);
  pdv_context_options options = {
      .size = sizeof options, .cpu_count = count, .cpu_layout = layout, .gpu_count = PDV_NO_GPUS};
  assert_string_equal(pdv_error_message(pdv_context_create(&options, &context)), "");
}

static void expect_devices(const char *const *descriptions) {
  pdv_device *devices[8];
  int count;
  assert_null(pdv_context_select_devices(context, "cpu:*", devices, COUNT_OF(devices), &count));
  int wanted = 0;
  while (descriptions[wanted]) wanted++;
  assert_int_equal(count, wanted);
  for (int i = 0; i < wanted; i++)
    assert_string_equal(pdv_device_description(devices[i]), descriptions[i]);
}
#define EXPECT_DEVICES(...) expect_devices((const char *[]){__VA_ARGS__, NULL})

static void each_core_gets_a_device_and_neighbours_share_a_node(void **state) {
  (void)state;
  open_context(TWO_SOCKETS, PDV_CPU_PER_CORE, 0);
  EXPECT_DEVICES("pinned to CPUs 0,4, NUMA node 0", "pinned to CPUs 1,5, NUMA node 0",
                 "pinned to CPUs 2,6, NUMA node 1", "pinned to CPUs 3,7, NUMA node 1");
  open_context("pu:2", PDV_CPU_PER_CORE, 0);
  EXPECT_DEVICES("pinned to CPU 0, NUMA node 0", "pinned to CPU 1, NUMA node 0");
}

static void further_devices_share_nodes_in_turn(void **state) {
  (void)state;
  open_context(TWO_SOCKETS, PDV_CPU_PER_NUMA_NODE, 3);
  EXPECT_DEVICES("pinned to CPUs 0-1,4-5, NUMA node 0", "pinned to CPUs 2-3,6-7, NUMA node 1",
                 "pinned to CPUs 0-1,4-5, NUMA node 0");
}

static void a_second_memory_is_no_second_device(void **state) {
  (void)state;
  open_context("pack:2 [numa] [numa] core:2 pu:1", PDV_CPU_PER_NUMA_NODE, 0);
  EXPECT_DEVICES("pinned to CPUs 0-1, NUMA nodes 0-1", "pinned to CPUs 2-3, NUMA nodes 2-3");
}

static void unpinned_devices_span_the_machine(void **state) {
  (void)state;
  open_context("pack:2 numa:1 core:1 pu:2", PDV_CPU_UNPINNED, 0);
  EXPECT_DEVICES("unpinned on CPUs 0-3, NUMA nodes 0-1", "unpinned on CPUs 0-3, NUMA nodes 0-1");
}

static void devices_can_be_added_on_given_cpus(void **state) {
  (void)state;
  open_context(TWO_SOCKETS, PDV_CPU_PER_CORE, 1);
  pdv_device *device;
  const char *name = "/job:localhost/replica:0/task:0/device:CPU:7";
  assert_null(pdv_cpu_device_add(context, NULL, "1-2,7", NULL));
  assert_null(pdv_cpu_device_add(context, name, NULL, &device));
  assert_string_equal(pdv_device_name(device), name);

  static const char *const bad_lists[] = {"",   "8",  "0-8", "3-1", "1-",
                                          "-1", "1,", "1 2", "one", "99999999999999999999"};
  for (int i = 0; i < COUNT_OF(bad_lists); i++) {
    pdv_error *error = pdv_cpu_device_add(context, NULL, bad_lists[i], &device);
    assert_int_equal(pdv_error_code(error), PDV_INVALID_ARGUMENT);
    assert_non_null(strstr(pdv_error_message(error), bad_lists[i]));
    assert_null(device);
    pdv_error_release(error);
  }
  pdv_error *errors[] = {pdv_cpu_device_add(context, name, "0", NULL),
                         pdv_cpu_device_add(NULL, NULL, NULL, NULL)};
  assert_int_equal(pdv_error_code(errors[0]), PDV_ALREADY_EXISTS);
  assert_int_equal(pdv_error_code(errors[1]), PDV_INVALID_ARGUMENT);
  for (int i = 0; i < 2; i++) pdv_error_release(errors[i]);
  EXPECT_DEVICES("pinned to CPUs 0,4, NUMA node 0", "pinned to CPUs 1-2,7, NUMA nodes 0-1",
                 "unpinned on CPUs 0-7, NUMA nodes 0-1");
}

static void report_mask(pdv_scope *replica, void *masks) {
  sched_getaffinity(0, sizeof(cpu_set_t), (cpu_set_t *)masks + pdv_scope_replica(replica));
}

static void read_masks(const char *spec, cpu_set_t *out_masks) {
  pdv_device *device;
  assert_null(pdv_parallel_create(context, spec, NULL, &device));
  assert_null(pdv_parallel_run(device, report_mask, out_masks, NULL));
}

/* Narrows this thread to the last CPU that it may use, and returns that mask. */
static cpu_set_t pin_caller(void) {
  int cpu = CPU_SETSIZE - 1;
  while (!CPU_ISSET(cpu, &original_mask)) cpu--;
  cpu_set_t mask;
  CPU_ZERO(&mask);
  CPU_SET(cpu, &mask);
  assert_int_equal(sched_setaffinity(0, sizeof mask, &mask), 0);
  return mask;
}

static void threads_are_bound_and_the_caller_is_not(void **state) {
  (void)state;
  open_context(NULL, PDV_CPU_PER_CORE, 0);
  int cores = pdv_context_device_count(context);
  open_context(NULL, PDV_CPU_PER_CORE, 2);
  cpu_set_t masks[3];
  read_masks("cpu:0-1", masks);
  CPU_AND(&masks[2], &masks[0], &masks[1]);
  assert_int_equal(CPU_COUNT(&masks[2]) == 0, cores > 1);
  assert_int_equal(sched_getaffinity(0, sizeof masks[2], &masks[2]), 0);
  assert_true(CPU_EQUAL(&masks[2], &original_mask));
}

static void an_unpinned_thread_does_not_inherit_a_pin(void **state) {
  (void)state;
  open_context(NULL, PDV_CPU_UNPINNED, 1);
  pin_caller();
  cpu_set_t mask;
  read_masks("cpu:0", &mask);
  assert_true(CPU_EQUAL(&mask, &original_mask));
}

static void devices_keep_within_the_process_mask(void **state) {
  (void)state;
  cpu_set_t allowed = pin_caller();
  for (pdv_cpu_layout layout = PDV_CPU_PER_CORE; layout <= PDV_CPU_UNPINNED; layout++) {
    open_context(NULL, layout, 0);
    assert_int_equal(pdv_context_device_count(context), 1);
    cpu_set_t mask;
    read_masks("cpu:0", &mask);
    assert_true(CPU_EQUAL(&mask, &allowed));
  }
}

static void a_context_sees_the_machine_as_it_is_now(void **state) {
  (void)state;
  open_context(NULL, PDV_CPU_UNPINNED, 1);
  char whole[256];
  snprintf(whole, sizeof whole, "%s", pdv_device_description(pdv_context_device(context, 0)));

  open_context("pu:1", PDV_CPU_UNPINNED, 1);
  EXPECT_DEVICES("unpinned on CPU 0, NUMA node 0");
  assert_int_equal(unsetenv("HWLOC_SYNTHETIC"), 0);
  open_context(NULL, PDV_CPU_UNPINNED, 1);
  EXPECT_DEVICES(whole);

  pin_caller();
  open_context(NULL, PDV_CPU_UNPINNED, 1);
  assert_non_null(strstr(pdv_device_description(pdv_context_device(context, 0)), "on CPU "));
  assert_int_equal(sched_setaffinity(0, sizeof original_mask, &original_mask), 0);
  open_context(NULL, PDV_CPU_UNPINNED, 1);
  EXPECT_DEVICES(whole);
}

static pdv_error *scalar_shape(pdv_call *call) { return pdv_call_set_shape(call, 0, 0, NULL); }

static pdv_error *write_misalignment(pdv_call *call) {
  *(uint8_t *)pdv_call_output(call, 0)->data = (uintptr_t)pdv_call_input(call, 0)->data % 64;
  return NULL;
}

static void memory_is_aligned_and_its_lack_is_an_error(void **state) {
  (void)state;
  open_context(NULL, PDV_CPU_PER_CORE, 1);
  pdv_op_def op = {.size = sizeof op,
                   .name = "misalignment",
                   .min_inputs = 1,
                   .output_count = 1,
                   .shape_rule = scalar_shape};
  pdv_kernel_def kernel = {.size = sizeof kernel, .op = op.name, .run = write_misalignment};
  assert_null(pdv_op_register(context, &op));
  assert_null(pdv_kernel_register(context, &kernel));
  scope = pdv_scope_open(pdv_context_device(context, 0));
  for (int64_t bytes = 100; bytes <= 10000000; bytes *= 10) {
    pdv_tensor *block = pdv_full(scope, PDV_UINT8, 1, &bytes, 1);
    EXPECT_SAME(pdv_apply(scope, op.name, &block, 1, NULL, 0), zeros(PDV_UINT8, SCALAR));
  }
  forget_samples();
  pdv_full(scope, PDV_UINT8, 1, LIST(1LL << 58), 1);
  pdv_error *error = pdv_scope_close(scope);
  assert_int_equal(pdv_error_code(error), PDV_RESOURCE_EXHAUSTED);
  pdv_error_release(error);
}

#define MACHINE_TEST(test) cmocka_unit_test_teardown(test, restore_machine)

int main(void) {
  if (sched_getaffinity(0, sizeof original_mask, &original_mask) != 0) return 1;
  const struct CMUnitTest tests[] = {
      MACHINE_TEST(each_core_gets_a_device_and_neighbours_share_a_node),
      MACHINE_TEST(further_devices_share_nodes_in_turn),
      MACHINE_TEST(a_second_memory_is_no_second_device),
      MACHINE_TEST(unpinned_devices_span_the_machine),
      MACHINE_TEST(devices_can_be_added_on_given_cpus),
      MACHINE_TEST(threads_are_bound_and_the_caller_is_not),
      MACHINE_TEST(an_unpinned_thread_does_not_inherit_a_pin),
      MACHINE_TEST(devices_keep_within_the_process_mask),
      MACHINE_TEST(a_context_sees_the_machine_as_it_is_now),
      MACHINE_TEST(memory_is_aligned_and_its_lack_is_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
