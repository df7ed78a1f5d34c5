/* The life of a trace: starting, stopping, and its bound. */
#include <sys/wait.h>
#include <unistd.h>

#include "trace/traces.h"

static void negate(pdv_scope *s, int count) {
  pdv_scope *inner = pdv_scope_nest(s);
  pdv_tensor *x = floats(inner, "1");
  while (count--) x = pdv_neg(inner, x);
  pdv_scope_fail(s, pdv_scope_close(inner));
}

TEST(overlapping_traces_each_have_their_own_events) {
  pdv_scope *s = open_cpus(1);
  negate(s, 1);
  pdv_trace *first = start_trace();
  negate(s, 2);
  pdv_trace *second = start_trace();
  negate(s, 4);
  pdv_trace_stop(first);
  negate(s, 8);
  pdv_trace_stop(second);
  negate(s, 16);
  EXPECT_EVENTS(json_of(first), "'name':'neg'", 6);
  EXPECT_EVENTS(json_of(second), "'name':'neg'", 12);
}

TEST(a_trace_sees_only_its_own_context) {
  pdv_scope *s = open_cpus(1);
  pdv_context *other = NULL;
  pdv_trace *trace = NULL;
  EXPECT_OK(pdv_context_create(NULL, &other));
  EXPECT_OK(pdv_trace_start(other, NULL, &trace));
  DEFINE("f", pdv_neg(r, x));
  negate(s, 1);
  assert_int_equal(info_of(trace).event_count, 0);
  assert_int_equal(info_of(trace).programs.count, 0);
  pdv_trace_free(trace);
  EXPECT_OK(pdv_context_close(other));
}

TEST(a_trace_can_start_inside_a_running_function) {
  open_context(1);
  pdv_scope *s = async_scope_on(cpu(0));
  DEFINE("f", pdv_neg(r, stick_on(r, x, EVERY_REPLICA)));
  start_trace();
  call(s, "f", LIST(floats(s, "1")));
  latch_wait(&probes.arrived, 1);
  pdv_trace *late = start_trace();
  latch_signal(&probes.gate);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  json_t *json = json_of(late);
  EXPECT_EVENTS(json, "'name':'f','ts':0.0", 1);
  EXPECT_EVENTS(json, "'name':'block','ts':0.0,'parent':'f'", 1);
  EXPECT_EVENTS(json, "'name':'neg','parent':'f'", 1);
}

TEST(a_trace_outlives_its_context) {
  open_context(2);
  pdv_scope *s = pdv_scope_open(parallel_over("cpu:*"));
  DEFINE("f", pdv_neg(r, x));
  pdv_trace *trace = start_trace();
  call(s, "f", LIST(floats(s, "1")));
  EXPECT_OK(pdv_scope_close(s));
  EXPECT_OK(close_context());
  EXPECT_EVENTS(json_of(trace), "'name':'neg','parent':'f'", 2);
  assert_string_equal(info_of(trace).programs.programs[0]->name, "f");
}

TEST(a_full_trace_keeps_its_start_and_its_totals_and_says_what_it_dropped) {
  enum { BOUND = 64 << 10, OPS = 10000 };
  pdv_scope *s = open_cpus(1);
  pdv_trace *whole = start_trace();
  pdv_trace *bounded = start_trace_within(BOUND);
  negate(s, OPS);
  pdv_relu(s, floats(s, "1"));
  pdv_trace_info info = info_of(bounded);
  assert_in_range(info.memory_bytes, BOUND / 2, BOUND);
  assert_in_range(info.event_count, 1000, BOUND / 32);
  assert_int_equal(info.event_count + info.dropped_events, info_of(whole).event_count);
  assert_int_equal(info_of(whole).dropped_events, 0);

  json_t *json = json_of(bounded);
  long long dropped = info.dropped_events;
  EXPECT_EVENTS(json, text_from("'name':'trace full','dropped':%lld", dropped), 1);
  EXPECT_EVENTS(json, "'name':'relu'", 0);
  json_t *other = json_object_get(json, "otherData");
  assert_int_equal(json_integer_value(json_object_get(other, "dropped_events")), dropped);
  const char *summary = summary_of(bounded);
  EXPECT_CONTAINS(summary, text_from("within 65536 bytes: %lld events and 0 programs", dropped));
  EXPECT_CONTAINS(summary, " 10000 ");
  EXPECT_CONTAINS(summary, "relu");
}

TEST(dead_programs_count_against_the_bound) {
  enum { BOUND = 4096, PROGRAMS = 100 };
  open_context(1);
  DEFINE("lasting", pdv_neg(r, x));
  pdv_trace *trace = start_trace_within(BOUND);
  for (int i = 1; i < PROGRAMS; i++) {
    DEFINE("brief", pdv_neg(r, x));
    EXPECT_OK(pdv_function_remove(rig.context, "brief"));
  }
  pdv_trace_info info = info_of(trace);
  assert_in_range(info.memory_bytes, BOUND / 2, BOUND);
  assert_in_range(info.programs.count, 2, PROGRAMS / 2);
  assert_int_equal(info.programs.count + info.dropped_programs, PROGRAMS);
  assert_string_equal(info.programs.programs[0]->name, "lasting");
}

