#include <pardev/testing.h>

#include "support/box_device.h"
#include "support/harness.h"
#include "support/mock_device.h"

static pdv_device *faulty;

/* A fault device over a parallel one. */
static pdv_scope *open_faulty(int replicas) {
  open_parallel(replicas);
  return scope_on(faulty = faults_over(rig.parallel));
}

static void settle(void) { EXPECT_OK(pdv_context_wait(rig.context, NULL)); }

static void double_in_place(pdv_scope *scope, void *variable) {
  pdv_assign_add(scope, variable, pdv_read(scope, variable));
}

static void define_square(void) {
  pdv_scope *r = pdv_function_begin(rig.context, "square");
  pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32);
  EXPECT_OK(pdv_function_end(r, (pdv_tensor *[]){pdv_mul(r, x, x)}, 1));
}

static pdv_tensor *square(pdv_scope *s, pdv_tensor *x) {
  pdv_invoke(s, "square", &x, 1, &x, 1);
  return x;
}

TEST_IN_BOTH_MODES(with_no_fault_it_changes_nothing) {
  open_parallel(2);
  define_square();
  faults_over(cpu(0));
  faults_over(add_box()->device);
  pdv_device *devices[] = {faults_over(rig.parallel), parallel_over("FAULT:0,FAULT:0"),
                           faults_over(parallel_over("FAULT:0,CPU:1"))};
  for (int i = 0; i < COUNT_OF(devices); i++) {
    pdv_scope *s = scope_on(devices[i]);
    pdv_tensor *w = pdv_variable(s, floats(s, "3"));
    EXPECT_OK(pdv_parallel_run(devices[i], double_in_place, w, NULL));
    pdv_scope *taped = pdv_scope_nest(s);
    pdv_watch(taped, &w, 1);
    pdv_tensor *y = pdv_allreduce(taped, square(taped, pdv_read(taped, w)), PDV_SUM);
    pdv_tensor *gradient = NULL;
    pdv_gradients(taped, y, &w, 1, &gradient);
    assert_true(value_of(y) == 72 && value_of(gradient) == 24);
    EXPECT_OK(pdv_scope_close(taped));
  }
  pdv_scope *s = scope_on(device_named("FAULT:1"));
  pdv_tensor *on = pdv_copy(s, floats(scope_on(cpu(1)), "[1, 2]"), device_named("FAULT:1"));
  EXPECT_TENSOR(pdv_copy(s, pdv_neg(s, on), cpu(1)), "[-1, -2]");
}

TEST_IN_BOTH_MODES(it_fails_the_nth_op_of_a_name_on_one_replica_once) {
  pdv_scope *s = open_faulty(3);
  ADD_FAULT(faulty, .op = "allreduce", .nth = 2, .replicas = REPLICA(2), .code = PDV_DATA_LOSS);
  pdv_tensor *x = pdv_neg(s, floats(s, "1"));
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{{-3|-3|-3}}");
  EXPECT_FAILS(s, pdv_allreduce(s, x, PDV_SUM), PDV_DATA_LOSS, "replica 2", "CPU:2",
               "injected fault, at op 2");
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{{-3|-3|-3}}");
  assert_int_equal(pdv_fault_strikes(faulty), 1);
}

TEST(a_repeating_fault_lasts_until_it_is_cleared_and_spares_direct_users) {
  pdv_scope *direct = open_cpus(1);
  pdv_scope *s = scope_on(faulty = faults_over(cpu(0)));
  pdv_tensor *x = floats(direct, "1");
  ADD_FAULT(faulty, .repeats = true);
  ADD_FAULT(faulty, .site = PDV_FAULT_ALLOCATION, .repeats = true);
  for (int i = 0; i < 2; i++) EXPECT_FAILS(s, pdv_neg(s, x), PDV_UNAVAILABLE);
  EXPECT_TENSOR(pdv_neg(direct, x), "-1");
  assert_int_equal(pdv_fault_strikes(faulty), 2);
  pdv_fault_clear(faulty);
  EXPECT_TENSOR(pdv_neg(s, x), "{-1}");
  assert_int_equal(pdv_fault_strikes(faulty), 0);
}

