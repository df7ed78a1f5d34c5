/* The runner without the explorer, and what each check says when it fails. */
#include <pardev/testing.h>

#include "support/harness.h"

#define OPTIONS(...) (&(pdv_test_options){.size = sizeof(pdv_test_options), __VA_ARGS__})

enum { EVERY_MODE = PDV_TEST_SYNC | PDV_TEST_ASYNC | PDV_TEST_CALLBACK };

static void list_run(pdv_scope *s, void *list) {
  pdv_tensor *probe = pdv_scalar(s, PDV_FLOAT32, 1);
  /* Only a scope with an executor takes a bad shape without failing at once. */
  pdv_scope *inner = pdv_scope_nest(s);
  pdv_reshape(inner, probe, 1, &(int64_t){2});
  pdv_error *error = pdv_scope_close(inner);
  sprintf(strchr(list, 0), "%d%s ", pdv_device_replica_count(pdv_scope_device(s)),
          error ? "s" : "a");
  pdv_error_release(error);
  pdv_error_release(pdv_context_wait(pdv_device_context(pdv_scope_device(s)), NULL));
}

TEST(a_body_runs_on_1_2_3_and_8_replicas_sync_and_async) {
  char list[64] = "";
  EXPECT_OK(pdv_test_run(list_run, list, NULL));
  assert_string_equal(list, "1s 1a 2s 2a 3s 3a 8s 8a ");
}

static void name_components(pdv_scope *s, void *names) {
  snprintf(names, 64, "%s", pdv_device_description(pdv_scope_device(s)));
}

static pdv_error *replace_last(pdv_context *context, pdv_device **components, int count,
                               void *arg UNUSED) {
  return pdv_cpu_device_add(context, NULL, NULL, &components[count - 1]);
}

TEST(replicas_take_the_devices_in_turn_and_the_set_up_may_replace_them) {
  char names[64];
  EXPECT_OK(pdv_test_run(name_components, names, OPTIONS(.replicas = {3})));
  assert_string_equal(names, "over CPU:0, CPU:1, CPU:2");
  EXPECT_OK(
      pdv_test_run(name_components, names,
                   OPTIONS(.replicas = {4}, .devices = "cpu:1,cpu:0", .set_up = replace_last)));
  assert_string_equal(names, "over CPU:1, CPU:0, CPU:1, CPU:4");
}

TEST(the_spec_means_the_same_for_each_count) {
  char names[64];
  EXPECT_OK(pdv_test_run(name_components, names, OPTIONS(.replicas = {2, 1}, .devices = "cpu:1")));
  assert_string_equal(names, "over CPU:1");
}

static atomic_int failing_line;

static void fail_on_replica_2(pdv_scope *s, void *arg UNUSED) {
  failing_line = __LINE__ + 1;
  PDV_CHECK(s, pdv_scope_replica(s) != 2);
  pdv_barrier(s);
}

static void drop_the_error(pdv_scope *s, void *arg UNUSED) {
  pdv_error_release(pdv_parallel_run(pdv_scope_device(s), fail_on_replica_2, NULL, NULL));
}

TEST(a_failed_check_on_a_replica_reaches_the_test_even_if_its_error_is_dropped) {
  pdv_error *error = pdv_test_run(drop_the_error, NULL, NULL);
  char wanted[512];
  snprintf(wanted, sizeof wanted,
           "3 replicas, sync: %s:%d: replica 2: pdv_scope_replica(s) != 2 is false", __FILE__,
           failing_line);
  assert_int_equal(EXPECT_ERROR(error, PDV_FAILED_PRECONDITION, wanted), 2);
}

static void reshape_badly(pdv_scope *s, void *arg UNUSED) {
  pdv_reshape(s, pdv_scalar(s, PDV_FLOAT32, 1), 1, &(int64_t){2});
}

TEST(so_does_an_error_of_an_op_in_each_mode) {
  EXPECT_ERROR(pdv_test_run(reshape_badly, NULL, NULL), PDV_INVALID_ARGUMENT, "1 replica, sync: ");
  EXPECT_ERROR(pdv_test_run(reshape_badly, NULL, OPTIONS(.modes = PDV_TEST_ASYNC)),
               PDV_INVALID_ARGUMENT, "1 replica, async: ", "reshape");
  EXPECT_ERROR(pdv_test_run(reshape_badly, NULL, OPTIONS(.modes = PDV_TEST_CALLBACK)),
               PDV_INVALID_ARGUMENT, "1 replica, in a callback: ", "reshape");
}