TEST(a_trace_with_no_room_at_all_counts_what_it_drops) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  pdv_trace *trace = start_trace_within(1);
  pdv_neg(s, pdv_neg(s, x));
  assert_int_equal(info_of(trace).dropped_events, 2);
  EXPECT_EVENTS(json_of(trace), "'ph':'X'", 0);
}

TEST(misuse_is_an_error) {
  open_context(1);
  pdv_trace *trace = NULL;
  char *text = NULL;
  pdv_trace_info info = {.size = sizeof info, .event_count = 7};
  EXPECT_ERROR(pdv_trace_start(NULL, NULL, &trace), PDV_INVALID_ARGUMENT, "context is NULL");
  EXPECT_ERROR(pdv_trace_start(rig.context, NULL, NULL), PDV_INVALID_ARGUMENT, "out_trace is NULL");
  EXPECT_ERROR(pdv_trace_start(rig.context, &(pdv_trace_options){0}, &trace), PDV_INVALID_ARGUMENT,
               "size");
  pdv_trace_stop(trace);
  EXPECT_ERROR(pdv_trace_describe(trace, &info), PDV_INVALID_ARGUMENT, "trace is NULL");
  pdv_trace_free(trace);

  trace = start_trace();
  EXPECT_ERROR(pdv_trace_describe(trace, &info), PDV_FAILED_PRECONDITION, "has not stopped");
  EXPECT_ERROR(pdv_trace_summary(trace, &text), PDV_FAILED_PRECONDITION, "has not stopped");
  EXPECT_ERROR(pdv_trace_write(trace, make_folder()), PDV_FAILED_PRECONDITION, "has not stopped");
  assert_int_equal(info.event_count, 7);
  pdv_trace_stop(trace);
  EXPECT_ERROR(pdv_trace_describe(trace, &(pdv_trace_info){0}), PDV_INVALID_ARGUMENT, "size");
  EXPECT_ERROR(pdv_trace_summary(trace, NULL), PDV_INVALID_ARGUMENT, "out_text is NULL");
  EXPECT_ERROR(pdv_trace_write(trace, NULL), PDV_INVALID_ARGUMENT, "path is NULL");
}

TEST(a_forked_child_leaves_its_parents_traces_alone) {
  open_context(1);
  pdv_trace *trace = start_trace();
  pid_t child = fork();
  if (!child) {
    pdv_trace_free(trace);
    _exit((int)pdv_error_code(pdv_trace_start(rig.context, NULL, &trace)));
  }
  int status = 0;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(WEXITSTATUS(status), PDV_FAILED_PRECONDITION);
}

typedef struct load {
  latch stop;
  atomic_int rounds;
} load;

/* Programs and executors come and go, as well as events. */
static pdv_error *work(void *arg) {
  load *shared = arg;
  pdv_error *error = NULL;
  while (!error && !latch_has(&shared->stop, 1)) {
    pdv_scope *r = pdv_function_begin(rig.context, "f");
    pdv_tensor *sum = pdv_allreduce(r, pdv_parameter(r, PDV_FLOAT32), PDV_SUM);
    pdv_executor *executor = NULL;
    if ((error = pdv_function_end(r, &sum, 1)) ||
        (error = pdv_executor_create(rig.context, NULL, &executor)))
      break;
    pdv_scope *s = pdv_scope_open(rig.parallel);
    call(s, "f", LIST(pdv_neg(s, long_vector(s, 1))));
    pdv_scope_set_device(s, pdv_device_component(rig.parallel, 0));
    pdv_scope_set_executor(s, executor);
    negate(s, 1);
    error = pdv_scope_close(s);
    pdv_error_release(pdv_executor_close(executor));
    if (!error) error = pdv_function_remove(rig.context, "f");
    shared->rounds++;
  }
  shared->rounds = INT32_MAX / 2;
  return error;
}

TEST(traces_start_and_stop_under_load) {
  open_parallel(3);
  static load shared;
  int threads[] = {start_thread(work, &shared), start_thread(work, &shared)};
  pdv_trace *open[3] = {0};
  int calls = 0;
  for (int i = 0; i < 30; i++) {
    pdv_trace **trace = &open[i % 3];
    if (*trace) calls += COUNT_LIKE(json_of(*trace), "'name':'allreduce'");
    pdv_trace_free(*trace);
    /* With none open, the hooks go off and on again. */
    for (int j = 0; i % 5 == 4 && j < 3; j++) pdv_trace_stop(j == i % 3 ? NULL : open[j]);
    pdv_trace_options options = {sizeof options, i % 4 ? 24 << 10 : 2 << 10};
    EXPECT_OK(pdv_trace_start(rig.context, &options, trace));
    int rounds = shared.rounds;
    AWAIT(shared.rounds > rounds + 2 || shared.rounds >= INT32_MAX / 2);
  }
  for (int i = 0; i < 3; i++) pdv_trace_free(open[i]);
  latch_signal(&shared.stop);
  for (int i = 0; i < 2; i++) EXPECT_OK(join_thread(threads[i]));
  assert_true(calls > 0);
}