TEST_IN_BOTH_MODES(it_reaches_the_ops_in_callbacks_and_functions) {
  pdv_scope *s = open_faulty(2);
  define_square();
  pdv_tensor *w = pdv_variable(s, floats(s, "3"));
  ADD_FAULT(faulty, .op = "mul", .replicas = REPLICA(1));
  EXPECT_FAILS(s, square(s, pdv_read(s, w)), PDV_UNAVAILABLE, "mul", "replica 1");
  ADD_FAULT(faulty, .op = "read", .replicas = REPLICA(0));
  EXPECT_ERROR(pdv_parallel_run(faulty, double_in_place, w, NULL), PDV_UNAVAILABLE, "replica 0");
}

TEST_IN_BOTH_MODES(allocations_are_counted_whatever_the_cache_holds) {
  open_cpus(1);
  pdv_scope *s = scope_on(faulty = faults_over(cpu(0)));
  pdv_tensor *x = long_vector(s, 1);
  for (int round = 0; round < 3; round++) {
    settle();
    ADD_FAULT(faulty, .site = PDV_FAULT_ALLOCATION, .nth = 3);
    EXPECT_FAILS(s, pdv_exp(s, pdv_abs(s, pdv_neg(s, x))), PDV_RESOURCE_EXHAUSTED, "exp",
                 "allocation 3");
  }
}

TEST(copies_on_off_and_of_inputs_fail_and_are_corrupted) {
  pdv_scope *host = open_cpus(1);
  pdv_scope *s = scope_on(faulty = faults_over(add_mock("MOCK")->device));
  pdv_tensor *x = floats(host, "[1, 2]");
  pdv_tensor *on = pdv_copy(s, x, faulty);
  ADD_FAULT(faulty, .site = PDV_FAULT_COPY, .nth = 2, .repeats = true);
  EXPECT_TENSOR(pdv_add(s, on, x), "{[2, 4]}");
  EXPECT_FAILS(s, pdv_add(s, on, x), PDV_UNAVAILABLE, "add", "copy 2");
  EXPECT_FAILS(s, pdv_copy(s, x, faulty), PDV_UNAVAILABLE, "copy 3");
  EXPECT_FAILS(s, pdv_copy(s, on, cpu(0)), PDV_UNAVAILABLE, "copy 4");
  pdv_fault_clear(faulty);
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, PDV_FAULT_COPY, .repeats = true, .element = 1,
            .bits = 1U << 31);
  EXPECT_TENSOR(pdv_copy(s, x, faulty), "{[1, -2]}");
  EXPECT_TENSOR(pdv_copy(s, on, cpu(0)), "[1, -2]");
  EXPECT_TENSOR(on, "{[1, 2]}");
}

TEST(corruption_moves_one_element_by_one_ulp_on_any_kind_of_device) {
  pdv_scope *host = open_cpus(1);
  pdv_device *inners[] = {cpu(0), add_mock("MOCK")->device, add_box()->device};
  for (int i = 0; i < COUNT_OF(inners); i++) {
    pdv_scope *s = scope_on(faulty = faults_over(inners[i]));
    pdv_tensor *x = pdv_copy(s, floats(host, "[0.5, 0.5]"), faulty);
    ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .op = "add", .element = 1);
    float got[2];
    EXPECT_OK(pdv_tensor_read(pdv_add(s, x, x), got, sizeof got));
    assert_true(got[0] == 1 && got[1] == nextafterf(1, 2));
  }
}

