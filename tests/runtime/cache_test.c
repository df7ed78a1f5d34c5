/* Kernel states and spare memory: what is kept, its bounds, and clearing it. */
#include "runtime/scope.h"
#include "support/harness.h"

static atomic_int states;

static pdv_error *create_counter(pdv_call *call, void **out_state) {
  if (pdv_call_int(call, "key", 0) < 0) return pdv_error_new(PDV_ABORTED, "no state");
  *out_state = calloc(1, sizeof(float));
  states++;
  return NULL;
}

static void destroy_counter(void *state) {
  states--;
  free(state);
}

static pdv_error *count_uses(pdv_call *call) {
  *(float *)pdv_call_output(call, 0)->data = ++*(float *)pdv_call_state(call);
  if (!pdv_call_int(call, "defers", 0)) return NULL;
  pdv_call_defer(call);
  probes.deferred[0] = call;
  return NULL;
}

static pdv_error *gives_float(pdv_call *call) {
  pdv_call_set_dtype(call, 0, PDV_FLOAT32);
  return NULL;
}

static void expect_no_states(void *arg UNUSED) { assert_int_equal(states, 0); }

static void open_with_counter(int entries) {
  static const pdv_attr_def attrs[] = {{"key", PDV_ATTR_INT, false},
                                       {"defers", PDV_ATTR_BOOL, false},
                                       {"list", PDV_ATTR_INTS, false},
                                       {"text", PDV_ATTR_TEXT, false}};
  open_context_with((pdv_context_options){.cpu_count = 2, .kernel_cache_entries = entries});
  after_teardown(expect_no_states, NULL);
  define_op((pdv_op_def){.name = "uses",
                         .min_inputs = 1,
                         .output_count = 1,
                         .attrs = attrs,
                         .attr_count = COUNT_OF(attrs),
                         .dtype_rule = gives_float,
                         .shape_rule = same_shape},
            (pdv_kernel_def){.run = count_uses,
                             .create_state = create_counter,
                             .destroy_state = destroy_counter});
}

static pdv_tensor *uses_with(pdv_scope *s, pdv_dtype dtype, const pdv_attr *attrs, int count) {
  pdv_tensor *x = pdv_scalar(s, dtype, 0);
  return pdv_apply(s, "uses", &x, 1, attrs, count);
}

static pdv_tensor *uses(pdv_scope *s, int key) {
  return uses_with(s, PDV_FLOAT32, &(pdv_attr){.name = "key", .type = PDV_ATTR_INT, .i = key}, 1);
}

TEST_IN_BOTH_MODES(each_replica_keeps_a_state_of_its_own_even_on_one_device) {
  open_with_counter(0);
  pdv_scope *s = scope_on(parallel_over("cpu:0,cpu:0,cpu:1"));
  EXPECT_TENSOR(uses(s, 0), "{1|1|1}");
  EXPECT_TENSOR(uses(s, 0), "{2|2|2}");
  assert_int_equal(pdv_device_counter(cpu(0), PDV_COUNT_KERNEL_STATES), 2);
}

TEST(a_state_belongs_to_a_dtype_and_to_attribute_values_in_any_order) {
  open_with_counter(0);
  pdv_scope *s = scope_on(cpu(0));
  pdv_attr list = {.name = "list", .type = PDV_ATTR_INTS, .count = 1, .ints = {1, 2}};
  pdv_attr text = {.name = "text", .type = PDV_ATTR_TEXT, .text = "a"};
  EXPECT_TENSOR(uses_with(s, PDV_INT8, (pdv_attr[]){list, text}, 2), "1");
  /* Beyond their ends, where nothing counts. */
  list.ints[1] = 9;
  text.text[2] = 'x';
  EXPECT_TENSOR(uses_with(s, PDV_INT8, (pdv_attr[]){text, list}, 2), "2");
  EXPECT_TENSOR(uses_with(s, PDV_BOOL, (pdv_attr[]){text, list}, 2), "1");
  EXPECT_TENSOR(uses_with(s, PDV_INT8, &text, 1), "1");
  list.count = 2;
  EXPECT_TENSOR(uses_with(s, PDV_INT8, (pdv_attr[]){text, list}, 2), "1");
  text.text[0] = 'b';
  EXPECT_TENSOR(uses_with(s, PDV_INT8, &text, 1), "1");
}

TEST_IN_BOTH_MODES(the_least_recently_used_state_makes_way) {
  open_with_counter(2);
  pdv_scope *s = scope_on(cpu(0));
  static const int keys[] = {1, 2, 1, 3, 1, 2};
  static const int wanted[] = {1, 1, 2, 1, 3, 1};
  for (int i = 0; i < COUNT_OF(keys); i++) assert_int_equal(value_of(uses(s, keys[i])), wanted[i]);
  assert_int_equal(states, 2);
  EXPECT_FAILS(s, uses(s, -1), PDV_ABORTED, "uses on CPU:0: no state");
  EXPECT_TENSOR(uses(s, 1), "4");
}

