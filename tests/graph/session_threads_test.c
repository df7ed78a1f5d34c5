/* Sessions under several threads; their timeouts, and their ends. */
#include "base/clock.h"
#include "graph/sessions.h"

#define FP PDV_FAILED_PRECONDITION

enum { THREADS = 4 };

static void run_threads(thread_fn *function) {
  int threads[THREADS];
  for (int i = 0; i < THREADS; i++) threads[i] = start_thread(function, scope_on(cpu(i % 2)));
  for (int i = 0; i < THREADS; i++) EXPECT_OK(join_thread(threads[i]));
}

static void expect_every_call_to_fail(pdv_scope *s, pdv_code code, const char *text) {
  pdv_context *context = rig.context;
  const pdv_signature *one = SIGNATURE(FETCHES("c"));
  pdv_tensor *output = NULL;
  int64_t id = 0;
  pdv_error *errors[] = {
      pdv_session_extend(context, session, 99, NODES(INPUT("x"))),
      pdv_session_finalize(context, session),
      pdv_session_describe(context, session, NULL),
      pdv_session_list_devices(context, session, NULL, 0, &(int){0}),
      pdv_session_graphviz(context, session, NULL, &(char *){NULL}),
      try_run(s, one, NULL),
      pdv_callable_create(context, session, one, &id),
      pdv_callable_run(s, session, 0, NULL, 0, &output, 1, NULL),
      pdv_callable_release(context, session, 0),
      pdv_partial_run_begin(context, session, one, &id),
      pdv_partial_run_continue(s, session, 0, one, NULL, &output),
      pdv_partial_run_abandon(context, session, 0),
  };
  for (int i = 0; i < COUNT_OF(errors); i++) EXPECT_ERROR(errors[i], code, text);
  EXPECT_ERROR(pdv_session_close(context, session), PDV_ABORTED, text);
}

TEST(an_id_that_was_never_issued_is_aborted) {
  pdv_scope *s = open_cpus(1);
  open_session(NULL, 0);
  const pdv_session strangers[] = {0, -1, session + 1, INT64_MAX};
  for (int i = 0; i < COUNT_OF(strangers); i++) {
    session = strangers[i];
    expect_every_call_to_fail(s, PDV_ABORTED, "never been a session");
  }
  EXPECT_ERROR(pdv_session_describe(NULL, 1, NULL), PDV_INVALID_ARGUMENT, "context is NULL");
}

TEST(bad_options_are_refused) {
  open_context(1);
  const size_t size = sizeof(pdv_session_options);
  const pdv_session_options bad[] = {{size, .timeout_seconds = -1},
                                     {size, .idle_seconds = NAN},
                                     {size, .cached_signatures = -1},
                                     {.size = 0}};
  const char *const names[] = {"timeout_seconds", "idle_seconds", "cached_signatures", "size"};
  for (int i = 0; i < COUNT_OF(bad); i++)
    EXPECT_ERROR(pdv_session_create(rig.context, &bad[i], &session), PDV_INVALID_ARGUMENT,
                 names[i]);
  assert_int_equal(pdv_session_close_all(rig.context), 0);
}

TEST(a_closed_session_refuses_everything_and_holds_nothing) {
  static const float data[LONG_VECTOR];
  static latch released;
  pdv_scope *s = open_cpus(1);
  pdv_tensor *borrowed =
      pdv_borrow(s, PDV_FLOAT32, 1, (int64_t[]){LONG_VECTOR}, data, signal_release, &released);
  open_session(NODES(CONSTANT("c", borrowed)));
  pdv_scope_drop(s, borrowed);
  callable_of(SIGNATURE(FETCHES("c")));
  partial_run_of(SIGNATURE(FETCHES("c")));
  assert_int_equal(released, 0);
  EXPECT_OK(pdv_session_close(rig.context, session));
  assert_int_equal(released, 1);
  expect_every_call_to_fail(s, FP, "session 1 has been closed");
}

TEST(after_closing_all_no_id_is_used_again) {
  open_context(1);
  for (int i = 0; i < 2; i++) open_session(NULL, 0);
  assert_int_equal(pdv_session_close_all(rig.context), 2);
  open_session(NULL, 0);
  assert_int_equal(session, 3);
  for (pdv_session old = 1; old <= 2; old++)
    EXPECT_ERROR(pdv_session_close(rig.context, old), PDV_ABORTED, "closed");
}

static atomic_int outcomes[PDV_UNAUTHENTICATED + 1];