static void close_the_scope(pdv_scope *s, void *arg UNUSED) {
  pdv_scalar(s, PDV_FLOAT32, 1);
  pdv_error_release(pdv_scope_close(s));
}

TEST(a_body_that_closes_its_scope_is_told_not_to) {
  for (uint32_t mode = PDV_TEST_SYNC; mode <= PDV_TEST_ASYNC; mode++)
    EXPECT_ERROR(pdv_test_run(close_the_scope, NULL, OPTIONS(.modes = mode)),
                 PDV_FAILED_PRECONDITION, "must not close its scope");
}

static void expect_a_tenth(pdv_scope *s, void *arg UNUSED) {
  PDV_CHECK_VALUES(s, pdv_scalar(s, PDV_FLOAT32, 0.1), 0, 0.1);
}

TEST(values_that_differ_never_read_alike) {
  EXPECT_ERROR(pdv_test_run(expect_a_tenth, NULL, NULL), PDV_FAILED_PRECONDITION,
               "is 0.10000000149011612, but 0.1 is expected");
}

static void receive_first(pdv_scope *s, void *arg UNUSED) {
  pdv_recv(s, PDV_FLOAT32, 1 - pdv_scope_replica(s), "k");
}

TEST(a_hang_ends_at_the_tests_own_limit) {
  pdv_test_options *options = OPTIONS(.replicas = {2}, .modes = PDV_TEST_CALLBACK, .seconds = 0.02);
  EXPECT_ERROR(pdv_test_run(receive_first, NULL, options), PDV_DEADLINE_EXCEEDED, "recv \"k\"");
}

#define EXPECT_CHECK_FAILS(s, check, ...)                 \
  do {                                                    \
    pdv_scope *outer = (s);                               \
    (s) = pdv_scope_nest(outer);                          \
    check;                                                \
    pdv_error *outcome = pdv_scope_close(s);              \
    (s) = outer;                                          \
    EXPECT_ERROR(outcome, __VA_ARGS__, "checks_test.c:"); \
  } while (0)

TEST_IN_BOTH_MODES(values_are_checked_on_every_replica) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{[1, 2, nan]|[1, 2.5, nan]}");
  PDV_CHECK_VALUES(s, x, 0.17, 1, 2, NAN);
  EXPECT_CHECK_FAILS(s, PDV_CHECK_VALUES(s, x, 0.16, 1, 2, NAN), PDV_FAILED_PRECONDITION,
                     "replica 1: x at [1] is 2.5, but 2 is expected");
  EXPECT_CHECK_FAILS(s, PDV_CHECK_VALUES(s, x, 1, 1, 2), PDV_FAILED_PRECONDITION,
                     "replica 0: x is float32[3], but 2 values are expected");
  EXPECT_CHECK_FAILS(s, PDV_CHECK_VALUES(s, x, NAN, 1, 2, 3), PDV_INVALID_ARGUMENT, "tolerance");
  EXPECT_CHECK_FAILS(s, PDV_CHECK_VALUES(s, NULL, 0, 1), PDV_INVALID_ARGUMENT, "NULL");
}

TEST_IN_BOTH_MODES(an_expected_tensor_is_for_all_replicas_or_for_each) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = pdv_variable(s, floats(s, "{[1, 2]|[1, 3]}"));
  pdv_tensor *plain = floats(scope_on(cpu(0)), "[1, 2]");
  PDV_CHECK_CLOSE(s, x, pdv_cast(s, x, PDV_INT8), 0);
  EXPECT_CHECK_FAILS(s, PDV_CHECK_CLOSE(s, x, plain, 0), PDV_FAILED_PRECONDITION,
                     "replica 1: x at [1] is 3, but 2 is expected");
  EXPECT_CHECK_FAILS(s, PDV_CHECK_CLOSE(s, x, floats(s, "{[1, 2]|[[1, 3]]}"), 0),
                     PDV_FAILED_PRECONDITION, "replica 1: x is float32[2], but float32[1, 2] is");
  EXPECT_CHECK_FAILS(s, PDV_CHECK_CLOSE(s, plain, x, 0), PDV_INVALID_ARGUMENT, "expected has 2");
}