TEST(a_state_in_use_by_a_deferred_kernel_outlasts_its_eviction) {
  open_with_counter(1);
  pdv_scope *s = async_scope_on(cpu(0));
  uses_with(s, PDV_FLOAT32, &(pdv_attr){.name = "defers", .type = PDV_ATTR_BOOL, .i = 1}, 1);
  EXPECT_TENSOR(uses(s, 1), "1");
  assert_int_equal(states, 2);
  assert_true(*(float *)pdv_call_state(probes.deferred[0]) == 1);
  finish_deferred(0, NULL);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_int_equal(states, 1);
}

static int64_t bytes_held(void) {
  return pdv_device_counter(cpu(0), PDV_COUNT_BYTES_HELD) +
         pdv_device_counter(cpu(1), PDV_COUNT_BYTES_HELD);
}

TEST(clearing_empties_idle_queues_now) {
  open_with_counter(0);
  pdv_device *devices[] = {cpu(0), cpu(1), parallel_over("cpu:*")};
  for (int i = 0; i < COUNT_OF(devices); i++) {
    pdv_scope *s = pdv_scope_open(devices[i]);
    pdv_scope_set_executor(s, i == 1 ? rig_executor() : NULL);
    uses(s, 0);
    pdv_neg(s, long_vector(s, 1));
    EXPECT_OK(pdv_scope_close(s));
  }
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_true(states == 4 && bytes_held() > 0);
  AWAIT(others_are_asleep());
  pdv_context_clear_caches(rig.context);
  assert_true(states == 0 && bytes_held() == 0);
}

TEST_IN_BOTH_MODES(a_queue_that_is_in_use_is_cleared_before_its_next_op) {
  open_with_counter(0);
  pdv_scope *s = scope_on(cpu(0));
  EXPECT_TENSOR(uses(s, 0), "1");
  block_on(s, floats(s, "1"), EVERY_REPLICA * rig.is_async);
  latch_wait(&probes.arrived, rig.is_async);
  pdv_context_clear_caches(rig.context);
  assert_int_equal(states, 1);
  latch_signal(&probes.gate);
  EXPECT_TENSOR(uses(s, 0), "1");
}

TEST(freed_memory_is_reused_and_no_more_than_the_limit_is_kept) {
  enum { MIB = 1 << 20 };
  open_context_with((pdv_context_options){.cpu_count = 2, .memory_cache_bytes = 2 * MIB});
  pdv_scope *outer = scope_on(cpu(0));
  for (int round = 0; round < 2; round++) {
    pdv_scope *s = pdv_scope_nest(outer);
    for (int i = 0; i < 5; i++) pdv_full(s, PDV_UINT8, 1, (int64_t[]){MIB}, 0);
    assert_int_equal(bytes_held(), 5 * MIB);
    EXPECT_OK(pdv_scope_close(s));
    assert_int_equal(bytes_held(), 2 * MIB);
  }
  assert_int_equal(pdv_device_counter(cpu(0), PDV_COUNT_ALLOCATIONS), 5 + 3);
}

static const pdv_executor *borrowed_meanwhile;

static pdv_error *make_any_state(pdv_call *call UNUSED, void **out_state) {
  *out_state = &borrowed_meanwhile;
  return NULL;
}

static void open_a_scope_meanwhile(void *state UNUSED) {
  pdv_scope *s = pdv_scope_open(pdv_context_device(rig.context, 0));
  borrowed_meanwhile = s->runner;
  pdv_error_release(pdv_scope_close(s));
}

TEST(a_scope_that_opens_while_caches_are_cleared_adds_no_executor_to_the_pool) {
  open_context(1);
  define_probe("stateful", 0, NULL);
  define_kernel((pdv_kernel_def){.op = "stateful",
                                 .flags = PDV_KERNEL_OWN_OUTPUTS,
                                 .run = pass_through,
                                 .create_state = make_any_state,
                                 .destroy_state = open_a_scope_meanwhile});
  pdv_scope *other = pdv_scope_open(cpu(0));
  pdv_scope *s = pdv_scope_open(cpu(0));
  const pdv_executor *spare = other->runner;
  apply(s, "stateful", floats(s, "1"));
  EXPECT_OK(pdv_scope_close(other));
  EXPECT_OK(pdv_scope_close(s));
  pdv_context_clear_caches(rig.context);
  assert_ptr_equal(borrowed_meanwhile, spare);
}