static pdv_error *race_to_extend(void *unused UNUSED) {
  for (int i = 0; i < 100 / THREADS; i++) {
    pdv_error *error = pdv_session_extend(rig.context, session, 1, NODES(INPUT("x")));
    outcomes[pdv_error_code(error)]++;
    pdv_error_release(error);
  }
  return NULL;
}

TEST(of_a_hundred_racing_extensions_one_wins) {
  open_context(2);
  open_session(NULL, 0);
  run_threads(race_to_extend);
  assert_int_equal(outcomes[PDV_OK], 1);
  assert_int_equal(outcomes[PDV_ABORTED], 99);
}

enum { LINKS = 200 };
static atomic_int links_added;

static pdv_error *check_value(pdv_scope *s, pdv_tensor *tensor, double wanted) {
  if (pdv_scope_error(s)) return pdv_error_retain(pdv_scope_error(s));
  return value_of(tensor) == wanted ? NULL : pdv_error_new(PDV_INTERNAL, "not %g", wanted);
}

/* Link i is worth i + 1. */
static pdv_error *follow_links(void *s) {
  pdv_error *error = NULL;
  for (int next = 1; !error && next <= LINKS;) {
    char name[16];
    (void)snprintf(name, sizeof name, "%d", next);
    bool is_known = links_added >= next;
    pdv_tensor *link = NULL;
    error = pdv_session_run(s, session, SIGNATURE(FETCHES(name)), NULL, &link, NULL);
    if (!error) error = check_value(s, link, ++next);
    if (is_known || pdv_error_code(error) != PDV_NOT_FOUND) continue;
    pdv_error_release(error);
    error = check_value(s, fetch(s, "0"), 1);
    nap(1e-4);
  }
  return error;
}

TEST(runs_go_on_while_the_graph_grows_and_the_cache_turns_over) {
  pdv_scope *s = open_cpus(2);
  open_session_with((pdv_session_options){.cached_signatures = 2});
  EXPECT_OK(extend(NODES(CONSTANT("0", floats(s, "1")))));
  EXPECT_ERROR(try_run(s, SIGNATURE(FETCHES("1")), NULL), PDV_NOT_FOUND);
  int threads[THREADS];
  for (int i = 0; i < THREADS; i++) threads[i] = start_thread(follow_links, scope_on(cpu(i % 2)));
  for (int i = 1; i <= LINKS; i++) {
    char names[2][16];
    for (int j = 0; j < 2; j++) (void)snprintf(names[j], sizeof names[j], "%d", i - j);
    EXPECT_ERROR(extend(NODES(INPUT(names[0]), NODE("bad", "neg", TAKES("who")))), PDV_NOT_FOUND);
    EXPECT_OK(extend(
        NODES(NODE(names[0], "add", TAKES(names[1], "0"), .device = i / 50 % 2 ? "cpu:1" : NULL))));
    links_added = i;
    nap(1e-4);
  }
  for (int i = 0; i < THREADS; i++) EXPECT_OK(join_thread(threads[i]));
}

static void open_stuck_session(pdv_scope *s, pdv_session_options options) {
  open_session_with(options);
  const pdv_attr peer = {"peer", PDV_ATTR_INT, .i = 0};
  EXPECT_OK(extend(NODES(
      CONSTANT("c", floats(s, "1")), BLOCKS("stuck", "c", ANYWHERE),
      BLOCKS("stuck elsewhere", "c", .device = "cpu:1"),
      NODE("waits for it", "neg", TAKES("stuck elsewhere")),
      NODE("empty queue", "recv", ATTRS(peer, {"dtype", PDV_ATTR_DTYPE, .i = PDV_FLOAT32})))));
}

static const char *const stuck_nodes[] = {"stuck", "stuck elsewhere", "waits for it",
                                          "empty queue"};

static pdv_error *run_target(void *name) {
  pdv_scope *s = pdv_scope_open(pdv_context_device(rig.context, 0));
  pdv_scope_fail(s, try_run(s, SIGNATURE(TARGETS(name)), NULL));
  return pdv_scope_close(s);
}

static int start_target(const char *name) { return start_thread(run_target, (void *)name); }

