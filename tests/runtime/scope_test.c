/* Scopes and the tensors that they make. */
#include "support/harness.h"

static latch released;

static pdv_tensor *borrow_floats(pdv_scope *s, const void *data, int64_t count) {
  return pdv_borrow(s, PDV_FLOAT32, 1, &count, data, signal_release, &released);
}

static const float *lent(void) {
  static const float values[LONG_VECTOR] = {1, 2};
  released = 0;
  return values;
}

TEST(a_scope_keeps_its_first_error_and_skips_later_ops) {
  open_context(1);
  pdv_scope *s = pdv_scope_open(cpu(0));
  pdv_tensor *x = floats(s, "1");
  assert_null(pdv_scope_fail(s, NULL));
  pdv_tensor *bad = fail_on(s, x, EVERY_REPLICA);
  pdv_tensor *later[] = {bad, count_calls(s, x), floats(s, "2"), pdv_scope_fail(s, NULL),
                         pdv_scope_fail(s, pdv_error_new(PDV_ABORTED, "second"))};
  for (int i = 0; i < COUNT_OF(later); i++) {
    assert_true(pdv_tensor_is_done(later[i]));
    assert_null(pdv_tensor_device(later[i]));
    assert_int_equal(pdv_tensor_dtype(later[i]), PDV_NO_DTYPE);
    EXPECT_ERROR(pdv_tensor_wait(later[i], NULL), PDV_DATA_LOSS);
  }
  assert_int_equal(probes.counted, 0);
  EXPECT_TENSOR(x, "1");
  pdv_scope_drop(s, bad);
  pdv_tensor_retain(bad);
  assert_int_equal(pdv_error_code(pdv_scope_error(s)), PDV_DATA_LOSS);
  EXPECT_ERROR(pdv_scope_close(s), PDV_DATA_LOSS, "injected");

  s = scope_on(cpu(0));
  EXPECT_FAILS(s, pdv_neg(s, bad), PDV_DATA_LOSS, "injected");
  pdv_tensor_release(bad);
}

TEST(a_nested_scope_inherits_settings_and_errors_and_gives_neither_back) {
  pdv_tensor *elsewhere = floats(open_cpus(2), "1");
  pdv_scope *parent = pdv_scope_open(cpu(0));
  pdv_scope_set_placement(parent, "cpu:1");
  pdv_scope_set_copy_policy(parent, PDV_COPY_EXPLICIT);
  pdv_scope_set_executor(parent, rig_executor());
  pdv_scope *s = pdv_scope_nest(parent);
  pdv_tensor *y = block_on(s, pdv_identity(s, elsewhere), EVERY_REPLICA);
  assert_true(!pdv_tensor_is_done(y) && pdv_tensor_device(y) == cpu(1));
  pdv_neg(s, elsewhere);
  pdv_scope_set_device(s, cpu(0));
  EXPECT_ERROR(pdv_scope_close(s), PDV_INVALID_ARGUMENT, "policy");
  assert_true(!pdv_scope_error(parent) && !pdv_scope_device(parent));
  pdv_scope_fail(parent, pdv_error_new(PDV_ABORTED, "mine"));
  EXPECT_ERROR(pdv_scope_close(pdv_scope_nest(parent)), PDV_ABORTED, "mine");
  EXPECT_ERROR(pdv_scope_close(parent), PDV_ABORTED, "mine");
}

TEST(a_nested_scope_can_outlive_its_parent) {
  open_context(1);
  pdv_scope *parent = pdv_scope_open(cpu(0));
  pdv_scope *s = pdv_scope_nest(parent);
  EXPECT_OK(pdv_scope_close(parent));
  assert_true(value_of(pdv_neg(s, long_vector(s, 1))) == -1);
  assert_int_equal(pdv_scope_replica(s), 0);
  assert_int_equal(pdv_scope_replica_count(s), 1);
  EXPECT_OK(pdv_scope_close(s));
}

TEST(a_scope_owns_any_number_of_handles_until_they_are_dropped_or_it_closes) {
  open_context(1);
  pdv_scope *s = pdv_scope_open(cpu(0));
  const float *data = lent();
  pdv_tensor *handles[1000];
  for (int i = 0; i < COUNT_OF(handles); i++) handles[i] = borrow_floats(s, data, 2);
  pdv_scope_drop(s, handles[3]);
  pdv_scope_drop(s, NULL);
  assert_int_equal(released, 1);
  pdv_tensor_retain(handles[500]);
  EXPECT_OK(pdv_scope_close(s));
  assert_int_equal(released, 999);
  EXPECT_TENSOR(handles[500], "[1, 2]");
  pdv_tensor_release(handles[500]);
  assert_int_equal(released, 1000);
}

TEST(dropping_another_scopes_handle_is_refused) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, pdv_scope_drop(s, x), PDV_INVALID_ARGUMENT, "pdv_scope_drop");
  EXPECT_TENSOR(x, "1");
}

static pdv_error *negate_one(void *scope) {
  return pdv_tensor_wait(pdv_neg(scope, floats(scope, "1")), NULL);
}

static pdv_error *close_scope(void *scope) { return pdv_scope_close(scope); }