TEST_IN_BOTH_MODES(a_variable_is_mirrored_until_an_update_parts_it) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *w = pdv_variable(s, floats(s, "[1, nan]"));
  PDV_CHECK_MIRRORED(s, w);
  pdv_assign_add(s, w, floats(s, "{[0, 0]|[0.5, 0]|[0, 0]}"));
  EXPECT_CHECK_FAILS(s, PDV_CHECK_MIRRORED(s, w), PDV_DATA_LOSS, "w: ", "replica 1", "[0]", "1.5");
}

TEST(a_check_leaves_a_failed_scope_its_error) {
  pdv_scope *s = pdv_scope_nest(open_cpus(1));
  pdv_tensor *x = pdv_scope_fail(s, pdv_error_new(PDV_DATA_LOSS, "first"));
  assert_false(PDV_CHECK(s, false));
  PDV_CHECK_VALUES(s, x, 0, 1);
  PDV_CHECK_VALUES(NULL, x, 0, 1);
  PDV_CHECK_MIRRORED(s, x);
  PDV_CHECK_MIRRORED(NULL, x);
  EXPECT_ERROR(pdv_scope_close(s), PDV_DATA_LOSS, "first");
}

/* The mean of 0 to 4, and then of twice that. Shards differ in size from 2 replicas on. */
static void average(pdv_scope *s, void *is_weighted) {
  for (int scale = 1; scale <= 2; scale++) {
    float numbers[5];
    for (int i = 0; i < 5; i++) numbers[i] = (float)(i * scale);
    pdv_scope *host =
        pdv_scope_open(pdv_context_device(pdv_device_context(pdv_scope_device(s)), 0));
    pdv_tensor *rows = pdv_shard(s, pdv_constant(host, PDV_FLOAT32, 1, &(int64_t){5}, numbers));
    pdv_scope_fail(s, pdv_scope_close(host));
    pdv_tensor *local = pdv_mean(s, rows, 0, NULL, false);
    pdv_tensor *mean = *(bool *)is_weighted ? pdv_allreduce_weighted(s, local, pdv_size(s, rows))
                                            : pdv_allreduce(s, local, PDV_MEAN);
    PDV_CHECK_AS_ONE_DEVICE(s, mean, 1e-6);
    PDV_CHECK_REPEATABLE(s, local);
  }
}

TEST(a_result_is_compared_with_that_of_one_device) {
  EXPECT_OK(pdv_test_run(average, &(bool){true}, OPTIONS(.modes = EVERY_MODE)));
  EXPECT_ERROR(pdv_test_run(average, &(bool){false}, NULL), PDV_FAILED_PRECONDITION,
               "2 replicas, sync: ", "replica 0: mean is 2.25, but 2 on one device");
  EXPECT_ERROR(pdv_test_run(average, &(bool){true}, OPTIONS(.replicas = {2, 1})),
               PDV_INVALID_ARGUMENT, "needs 1 as the first count");
}

static void count_runs(pdv_scope *s, void *runs) {
  pdv_tensor *count = pdv_scalar(s, PDV_INT32, ++*(int *)runs);
  PDV_CHECK_REPEATABLE(s, count);
}

static void check_more_each_run(pdv_scope *s, void *runs) {
  pdv_tensor *x = pdv_scalar(s, PDV_INT32, 1);
  for (int i = ++*(int *)runs; i > 0; i--) PDV_CHECK_REPEATABLE(s, x);
}

TEST(or_with_that_of_the_first_run) {
  EXPECT_ERROR(pdv_test_run(count_runs, &(int){0}, NULL), PDV_FAILED_PRECONDITION,
               "1 replica, async: ", "count is 2, but 1 in the first run");
  EXPECT_ERROR(pdv_test_run(check_more_each_run, &(int){0}, NULL), PDV_FAILED_PRECONDITION,
               "x is checked more often");
  pdv_scope *s = open_cpus(1);
  EXPECT_CHECK_FAILS(s, count_runs(s, &(int){0}), PDV_INVALID_ARGUMENT, "needs pdv_test_run");
}

TEST(which_is_repeated_if_there_would_be_no_other) {
  pdv_test_options *options = OPTIONS(.replicas = {2}, .modes = PDV_TEST_SYNC);
  EXPECT_ERROR(pdv_test_run(count_runs, &(int){0}, options), PDV_FAILED_PRECONDITION,
               "2 replicas, sync: ", "count is 2, but 1 in the first run");
}

