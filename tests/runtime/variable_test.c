#include "support/harness.h"

static int64_t allocations(void) {
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  return pdv_device_counter(cpu(0), PDV_COUNT_ALLOCATIONS);
}

TEST_IN_BOTH_MODES(an_op_reads_a_variable_as_of_its_turn) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *initial = block_on(s, floats(s, "[1, 2]"), EVERY_REPLICA * rig.is_async);
  pdv_tensor *v = pdv_variable(s, initial);
  pdv_tensor *first = pdv_read(s, v);
  pdv_assign_add(s, v, v);
  pdv_tensor *second = pdv_neg(s, v);
  pdv_tensor *other = pdv_variable(s, v);
  pdv_assign(s, v, floats(s, "[7, 8]"));
  pdv_assign(s, v, v);
  latch_signal(&probes.gate);
  EXPECT_TENSOR(pdv_read(s, v), "[7, 8]");
  EXPECT_TENSOR(v, "[7, 8]");
  EXPECT_TENSOR(other, "[2, 4]");
  EXPECT_TENSOR(second, "[-2, -4]");
  EXPECT_TENSOR(first, "[1, 2]");
  EXPECT_TENSOR(initial, "[1, 2]");
}

TEST_IN_BOTH_MODES(only_the_first_update_while_the_value_is_held_costs_a_copy) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *one = long_vector(s, 1);
  pdv_tensor *v = pdv_variable(s, one);
  int64_t before = allocations();
  for (int i = 0; i < 3; i++) pdv_assign_add(s, v, one);
  assert_int_equal(allocations(), before + 1);
  pdv_scope_drop(s, pdv_read(s, v));
  pdv_assign_add(s, v, one);
  assert_int_equal(allocations(), before + 1);
  pdv_tensor *held = pdv_read(s, v);
  for (int i = 0; i < 3; i++) pdv_assign_add(s, v, one);
  assert_int_equal(allocations(), before + 2);
  assert_true(value_of(one) == 1 && value_of(held) == 5 && value_of(v) == 8);
}

TEST_IN_BOTH_MODES(an_update_never_writes_to_borrowed_memory_or_to_an_assigned_value) {
  pdv_scope *s = open_cpus(1);
  static const float read_only[LONG_VECTOR] = {0};
  static latch released;
  released = 0;
  pdv_tensor *lent =
      pdv_borrow(s, PDV_FLOAT32, 1, (int64_t[]){LONG_VECTOR}, read_only, signal_release, &released);
  pdv_tensor *v = pdv_variable(s, lent);
  pdv_scope_drop(s, lent);
  pdv_tensor *one = long_vector(s, 1);
  pdv_assign_add(s, v, one);
  assert_true(value_of(pdv_read(s, v)) == 1 && released == 1);
  pdv_assign(s, v, one);
  pdv_assign_add(s, v, one);
  assert_true(value_of(pdv_read(s, v)) == 2 && value_of(one) == 1);
}

TEST_IN_BOTH_MODES(a_variable_keeps_its_dtype_and_shape_and_a_refused_update_changes_nothing) {
  pdv_scope *s = open_cpus(2);
  pdv_tensor *x = floats(s, "[1, 2]");
  pdv_tensor *v = pdv_variable(s, x);
  pdv_tensor *far = pdv_variable(scope_on(cpu(1)), x);
  pdv_tensor *one = floats(s, "1");
  EXPECT_FAILS(s, pdv_assign(s, v, floats(s, "[[1, 2]]")), PDV_INVALID_ARGUMENT, "assign",
               "[1, 2]");
  EXPECT_FAILS(s, pdv_assign(s, v, typed(s, PDV_INT32, "[1, 2]")), PDV_INVALID_ARGUMENT, "assign",
               "value is int32");
  EXPECT_FAILS(s, pdv_assign_add(s, v, floats(s, "[1]")), PDV_INVALID_ARGUMENT, "assign_add");
  EXPECT_FAILS(s, pdv_assign(s, x, x), PDV_INVALID_ARGUMENT, "assign", "must be a variable");
  EXPECT_FAILS(s, pdv_read(s, x), PDV_INVALID_ARGUMENT, "read", "must be a variable");
  pdv_tensor *step = pdv_scalar(s, PDV_INT64, 1);
  EXPECT_FAILS(s, pdv_apply_adam(s, v, v, v, x, one, step, 0.9, 0.999, 1e-8),
               PDV_FAILED_PRECONDITION, "given twice");
  EXPECT_FAILS(s, pdv_apply_adam(s, v, far, far, x, one, step, 0.9, 0.999, 1e-8),
               PDV_INVALID_ARGUMENT, "cannot move");
  EXPECT_TENSOR(pdv_read(s, v), "[1, 2]");
}

TEST(a_variable_whose_initial_value_failed_cannot_be_read_and_the_next_op_works) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  pdv_tensor *x = floats(s, "{1|2}");
  pdv_tensor *v = pdv_variable(s, fail_on(s, x, REPLICA(1)));
  EXPECT_ERROR(pdv_tensor_wait(pdv_read(s, v), NULL), PDV_DATA_LOSS, "replica 1");
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS);
  EXPECT_TENSOR(pdv_neg(s, x), "{-1|-2}");
}

enum { UPDATES = 500 };

static pdv_error *add_to_both(pdv_call *call) {
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < LONG_VECTOR; j++) ((float *)pdv_call_input(call, i)->data)[j]++;
  return NULL;
}

static pdv_error *update_and_read(void *arg) {
  pdv_tensor **pair = arg;
  pdv_scope *s = pdv_scope_open(pdv_tensor_device(pair[0]));
  for (int i = 0; i < UPDATES; i++) {
    pdv_apply(s, "add_to_both", pair, 2, NULL, 0);
    if (isnan(value_of(i % 2 ? pdv_read(s, pair[0]) : pair[0])))
      pdv_scope_fail(s, pdv_error_new(PDV_DATA_LOSS, "a read saw half of an update"));
  }
  return pdv_scope_close(s);
}

TEST(updates_from_several_threads_are_atomic_in_whatever_order_they_name_variables) {
  pdv_scope *s = open_cpus(1);
  define_op((pdv_op_def){.name = "add_to_both", .min_inputs = 2, .updated_inputs = 3},
            (pdv_kernel_def){.run = add_to_both});
  pdv_tensor *a = pdv_variable(s, long_vector(s, 0));
  pdv_tensor *b = pdv_variable(s, long_vector(s, 0));
  pdv_tensor *variables[] = {a, b, a};
  int threads[4];
  for (int i = 0; i < 4; i++) threads[i] = start_thread(update_and_read, &variables[i % 2]);
  for (int i = 0; i < 4; i++) EXPECT_OK(join_thread(threads[i]));
  assert_true(value_of(a) == 4 * UPDATES && value_of(b) == 4 * UPDATES);
}