TEST_IN_BOTH_MODES(corruption_spares_tensors_that_share_the_memory) {
  open_cpus(1);
  pdv_scope *s = scope_on(faulty = faults_over(cpu(0)));
  pdv_tensor *x = long_vector(s, 2);
  settle();
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .repeats = true, .bits = 1U << 31);
  pdv_tensor *assigned = pdv_variable(s, x);
  pdv_assign(s, assigned, x);
  pdv_tensor *spoilt[] = {pdv_variable(s, x), assigned, apply(s, "identity", x)};
  settle();
  for (int i = 0; i < COUNT_OF(spoilt); i++) {
    float got[LONG_VECTOR];
    EXPECT_OK(pdv_tensor_read(spoilt[i], got, sizeof got));
    assert_true(got[0] == -2 && got[1] == 2);
  }
  assert_true(value_of(x) == 2);
}

TEST(corruption_waits_for_a_kernel_that_finishes_later) {
  open_cpus(1);
  pdv_scope *s = async_scope_on(faulty = faults_over(cpu(0)));
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .op = "defer", .bits = 1U << 31);
  pdv_tensor *y = defer(s, floats(s, "1"));
  finish_deferred(0, NULL);
  EXPECT_TENSOR(y, "{-1}");
}

static pdv_error *write_nothing(pdv_call *call UNUSED) { return NULL; }

TEST(a_corrupted_allocation_shows_what_a_kernel_left_unwritten) {
  open_cpus(1);
  define_op(
      (pdv_op_def){.name = "lazy", .min_inputs = 1, .output_count = 1, .shape_rule = same_shape},
      (pdv_kernel_def){.run = write_nothing});
  pdv_scope *s = scope_on(faulty = faults_over(cpu(0)));
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, PDV_FAULT_ALLOCATION, .repeats = true);
  EXPECT_TENSOR(apply(s, "lazy", typed(s, PDV_INT32, "[1, 2]")), "{[-1, -1]}");
  EXPECT_TENSOR(pdv_neg(s, floats(s, "[1, 2]")), "{[-1, -2]}");
}

TEST(a_corruption_out_of_reach_is_an_error) {
  pdv_scope *s = open_faulty(1);
  pdv_tensor *x = floats(s, "[1, 2]");
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .element = 2);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_OUT_OF_RANGE, "element 2, but there are 2");
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .result = 1);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_OUT_OF_RANGE, "result 1");
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .bits = UINT64_C(1) << 32);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_OUT_OF_RANGE, "float32 lacks");
}

TEST(blocked_ops_go_on_when_they_are_released) {
  open_faulty(2);
  pdv_scope *s = async_scope_on(faulty);
  ADD_FAULT(faulty, PDV_FAULT_BLOCK, .op = "neg", .repeats = true);
  pdv_tensor *y = floats(s, "1");
  for (int round = 0; round < 3; round++) {
    y = pdv_neg(s, y);
    EXPECT_OK(pdv_fault_await_blocked(faulty, 2, NULL));
    assert_false(pdv_tensor_is_done(y));
    pdv_fault_unblock(faulty);
  }
  EXPECT_TENSOR(y, "{{-1|-1}}");
}

static void cancel_once_blocked(pdv_scope *scope) {
  EXPECT_OK(pdv_fault_await_blocked(faulty, 1, NULL));
  pdv_scope_cancel(scope);
}

TEST(blocks_and_delays_end_at_a_deadline_a_cancellation_or_a_failure) {
  rig.is_async = true; /* a sync caller may give up on a slow replica, and leave the device busy */
  pdv_scope *s = open_faulty(2);
  pdv_tensor *x = floats(s, "1");
  settle();
  for (pdv_fault_action action = PDV_FAULT_DELAY; action <= PDV_FAULT_BLOCK; action++) {
    pdv_fault_clear(faulty);
    ADD_FAULT(faulty, action, .seconds = 1e6, .replicas = REPLICA(1), .repeats = true);
    EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.01), pdv_neg(s, x)), PDV_DEADLINE_EXCEEDED);
    EXPECT_FAILS(s, fail_on(s, x, REPLICA(0)), PDV_DATA_LOSS);
  }
  EXPECT_FAILS(s, (pdv_neg(s, x), cancel_once_blocked(s)), PDV_CANCELLED);
  pdv_scope_set_deadline(s, 0.001);
  EXPECT_ERROR(pdv_fault_await_blocked(faulty, 1, s), PDV_DEADLINE_EXCEEDED, "FAULT:0");
}

