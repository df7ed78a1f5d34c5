/* Programs built against an older or a newer header pass shorter or longer structs. */
#include "support/harness.h"

static struct {
  void *blocks[8];
  int count;
} copies;

static void free_copies(void *arg UNUSED) {
  while (copies.count) free(copies.blocks[--copies.count]);
}

/* On the heap at exactly that size, so that a sanitizer sees a read beyond it. */
static void *resized(const void *given, size_t given_size, size_t size) {
  if (!copies.count) after_teardown(free_copies, NULL);
  char *copy = copies.blocks[copies.count++] = calloc(1, size);
  if (!copy) abort();
  memcpy(copy, given, size < given_size ? size : given_size);
  return memcpy(copy, &size, sizeof size);
}

#define CUT_BEFORE(field, type, ...) \
  (type *)resized(&(type){__VA_ARGS__}, sizeof(type), offsetof(type, field))
#define LONGER(type, ...) (type *)resized(&(type){__VA_ARGS__}, sizeof(type), sizeof(type) + 40)

static void count_replica(pdv_scope *scope UNUSED, void *arg UNUSED) { probes.counted++; }

static pdv_error *forward(void *state UNUSED, pdv_call *call) { return pdv_call_forward(call); }

static pdv_error *count_kernel(pdv_call *call UNUSED) {
  probes.counted++;
  return NULL;
}

/* What each caller has set up: an op "mine" that counts, and a device OWN:0 over two replicas. */
static void expect_all_of_it_works(pdv_executor *executor, const pdv_run_options *options) {
  pdv_scope *s = scope_on(device_named("OWN:0"));
  pdv_scope_set_executor(s, executor);
  pdv_apply(s, "mine", NULL, 0, NULL, 0);
  EXPECT_OK(pdv_executor_close(executor));
  EXPECT_OK(pdv_parallel_run(device_named("OWN:0"), count_replica, NULL, options));
  assert_int_equal(probes.counted, 4);
  assert_int_equal(pdv_op_find(rig.context, "mine")->size, sizeof(pdv_op_def));
}

TEST(fields_beyond_a_shorter_struct_take_their_defaults) {
  pdv_executor *executor = NULL;
  pdv_device *inner = NULL;
  EXPECT_OK(pdv_context_create(
      CUT_BEFORE(copy_policy, pdv_context_options, .cpu_count = 2, .copy_policy = 9),
      &rig.context));
  EXPECT_OK(pdv_executor_create(
      rig.context, CUT_BEFORE(stack_bytes, pdv_executor_options, .stack_bytes = 1), &executor));
  EXPECT_OK(pdv_parallel_create(rig.context, "cpu:*",
                                CUT_BEFORE(name, pdv_parallel_options, .name = "?"), &inner));
  EXPECT_OK(pdv_op_register(rig.context,
                            CUT_BEFORE(summary, pdv_op_def, .name = "mine", .min_inputs = -1)));
  EXPECT_OK(pdv_kernel_register(
      rig.context, CUT_BEFORE(data, pdv_kernel_def, .op = "mine", .run = count_kernel)));
  pdv_device_def def = {.size = sizeof def,
                        .name = "OWN",
                        .table = CUT_BEFORE(copy_on, pdv_device_table, .execute = forward),
                        .components = &inner,
                        .component_count = 1};
  EXPECT_OK(pdv_device_register(rig.context, &def, NULL));
  EXPECT_OK(pdv_device_register(
      rig.context, CUT_BEFORE(state, pdv_device_def, .name = "BARE", .table = def.table), NULL));
  expect_all_of_it_works(executor, CUT_BEFORE(release, pdv_run_options, .release = free_copies));
}

TEST(the_tail_of_a_longer_struct_is_ignored) {
  pdv_executor *executor = NULL;
  pdv_device *inner = NULL;
  EXPECT_OK(pdv_context_create(LONGER(pdv_context_options, .cpu_count = 2), &rig.context));
  EXPECT_OK(pdv_executor_create(rig.context, LONGER(pdv_executor_options, 0), &executor));
  EXPECT_OK(pdv_parallel_create(rig.context, "cpu:*", LONGER(pdv_parallel_options, 0), &inner));
  EXPECT_OK(pdv_op_register(rig.context, LONGER(pdv_op_def, .name = "mine")));
  EXPECT_OK(
      pdv_kernel_register(rig.context, LONGER(pdv_kernel_def, .op = "mine", .run = count_kernel)));
  const pdv_device_table *table = LONGER(pdv_device_table, .execute = forward);
  EXPECT_OK(pdv_device_register(rig.context,
                                LONGER(pdv_device_def, .name = "OWN", .table = table,
                                       .components = &inner, .component_count = 1),
                                NULL));
  expect_all_of_it_works(executor, LONGER(pdv_run_options, 0));
}

TEST(a_struct_whose_size_was_left_at_zero_is_refused) {
  open_context(1);
  pdv_context *context = rig.context;
  pdv_device_def def = {.size = sizeof def, .name = "OWN", .table = &(pdv_device_table){0}};
  pdv_error *errors[] = {
      pdv_context_create(&(pdv_context_options){0}, &(pdv_context *){0}),
      pdv_executor_create(context, &(pdv_executor_options){0}, &(pdv_executor *){0}),
      pdv_parallel_create(context, "cpu:0", &(pdv_parallel_options){0}, &(pdv_device *){0}),
      pdv_parallel_run(cpu(0), count_replica, NULL, &(pdv_run_options){0}),
      pdv_op_register(context, &(pdv_op_def){0}),
      pdv_kernel_register(context, &(pdv_kernel_def){0}),
      pdv_device_register(context, &(pdv_device_def){0}, NULL),
      pdv_device_register(context, &def, NULL)};
  for (int i = 0; i < COUNT_OF(errors); i++)
    EXPECT_ERROR(errors[i], PDV_INVALID_ARGUMENT, "pdv_", "`size` is 0");
}