TEST(a_run_ends_at_the_sessions_timeout_or_at_its_own) {
  pdv_scope *s = open_cpus(2);
  open_stuck_session(s, (pdv_session_options){.timeout_seconds = 0.05});
  for (int i = 0; i < COUNT_OF(stuck_nodes); i++)
    EXPECT_ERROR(try_run(s, SIGNATURE(TARGETS(stuck_nodes[i])), NULL), PDV_DEADLINE_EXCEEDED,
                 "session 1 allows a run 0.05 s");
  open_stuck_session(s, (pdv_session_options){.timeout_seconds = 1000});
  for (int i = 0; i < COUNT_OF(stuck_nodes); i++) {
    pdv_scope_set_deadline(s, 0.02);
    EXPECT_ERROR(try_run(s, SIGNATURE(TARGETS(stuck_nodes[i])), NULL), PDV_DEADLINE_EXCEEDED);
  }
  pdv_scope_set_deadline(s, INFINITY);
  EXPECT_TENSOR(fetch(s, "c"), "1");
}

static latch kernels_ended;

static pdv_error *poll_and_linger(pdv_call *call) {
  latch_signal(&probes.arrived);
  pdv_error *error = NULL;
  AWAIT((error = pdv_call_poll(call)));
  nap(0.02);
  latch_signal(&kernels_ended);
  return error;
}

static void open_lingering_session(pdv_scope *s) {
  kernels_ended = 0;
  define_probe("linger", 0, poll_and_linger);
  open_session(NODES(CONSTANT("c", floats(s, "1")),
                     NODE("slow", "linger", TAKES("c"), .device = "cpu:1"),
                     NODE("y", "neg", TAKES("slow"))));
}

static pdv_error *cancel_on_arrival(void *s) {
  latch_wait(&probes.arrived, 1);
  pdv_scope_cancel(s);
  return NULL;
}

TEST(a_run_that_is_stopped_returns_only_after_its_kernels) {
  pdv_scope *s = open_cpus(2);
  open_lingering_session(s);
  pdv_scope *cancelled = scope_on(cpu(0));
  start_thread(cancel_on_arrival, cancelled);
  EXPECT_ERROR(try_run(cancelled, SIGNATURE(FETCHES("y")), NULL), PDV_CANCELLED);
  assert_int_equal(kernels_ended, 1);
  pdv_scope_set_deadline(s, 0.05);
  EXPECT_ERROR(try_run(s, SIGNATURE(FETCHES("y")), NULL), PDV_DEADLINE_EXCEEDED);
  assert_int_equal(kernels_ended, probes.arrived);
}

TEST(closing_cancels_the_running_steps_and_waits_for_them) {
  pdv_scope *s = open_cpus(2);
  open_lingering_session(s);
  int threads[THREADS];
  for (int i = 0; i < THREADS; i++) threads[i] = start_target("y");
  latch_wait(&probes.arrived, THREADS);
  EXPECT_OK(pdv_session_close(rig.context, session));
  assert_int_equal(kernels_ended, THREADS);
  for (int i = 0; i < THREADS; i++)
    EXPECT_ERROR(join_thread(threads[i]), PDV_CANCELLED, "session 1 was closed");
}

TEST(closing_the_context_closes_its_sessions) {
  open_stuck_session(open_cpus(2), (pdv_session_options){0});
  int thread = start_target("waits for it");
  latch_wait(&probes.arrived, 1);
  EXPECT_OK(close_context());
  EXPECT_ERROR(join_thread(thread), PDV_CANCELLED, "was closed");
}

static pdv_error *close_own_session(pdv_call *call) {
  pdv_error *error = pdv_session_close(rig.context, session);
  return error ? error : pass_through(call);
}

TEST(a_kernel_may_close_the_session_that_runs_it) {
  pdv_scope *s = open_cpus(2);
  define_probe("close", 0, close_own_session);
  for (int i = 0; i < 2; i++) {
    open_session(NODES(CONSTANT("c", floats(s, "1")),
                       NODE("close", "close", TAKES("c"), .device = i ? "cpu:1" : NULL),
                       NODE("y", "neg", TAKES("close"))));
    EXPECT_ERROR(try_run(s, SIGNATURE(FETCHES("y")), NULL), PDV_CANCELLED, "was closed");
  }
}

static pdv_error *run_first_callable(void *s) {
  pdv_tensor *y = NULL;
  pdv_error *error = pdv_callable_run(s, session, 0, NULL, 0, &y, 1, NULL);
  return error ? error : check_value(s, y, -1);
}