TEST(a_short_delay_changes_no_result) {
  pdv_scope *s = open_faulty(2);
  ADD_FAULT(faulty, PDV_FAULT_DELAY, .op = "allreduce", .seconds = 0.002, .replicas = REPLICA(1));
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "1"), PDV_SUM), "{{2|2}}");
  assert_int_equal(pdv_fault_strikes(faulty), 1);
}

static pdv_error *delay_first_for_a_minute(pdv_context *context UNUSED, pdv_device **components,
                                           int count UNUSED, void *arg UNUSED) {
  pdv_fault delay = {sizeof delay, PDV_FAULT_DELAY, .op = "allreduce", .seconds = 60};
  pdv_error *error = pdv_fault_device_create(components[0], &components[0]);
  return error ? error : pdv_fault_add(components[0], &delay);
}

static void sum_ones(pdv_scope *s, void *arg UNUSED) {
  PDV_CHECK_VALUES(s, pdv_allreduce(s, pdv_scalar(s, PDV_FLOAT32, 1), PDV_SUM), 0, 2);
}

TEST(under_the_explorer_a_delay_passes_in_virtual_time) {
  pdv_test_options options = {
      .size = sizeof options, .replicas = {2}, .set_up = delay_first_for_a_minute, .schedules = 3};
  EXPECT_OK(pdv_test_run(sum_ones, NULL, &options));
}

TEST(closing_the_context_ends_a_block) {
  open_faulty(1);
  ADD_FAULT(faulty, PDV_FAULT_BLOCK);
  floats(async_scope_on(faulty), "1");
  EXPECT_OK(pdv_fault_await_blocked(faulty, 1, NULL));
  EXPECT_ERROR(close_context(), PDV_CANCELLED, "a fault blocked it");
}

TEST(bad_arguments_are_refused) {
  open_faulty(1);
  pdv_device *device = faulty;
  EXPECT_ERROR(pdv_fault_device_create(NULL, &device), PDV_INVALID_ARGUMENT, "inner");
  assert_null(device);
  EXPECT_ERROR(pdv_fault_device_create(cpu(0), NULL), PDV_INVALID_ARGUMENT, "out_device");
  const pdv_fault bad[] = {{.size = 1},
                           {sizeof *bad, .action = 4},
                           {sizeof *bad, .site = 3},
                           {sizeof *bad, .code = 17},
                           {sizeof *bad, .nth = -1},
                           {sizeof *bad, .element = -1},
                           {sizeof *bad, .result = -1},
                           {sizeof *bad, PDV_FAULT_DELAY, .seconds = NAN}};
  for (int i = 0; i < COUNT_OF(bad); i++)
    EXPECT_ERROR(pdv_fault_add(faulty, &bad[i]), PDV_INVALID_ARGUMENT, "pdv_fault_add");
  EXPECT_ERROR(pdv_fault_await_blocked(faulty, 0, NULL), PDV_INVALID_ARGUMENT, "count");
  for (int i = 0; i < PDV_MAX_FAULTS; i++) EXPECT_OK(pdv_fault_add(faulty, NULL));
  EXPECT_ERROR(pdv_fault_add(faulty, NULL), PDV_RESOURCE_EXHAUSTED, "16 faults");
  pdv_device *others[] = {NULL, cpu(0), recording_over(cpu(0))};
  for (int i = 0; i < COUNT_OF(others); i++) {
    EXPECT_ERROR(pdv_fault_add(others[i], NULL), PDV_INVALID_ARGUMENT, "not a fault device");
    EXPECT_ERROR(pdv_fault_await_blocked(others[i], 1, NULL), PDV_INVALID_ARGUMENT);
    pdv_fault_unblock(others[i]);
    pdv_fault_clear(others[i]);
    assert_int_equal(pdv_fault_strikes(others[i]), 0);
  }
}