static void stop_early_on_many(pdv_scope *s, void *turns) {
  pdv_tensor *x = pdv_scalar(s, PDV_INT32, 1);
  int count = pdv_device_replica_count(pdv_scope_device(s)) > 1 ? *(int *)turns : 2;
  for (int i = 0; i < count; i++) PDV_CHECK_AS_ONE_DEVICE(s, x, 0);
}

static void check_less_each_run(pdv_scope *s, void *runs) {
  pdv_tensor *x = pdv_scalar(s, PDV_INT32, 1);
  for (int i = --*(int *)runs; i > 0; i--) PDV_CHECK_REPEATABLE(s, x);
}

static void check_on_replica_0(pdv_scope *s, void *arg UNUSED) {
  pdv_tensor *x = pdv_scalar(s, PDV_INT32, 1);
  if (pdv_scope_replica(s) != 0) return;
  PDV_CHECK_AS_ONE_DEVICE(s, x, 0);
  PDV_CHECK_REPEATABLE(s, x);
}

TEST(a_run_fails_if_no_replica_makes_a_comparison) {
  for (int turns = 0; turns < 2; turns++)
    EXPECT_ERROR(pdv_test_run(stop_early_on_many, &turns, NULL), PDV_FAILED_PRECONDITION,
                 "2 replicas, sync: ", "checks_test.c:", "x is checked less often");
  EXPECT_ERROR(pdv_test_run(check_less_each_run, &(int){3}, NULL), PDV_FAILED_PRECONDITION,
               "1 replica, async: ", "x is checked less often");
  EXPECT_OK(pdv_test_run(check_on_replica_0, NULL, OPTIONS(.modes = PDV_TEST_CALLBACK)));
}

static void keep_a_scope(pdv_scope *s, void *out_scope) {
  *(pdv_scope **)out_scope = pdv_scope_open(pdv_scope_device(s));
}

TEST(a_scope_that_outlives_its_run_is_no_longer_the_tests) {
  pdv_scope *s = NULL;
  EXPECT_OK(pdv_test_run(keep_a_scope, &s, OPTIONS(.replicas = {1}, .modes = PDV_TEST_SYNC)));
  PDV_CHECK_REPEATABLE(s, NULL);
  EXPECT_ERROR(pdv_scope_close(s), PDV_INVALID_ARGUMENT, "needs pdv_test_run");
}

static pdv_error *fail_unless_0(int index, void *arg UNUSED) {
  return index ? pdv_error_new(PDV_DATA_LOSS, "thread %d", index) : NULL;
}

static pdv_error *clear_component(pdv_context *context UNUSED, pdv_device **components,
                                  int count UNUSED, void *arg UNUSED) {
  components[0] = NULL;
  return NULL;
}

TEST(bad_arguments_are_refused) {
  EXPECT_ERROR(pdv_test_threads(3, fail_unless_0, NULL), PDV_DATA_LOSS, "thread 1");
  EXPECT_ERROR(pdv_test_threads(0, fail_unless_0, NULL), PDV_INVALID_ARGUMENT, "count");
  EXPECT_ERROR(pdv_test_threads(1, NULL, NULL), PDV_INVALID_ARGUMENT, "function");
  EXPECT_ERROR(pdv_test_run(NULL, NULL, NULL), PDV_INVALID_ARGUMENT, "body");
  const struct {
    pdv_test_options *options;
    const char *message;
  } rows[] = {
      {OPTIONS(.replicas = {1, 1025}), "count of replicas"},
      {OPTIONS(.replicas = {-1}), "count of replicas"},
      {OPTIONS(.modes = 8), "modes"},
      {OPTIONS(.seconds = NAN), "seconds"},
      {OPTIONS(.schedules = -1), "schedules"},
      {OPTIONS(.seed = 7), "a seed needs schedules"},
      {OPTIONS(.devices = "cpu:0,,"), "cpu:0,,"},
      {OPTIONS(.set_up = clear_component), "component 0"},
      {&(pdv_test_options){0}, "size"},
  };
  for (int i = 0; i < COUNT_OF(rows); i++)
    EXPECT_ERROR(pdv_test_run(reshape_badly, NULL, rows[i].options), PDV_INVALID_ARGUMENT,
                 rows[i].message);
}
