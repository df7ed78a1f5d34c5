/* Tests that need NCCL to be stuck, failing or missing. nccl_test.sh runs each in a process of its
 * own, with the simulator's options for it. */
#include "base/clock.h"
#include "collective/replicas.h"
#include "cuda/gpus.h"

#define SHORT_SECONDS 0.5
#define OVERDUE "NCCL did not end within collective_seconds"

static pdv_tensor *sum(pdv_scope *s, pdv_tensor *x) {
  pdv_collect(s, HOW(.any_order = true), &x, 1, &x);
  return x;
}

/* The replicas then wait for each other for longer than for NCCL. */
static pdv_scope *patient(pdv_scope *s) {
  pdv_scope_set_deadline(s, 60);
  return s;
}

/* Without a cache, each buffer that is dropped goes back to the driver. */
static pdv_scope *open_with_deadline(double seconds) {
  open_context_with((pdv_context_options){
      .cpu_count = 1, .gpu_count = 4, .collective_seconds = seconds, .memory_cache_bytes = 1});
  return patient(sync_scope_on(rig.parallel = parallel_over("gpu:0-2")));
}

/* The first call, which starts NCCL, is sound; the second is stuck. */
static pdv_tensor *begin_stuck_update(pdv_scope *s, pdv_tensor **out_ones) {
  *out_ones = long_vector(s, 1);
  pdv_tensor *v = pdv_variable(s, sum(s, *out_ones));
  assert_true(value_of(v) == 3);
  pdv_assign_add(s, v, sum(s, *out_ones));
  return v;
}

static void expect_recovery(pdv_scope *s, pdv_tensor *v, pdv_tensor *ones) {
  float values[LONG_VECTOR];
  EXPECT_ERROR(pdv_tensor_read(pdv_unpack(s, v, 2), values, sizeof values), PDV_DEADLINE_EXCEEDED,
               OVERDUE);
  assert_true(value_of(v) == 3);
  pdv_assign_add(s, v, sum(s, ones));
  assert_true(value_of(v) == 6);
}

#define STUCK_TEST(name, meanwhile)                   \
  TEST(name) {                                        \
    pdv_scope *s = open_with_deadline(SHORT_SECONDS); \
    pdv_tensor *ones = NULL;                          \
    pdv_tensor *v = begin_stuck_update(s, &ones);     \
    meanwhile;                                        \
    expect_recovery(s, v, ones);                      \
  }

static void *start_another_queue(void) {
  pdv_scope *other = sync_scope_on(gpu(3));
  pdv_tensor *x = floats(other, "[[2]]");
  return pdv_matmul(other, x, x);
}

STUCK_TEST(stuck_during_a_read, (void)0)
STUCK_TEST(stuck_during_a_free, pdv_scope_drop(s, pdv_neg(s, ones)))
STUCK_TEST(stuck_during_pinning_and_loading, start_another_queue())
STUCK_TEST(stuck_with_a_full_launch_queue,
           for (int i = 0; i < 1100; i++) pdv_assign_add(s, v, ones))

/* Too few to fill a launch queue, over many times the deadline. */
TEST(stuck_while_later_calls_keep_coming) {
  open_with_deadline(SHORT_SECONDS);
  pdv_scope *s = patient(async_scope_on(rig.parallel));
  pdv_tensor *ones = NULL;
  pdv_tensor *v = begin_stuck_update(s, &ones);
  bool is_told = false;
  for (int i = 0; i < 100 && !is_told; i++) {
    sum(s, ones);
    pdv_scope *limit = pdv_scope_open(cpu(0));
    pdv_scope_set_deadline(limit, 0.05);
    pdv_error *error = pdv_executor_wait(rig_executor(), limit);
    is_told = error && strstr(pdv_error_message(error), OVERDUE);
    pdv_error_release(error);
    pdv_error_release(pdv_scope_close(limit));
  }
  assert_true(is_told);
  assert_true(value_of(v) == 3);
}

TEST(stuck_when_the_context_closes) {
  pdv_scope *s = open_with_deadline(SHORT_SECONDS);
  pdv_tensor *ones = NULL;
  pdv_tensor *v = pdv_unpack(s, begin_stuck_update(s, &ones), 0);
  EXPECT_OK(close_context());
  EXPECT_CONTAINS(text_of(v).text, OVERDUE);
}

TEST(a_long_run_of_sound_calls_outlasts_the_deadline) {
  pdv_scope *s = open_with_deadline(SHORT_SECONDS);
  pdv_tensor *ones = long_vector(s, 1);
  pdv_tensor *v = pdv_variable(s, long_vector(s, 0));
  int calls = 0;
  for (int64_t end = pdvi_after(pdvi_now(), 2 * SHORT_SECONDS); !pdvi_is_past(end); calls++)
    pdv_assign_add(s, v, sum(s, ones));
  assert_true(value_of(v) == 3 * calls);
}

/* Prints each round's error, for the script to judge. */
TEST(one_failure_spoils_no_variable_and_the_next_round_works) {
  pdv_scope *s = open_with_deadline(60);
  pdv_tensor *v = pdv_variable(s, floats(s, "0"));
  for (int round = 0, failures = 0; round < 3; round++) {
    pdv_scope *step = pdv_scope_nest(s);
    pdv_assign_add(step, v, sum(step, floats(step, "{1|2|4}")));
    pdv_error *error = pdv_scope_close(step);
    if (!error) error = pdv_tensor_read(pdv_unpack(s, v, 0), &(float){0}, sizeof(float));
    if (error) print_message("error: %s\n", pdv_error_message(error));
    failures += error != NULL;
    pdv_error_release(error);
    assert_in_range(failures, 0, 1);
    assert_true(value_of(v) == 7 * (round + 1 - failures));
  }
}

static void expect_no_nccl(const char *reason) {
  pdv_scope *s = open_with_deadline(60);
  pdv_tensor *x = floats(s, "{1|2|4}");
  EXPECT_FAILS(s, sum(s, x), PDV_UNAVAILABLE, reason);
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{7|7|7}");
}

TEST(missing) { expect_no_nccl("NCCL, which any_order needs, is not installed"); }

TEST(too_old) { expect_no_nccl("NCCL is too old: its version code is 22605"); }