TEST(a_running_step_outlasts_its_callable_and_its_place_in_the_cache) {
  pdv_scope *s = open_cpus(2);
  open_stuck_session(s, (pdv_session_options){.cached_signatures = 1});
  callable_of(SIGNATURE(FETCHES("waits for it")));
  int thread = start_thread(run_first_callable, scope_on(cpu(0)));
  latch_wait(&probes.arrived, 1);
  EXPECT_OK(pdv_callable_release(rig.context, session, 0));
  EXPECT_OK(extend(NODES(NODE("new", "neg", TAKES("c"), .device = "cpu:1"))));
  EXPECT_TENSOR(fetch(s, "new"), "-1");
  latch_signal(&probes.gate);
  EXPECT_OK(join_thread(thread));
}

TEST(only_an_idle_session_is_collected_and_never_one_that_is_running) {
  pdv_scope *s = open_cpus(2);
  open_session(NULL, 0);
  open_session_with((pdv_session_options){.idle_seconds = 1000});
  open_stuck_session(s, (pdv_session_options){.idle_seconds = 1e-3});
  int thread = start_target("stuck");
  latch_wait(&probes.arrived, 1);
  nap(2e-3);
  assert_int_equal(pdv_session_collect(rig.context), 0);
  latch_signal(&probes.gate);
  EXPECT_OK(join_thread(thread));
  partial_run_of(SIGNATURE(FETCHES("c")));
  nap(2e-3);
  assert_int_equal(pdv_session_collect(rig.context), 1);
  expect_every_call_to_fail(s, FP, "session 3 has been collected, as it was idle");

  for (int i = 0; i < 20; i++) open_session_with((pdv_session_options){.idle_seconds = 1e-12});
  EXPECT_ERROR(pdv_session_describe(rig.context, session - 1, NULL), FP, "collected");
  assert_int_equal(pdv_session_close_all(rig.context), 3);
  EXPECT_ERROR(pdv_session_describe(rig.context, session, NULL), FP, "closed");
}

static atomic_int rounds;

static pdv_error *use_in_every_way(pdv_scope *s) {
  const pdv_signature *all = SIGNATURE(FETCHES("y"));
  int64_t id = 0;
  pdv_tensor *y = NULL;
  pdv_run_report *report = NULL;
  pdv_error *error = pdv_session_run(s, session, all, NULL, &y, &report);
  pdv_run_report_free(report);
  if (!error) error = check_value(s, y, -1);
  if (!error) error = pdv_callable_create(rig.context, session, all, &id);
  if (!error) error = pdv_callable_run(s, session, id, NULL, 0, &y, 1, NULL);
  if (!error) error = pdv_callable_release(rig.context, session, id);
  if (!error) error = pdv_partial_run_begin(rig.context, session, all, &id);
  if (!error) error = pdv_partial_run_continue(s, session, id, all, NULL, &y);
  return error ? error : check_value(s, y, -1);
}

static pdv_error *use_until_closed(void *s) {
  pdv_error *error = NULL;
  while (!(error = use_in_every_way(s))) rounds++;
  if (pdv_error_code(error) != FP && pdv_error_code(error) != PDV_CANCELLED) return error;
  pdv_error_release(error);
  return NULL;
}

TEST(beginning_a_partial_run_ends_a_sessions_idleness) {
  const double idle_seconds = 0.1;
  pdv_scope *s = open_cpus(1);
  open_session_with((pdv_session_options){.idle_seconds = idle_seconds});
  EXPECT_OK(extend(NODES(CONSTANT("c", floats(s, "1")))));
  nap(idle_seconds);
  int64_t began = pdvi_now();
  partial_run_of(SIGNATURE(FETCHES("c")));
  int collected = pdv_session_collect(rig.context);
  bool was_held_up = (double)(pdvi_now() - began) >= idle_seconds * PDVI_SECOND;
  assert_true(collected == 0 || was_held_up);
}

TEST(a_close_may_come_at_any_moment) {
  pdv_scope *s = open_cpus(2);
  pdv_scope *scopes[] = {scope_on(cpu(0)), scope_on(cpu(1))};
  for (int i = 0; i < 5; i++) {
    open_session(NODES(CONSTANT("c", floats(s, "1")),
                       NODE("n", "count", TAKES("c"), .device = "cpu:1"),
                       NODE("y", "neg", TAKES("n"))));
    rounds = 0;
    int threads[COUNT_OF(scopes)];
    for (int j = 0; j < COUNT_OF(scopes); j++)
      threads[j] = start_thread(use_until_closed, scopes[j]);
    AWAIT(rounds >= 10 * i);
    EXPECT_OK(pdv_session_close(rig.context, session));
    for (int j = 0; j < COUNT_OF(scopes); j++) EXPECT_OK(join_thread(threads[j]));
  }
}