TEST_IN_BOTH_MODES(a_scope_can_pass_from_thread_to_thread) {
  pdv_scope *s = pdv_scope_nest(open_parallel(2));
  for (int i = 0; i < 3; i++) EXPECT_OK(join_thread(start_thread(negate_one, s)));
  EXPECT_OK(join_thread(start_thread(close_scope, s)));
}

TEST(a_scalar_of_each_dtype_reads_back) {
  pdv_scope *s = open_cpus(1);
  for (int dtype = PDV_BOOL; dtype <= PDV_FLOAT64; dtype++) {
    pdv_tensor *x = pdv_scalar(s, dtype, 1);
    assert_int_equal(pdv_tensor_dtype(x), dtype);
    EXPECT_TENSOR(x, "1");
  }
  EXPECT_FAILS(s, pdv_scalar(s, PDV_UINT8, 256), PDV_INVALID_ARGUMENT, "pdv_scalar", "256",
               "uint8");
}

TEST(a_constant_takes_rank_eight_and_an_empty_one_needs_no_data) {
  pdv_scope *s = open_cpus(1);
  int64_t dims[PDV_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 2};
  EXPECT_TENSOR(pdv_constant(s, PDV_INT8, PDV_MAX_RANK, dims, "\1\2"), "[[[[[[[[1, 2]]]]]]]]");
  pdv_tensor *empty = pdv_constant(s, PDV_INT8, 2, (int64_t[]){2, 0}, NULL);
  EXPECT_TENSOR(empty, "[[], []]");
  EXPECT_OK(pdv_tensor_read(empty, NULL, 0));
}

static const void *seen_data;

static pdv_error *note_data(pdv_call *call) {
  seen_data = pdv_call_input(call, 0)->data;
  return pass_through(call);
}

TEST_IN_BOTH_MODES(a_borrowed_buffer_is_used_in_place_until_its_last_view_goes) {
  pdv_scope *s = open_cpus(1);
  define_probe("note_data", 0, note_data);
  const float *data = lent();
  pdv_tensor *x = borrow_floats(s, data, 2);
  pdv_tensor *view = apply(s, "note_data", x);
  pdv_scope_drop(s, x);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_ptr_equal(seen_data, data);
  assert_int_equal(released, 0);
  pdv_scope_drop(s, view);
  assert_int_equal(released, 1);
}

TEST(a_borrowed_buffer_is_released_once_after_each_kind_of_failure) {
  pdv_scope *s = open_cpus(1);
  const float *data = lent();
  EXPECT_FAILS(s, borrow_floats(s, (const char *)data + 1, 2), PDV_INVALID_ARGUMENT, "aligned");
  EXPECT_FAILS(s, borrow_floats(s, NULL, 2), PDV_INVALID_ARGUMENT, "pdv_borrow", "data");
  EXPECT_FAILS(s, borrow_floats(s, data, -1), PDV_INVALID_ARGUMENT, "negative");
  EXPECT_FAILS(s, (pdv_neg(s, NULL), borrow_floats(s, data, 2)), PDV_INVALID_ARGUMENT, "neg");
  EXPECT_ERROR(pdv_tensor_wait(borrow_floats(NULL, data, 2), NULL), PDV_INVALID_ARGUMENT, "scope");
  assert_int_equal(released, 5);
}

TEST(a_scope_without_memory_of_its_own_borrows_on_the_host) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = borrow_floats(s, lent(), 2);
  assert_ptr_equal(pdv_tensor_device(x), cpu(0));
  EXPECT_TENSOR(pdv_shard(s, x), "{[1]|[2]}");
}

static void expect_summary(pdv_tensor *x, size_t capacity, const char *wanted) {
  char text[256];
  assert_string_equal(pdv_tensor_summary(x, text, capacity), wanted);
}

TEST(a_summary_shows_values_as_their_dtype_has_them) {
  pdv_scope *s = open_cpus(1);
  expect_summary(floats(s, "[[1.5, -2], [inf, 0]]"), 256, "[[1.5, -2], [inf, 0]]");
  expect_summary(typed(s, PDV_BOOL, "[1, 0]"), 256, "[true, false]");
  expect_summary(pdv_scalar(s, PDV_UINT32, UINT32_MAX), 256, "4294967295");
  expect_summary(pdv_constant(s, PDV_INT64, 0, NULL, &(int64_t){INT64_MAX}), 256,
                 "9223372036854775807");
  expect_summary(pdv_variable(s, typed(s, PDV_BFLOAT16, "[0.5]")), 256, "[0.5]");
  expect_summary(pdv_full(s, PDV_INT8, 2, (int64_t[]){0, 3}, 0), 256, "[] (shape [0, 3])");
}

TEST(a_summary_is_cut_at_a_dozen_elements_or_at_its_capacity_and_shows_a_poison) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = pdv_arange(s, PDV_INT32, 0, 99, 1);
  expect_summary(x, 256, "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ...] (shape [99])");
  expect_summary(x, 9, "[0, 1...");
  expect_summary(x, 1, "");
  expect_summary(x, 0, "");
  EXPECT_FAILS(
      s, expect_summary(fail_on(s, x, EVERY_REPLICA), 256, "<DATA_LOSS: fail on CPU:0: injected>"),
      PDV_DATA_LOSS);
}
