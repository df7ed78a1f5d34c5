/* Growing a session's graph, and running parts of it. */
#include "graph/sessions.h"
#include "support/mock_device.h"

#define IA PDV_INVALID_ARGUMENT

static pdv_error *extend_at(int64_t version, const pdv_node *nodes, int count) {
  return pdv_session_extend(rig.context, session, version, nodes, count);
}

TEST(an_empty_graph_grows_a_version_at_a_time) {
  pdv_scope *s = open_cpus(1);
  EXPECT_OK(pdv_session_create(rig.context, NULL, &session));
  assert_int_equal(session_info().version, 0);
  EXPECT_OK(extend_at(0, NODES(CONSTANT("A", floats(s, "[[3, 2], [-1, 0]]")))));
  assert_int_equal(session_info().version, 1);
  EXPECT_TENSOR(fetch(s, "A"), "[[3, 2], [-1, 0]]");
  EXPECT_OK(extend_at(1, NODES(CONSTANT("x", floats(s, "[[2], [2]]")))));
  assert_int_equal(session_info().version, 2);
  EXPECT_TENSOR(fetch(s, "x:0"), "[[2], [2]]");
  EXPECT_TENSOR(fetch(s, "A"), "[[3, 2], [-1, 0]]");
  assert_int_equal(session_info().plans_made, 2);

  EXPECT_ERROR(extend_at(2, NODES(INPUT("x"))), IA, "\"x\"", "another node has that name");
  EXPECT_ERROR(extend_at(1, NODES(INPUT("x"))), PDV_ABORTED, "at version 2, not 1");
}

static void expect_graph(const char *wanted) {
  char *text = NULL;
  EXPECT_OK(pdv_session_graphviz(rig.context, session, NULL, &text));
  assert_string_equal(text, wanted);
  pdv_text_free(text);
  assert_int_equal(session_info().version, 1);
  assert_int_equal(session_info().node_count, 1);
}

TEST(a_bad_extension_names_its_fault_and_leaves_the_graph_as_it_was) {
  pdv_scope *s = open_parallel(2);
  open_session(NODES(INPUT("x")));
  char *before = NULL;
  EXPECT_OK(pdv_session_graphviz(rig.context, session, NULL, &before));
  const struct {
    pdv_node node;
    pdv_code code;
    const char *text;
  } cases[] = {
      {NODE("bad", "neg", TAKES("last")), IA, "cycle"},
      {NODE("bad", "neg", TAKES("x", "^bad")), IA, "cycle"},
      {NODE("bad", "neg", TAKES("nobody")), PDV_NOT_FOUND, "\"nobody\""},
      {NODE("bad", "neg", TAKES("x", "^nobody")), PDV_NOT_FOUND, "\"nobody\""},
      {NODE("bad", "neg", TAKES("x:1")), IA, "\"x:1\" is no output"},
      {NODE("bad", "frobnicate", TAKES("x")), PDV_NOT_FOUND, "frobnicate"},
      {NODE("bad", "add", TAKES("x", "flag")), IA, "bool"},
      {NODE("bad", "neg", TAKES("x"), .device = "cpu:9"), IA, "CPU:9"},
      {NODE("bad", "neg", TAKES("x"), .device = "PARALLEL:0"), PDV_UNIMPLEMENTED, "PARALLEL:0"},
      {NODE("bad", "call", TAKES("x"), ATTRS({"function", PDV_ATTR_TEXT, .text = "absent"})),
       PDV_NOT_FOUND, "\"absent\""},
      {INPUT("x"), IA, "another node has that name"},
      {INPUT("bad:1"), IA, "colon and digits"},
  };
  pdv_node nodes[] = {NODE("first", "neg", TAKES("x")), CONSTANT("flag", bools(s, "1")),
                      INPUT("bad"), NODE("last", "add", TAKES("first", "bad"))};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    nodes[2] = cases[i].node;
    EXPECT_ERROR(extend(nodes, COUNT_OF(nodes)), cases[i].code, cases[i].text);
    expect_graph(before);
    EXPECT_ERROR(try_run(s, SIGNATURE(FETCHES("first")), NULL), PDV_NOT_FOUND, "\"first\"");
  }
  EXPECT_ERROR(extend_at(0, nodes, 1), PDV_ABORTED, "version");
  EXPECT_ERROR(extend(NULL, 1), IA, "list");
  expect_graph(before);
  pdv_text_free(before);
  nodes[2] = (pdv_node)INPUT("bad");
  EXPECT_OK(extend(nodes, COUNT_OF(nodes)));
  EXPECT_TENSOR(run(s, SIGNATURE(FEEDS("bad", "x"), FETCHES("last")),
                    INPUTS(floats(s, "{5|6}"), floats(s, "1"))),
                "{4|5}");
}

TEST(a_bad_run_names_its_fault_and_caches_nothing) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *one = floats(s, "1");
  open_session(NODES(INPUT("x"), NODE("y", "neg", TAKES("x")), CONSTANT("v", pdv_variable(s, one)),
                     NODE("bump", "assign_add", TAKES("v", "x"))));
  const struct {
    const pdv_signature *signature;
    pdv_code code;
    const char *text;
  } cases[] = {
      {SIGNATURE(FEEDS("who"), FETCHES("y")), PDV_NOT_FOUND, "\"who\""},
      {SIGNATURE(FETCHES("who:0")), PDV_NOT_FOUND, "\"who\""},
      {SIGNATURE(TARGETS("who")), PDV_NOT_FOUND, "\"who\""},
      {SIGNATURE(FEEDS("x")), IA, "no fetch and no target"},
      {NULL, IA, "no fetch and no target"},
      {SIGNATURE(FETCHES("y:1")), IA, "\"y:1\" is no output"},
      {SIGNATURE(FETCHES("y:99999999999999999999")), IA, "is no output"},
      {SIGNATURE(FEEDS("x"), FETCHES("bump")), IA, "\"bump\" is no output"},
      {SIGNATURE(FEEDS("x", "x:0"), FETCHES("y")), IA, "\"x:0\" is fed twice"},
      {SIGNATURE(FEEDS("x"), FETCHES("x:0")), IA, "\"x:0\" is both fed and fetched"},
      {SIGNATURE(FETCHES("y")), IA, "\"x\" is needed, but not fed"},
      {SIGNATURE(FETCHES(NULL)), IA, "NULL"},
      {SIGNATURE(.fetch_count = 1), IA, "fetches must be a list"},
      {SIGNATURE(FETCHES("y"), .target_count = -1), IA, "targets must be a list"},
      {&(pdv_signature){FETCHES("y")}, IA, "size"},
  };
  for (int i = 0; i < COUNT_OF(cases); i++)
    EXPECT_ERROR(try_run(s, cases[i].signature, INPUTS(one, one)), cases[i].code, "pdv_session_run",
                 cases[i].text);
  assert_int_equal(session_info().cached_signatures, 0);

  const pdv_signature *step = SIGNATURE(FEEDS("x"), FETCHES("y"), TARGETS("bump"));
  pdv_tensor *output = one;
  EXPECT_ERROR(pdv_session_run(s, session, step, INPUTS(bools(s, "1")), &output, NULL), IA,
               "\"x:0\" must be a float32 tensor, not a bool tensor");
  assert_null(output);
  EXPECT_ERROR(try_run(s, step, INPUTS(NULL)), IA, "\"x:0\" is NULL");
  EXPECT_ERROR(try_run(s, step, NULL), IA, "inputs is NULL");
  EXPECT_ERROR(pdv_session_run(s, session, step, &one, NULL, NULL), IA, "out_tensors is NULL");
  EXPECT_ERROR(try_run(NULL, step, &one), IA, "scope is NULL");
  EXPECT_ERROR(try_run(s, SIGNATURE(FEEDS("x", "v"), TARGETS("bump")), INPUTS(one, one)), IA,
               "\"v:0\" must be a float32 variable");
  EXPECT_TENSOR(fetch(s, "v"), "1");
}

TEST(runaway_recursion_is_an_error_that_names_the_function_and_the_node) {
  pdv_scope *s = open_cpus(1);
  DEFINE("stop", x);
  DEFINE("again", branch(r, bools(r, "1"), "again", "stop", x));
  open_session(NODES(INPUT("x"), NODE("y", "neg", TAKES("x")),
                     NODE("deep", "call", TAKES("x"), .output_count = 1,
                          ATTRS({"function", PDV_ATTR_TEXT, .text = "again"}))));
  EXPECT_ERROR(try_run(s, SIGNATURE(FEEDS("x"), FETCHES("deep")), INPUTS(floats(s, "1"))),
               PDV_RESOURCE_EXHAUSTED, "nested more than 128", "\"again\"", "node \"deep\"");
  EXPECT_TENSOR(run(s, SIGNATURE(FEEDS("x"), FETCHES("y")), INPUTS(floats(s, "1"))), "-1");
}

TEST(power_iteration_through_a_fed_constant_finds_the_eigenvalue) {
  pdv_scope *s = open_cpus(2);
  open_session(NODES(CONSTANT("A", floats(s, "[[3, 2], [-1, 0]]")),
                     CONSTANT("x", floats(s, "[[0], [0]]")),
                     NODE("y", "matmul", TAKES("A", "x"), .device = "cpu:1"),
                     NODE("squares", "mul", TAKES("y", "y")), NODE("sum", "sum", TAKES("squares")),
                     NODE("norm", "sqrt", TAKES("sum")), NODE("next", "div", TAKES("y", "norm"))));
  pdv_tensor *found[] = {floats(s, "[[0.3], [0.7]]"), NULL};
  for (int i = 0; i < 30; i++)
    EXPECT_OK(pdv_session_run(s, session, SIGNATURE(FEEDS("x"), FETCHES("next", "norm")), found,
                              found, NULL));
  assert_true(fabs(value_of(found[1]) - 2) < 0.01);
  assert_int_equal(session_info().plans_made, 1);
}

TEST_IN_BOTH_MODES(a_product_runs_by_name_and_as_a_callable) {
  pdv_scope *s = open_cpus(2);
  open_session(NODES(CONSTANT("A", floats(s, "[[1, 2], [3, 4]]")), INPUT("x"),
                     NODE("y", "matmul", TAKES("A", "x"))));
  const pdv_signature *product = SIGNATURE(FEEDS("x"), FETCHES("y"));
  pdv_tensor *x = pdv_neg(s, floats(s, "[[-5], [-6]]"));
  EXPECT_TENSOR(run(s, product, &x), "[[17], [39]]");
  pdv_tensor *y = NULL;
  EXPECT_OK(pdv_callable_run(scope_on(cpu(1)), session, callable_of(product), &x, 1, &y, 1, NULL));
  EXPECT_TENSOR(y, "[[17], [39]]");
  assert_ptr_equal(pdv_tensor_device(y), cpu(1));
}

TEST(only_ancestors_run_and_a_feed_cuts_off_its_maker) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(CONSTANT("c", floats(s, "2")), NODE("counted", "count", TAKES("c")),
                     NODE("y", "neg", TAKES("counted")), FAILS("bad", "c", ANYWHERE),
                     NODE("after", "neg", TAKES("c", "^counted"))));
  EXPECT_TENSOR(run(s, SIGNATURE(FEEDS("counted"), FETCHES("y")), INPUTS(floats(s, "7"))), "-7");
  assert_int_equal(probes.counted, 0);
  EXPECT_TENSOR(fetch(s, "y"), "-2");
  EXPECT_OK(try_run(s, SIGNATURE(TARGETS("counted", "counted")), NULL));
  for (int i = 0; i < 2; i++) EXPECT_TENSOR(fetch(s, "after"), "-2");
  assert_int_equal(probes.counted, 4);
  EXPECT_ERROR(try_run(s, SIGNATURE(TARGETS("bad")), NULL), PDV_DATA_LOSS, "node \"bad\"");
}

TEST(a_variable_persists_between_runs_and_a_fed_one_is_read_at_the_start) {
  pdv_scope *s = open_cpus(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "0"));
  open_session(NODES(CONSTANT("v", v), CONSTANT("start", floats(s, "1.2")), INPUT("x"),
                     NODE("init", "assign", TAKES("v", "start"), .device = "cpu:1"),
                     NODE("y", "identity", TAKES("x", "^init"))));
  pdv_tensor *before = fetch(s, "v");
  EXPECT_TENSOR(run(s, SIGNATURE(FEEDS("x"), FETCHES("y")), &v), "0");
  assert_true(value_of(fetch(s, "v")) == 1.2F);
  EXPECT_TENSOR(before, "0");
}

TEST(a_failed_control_input_on_another_device_stops_its_node) {
  pdv_scope *s = open_cpus(2);
  open_session(NODES(INPUT("x"), BLOCKS("slow", "x", .device = "cpu:1"),
                     FAILS("check", "slow", .device = "cpu:1"),
                     NODE("write", "count", TAKES("x", "^check"))));
  start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_ERROR(try_run(s, SIGNATURE(FEEDS("x"), TARGETS("write")), INPUTS(floats(s, "1"))),
               PDV_DATA_LOSS, "\"check\"");
  assert_int_equal(probes.counted, 0);
}

TEST(plans_are_cached_by_their_whole_normal_key) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(CONSTANT("a", floats(s, "1")), CONSTANT("b", floats(s, "2")),
                     NODE("d", "sub", TAKES("a", "b")), NODE("n", "neg", TAKES("d"))));
  pdv_tensor *ten = floats(s, "10");
  pdv_tensor *three = floats(s, "3");
  EXPECT_TENSOR(run(s, SIGNATURE(FEEDS("a", "b"), FETCHES("d", "n")), INPUTS(ten, three)), "7");
  pdv_tensor *outputs[3];
  EXPECT_OK(pdv_session_run(s, session, SIGNATURE(FEEDS("b:0", "a"), FETCHES("n", "d:0", "n:0")),
                            INPUTS(ten, three), outputs, NULL));
  EXPECT_TENSOR(outputs[0], "7");
  EXPECT_TENSOR(outputs[1], "-7");
  EXPECT_TENSOR(outputs[2], "7");
  assert_int_equal(session_info().plans_made, 1);

  EXPECT_TENSOR(run(s, SIGNATURE(FEEDS("a"), FETCHES("d")), &ten), "8");
  EXPECT_TENSOR(run(s, SIGNATURE(FETCHES("a", "d")), NULL), "1");
  EXPECT_TENSOR(run(s, SIGNATURE(FETCHES("d"), TARGETS("a")), NULL), "-1");
  EXPECT_TENSOR(run(s, SIGNATURE(FETCHES("d")), NULL), "-1");
  EXPECT_TENSOR(run(s, SIGNATURE(FETCHES("d"), REWIRES({"a", "b"})), NULL), "0");
  EXPECT_TENSOR(run(s, SIGNATURE(FETCHES("d"), REWIRES({"a", "b"}, {"b", "a"})), NULL), "1");
  EXPECT_TENSOR(run(s, SIGNATURE(FETCHES("d"), REWIRES({"b", "a"}, {"a", "b:0"})), NULL), "1");
  assert_int_equal(session_info().plans_made, 7);
}

TEST(the_cache_drops_the_least_recently_used_but_a_callable_keeps_its_plan) {
  pdv_scope *s = open_cpus(1);
  open_session_with((pdv_session_options){.cached_signatures = 2});
  EXPECT_OK(extend(NODES(CONSTANT("a", floats(s, "1")), CONSTANT("b", floats(s, "2")),
                         CONSTANT("c", floats(s, "3")), CONSTANT("d", floats(s, "4")))));
  int64_t callable = callable_of(SIGNATURE(FETCHES("d")));
  const char *const names[] = {"a", "b", "a", "c", "a", "b"};
  const int made[] = {2, 3, 3, 4, 4, 5};
  for (int i = 0; i < COUNT_OF(names); i++) {
    assert_true(value_of(fetch(s, names[i])) == names[i][0] - 'a' + 1);
    assert_int_equal(session_info().plans_made, made[i]);
    assert_int_equal(session_info().cached_signatures, 2);
  }
  pdv_tensor *d = NULL;
  EXPECT_OK(pdv_callable_run(s, session, callable, NULL, 0, &d, 1, NULL));
  EXPECT_TENSOR(d, "4");
  assert_int_equal(session_info().plans_made, 5);
}

TEST(a_callable_runs_until_it_is_released) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(INPUT("x"), NODE("y", "neg", TAKES("x"))));
  const pdv_signature *negation = SIGNATURE(FEEDS("x"), FETCHES("y"));
  assert_int_equal(callable_of(negation), 0);
  pdv_tensor *x = floats(s, "2");
  for (int i = 0; i < 2; i++) {
    EXPECT_OK(pdv_callable_run(s, session, 0, &x, 1, &x, 1, NULL));
    EXPECT_TENSOR(x, i ? "2" : "-2");
  }
  pdv_tensor *y = NULL;
  EXPECT_ERROR(pdv_callable_run(s, session, 0, &x, 1, NULL, 1, NULL), IA, "out_tensors is NULL");
  EXPECT_ERROR(pdv_callable_run(s, session, 0, &x, 0, &y, 1, NULL), IA, "1 feeds and 1 fetches");
  EXPECT_ERROR(pdv_callable_run(s, session, 0, &x, 1, &y, 0, NULL), IA, "not 1 and 0");
  for (int i = 0; i < 3; i++) EXPECT_OK(pdv_callable_release(rig.context, session, i / 2));
  EXPECT_ERROR(pdv_callable_run(s, session, 0, &x, 1, &y, 1, NULL), IA, "0 has been released");
  EXPECT_ERROR(pdv_callable_run(s, session, 1, &x, 1, &y, 1, NULL), IA, "1 was never made");
  assert_int_equal(callable_of(negation), 1);
  assert_int_equal(session_info().callables, 1);
}

TEST(rewiring_is_checked_when_a_callable_is_made) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(CONSTANT("a", floats(s, "1")), NODE("b", "neg", TAKES("a")),
                     NODE("c", "add", TAKES("b", "b")), CONSTANT("flag", bools(s, "1")), INPUT("x"),
                     NODE("late", "exp", TAKES("x"))));
  const struct {
    const pdv_signature *signature;
    pdv_code code;
    const char *text;
  } cases[] = {
      {SIGNATURE(FETCHES("c"), REWIRES({"a", "c"})), IA, "cycle"},
      {SIGNATURE(FETCHES("c"), REWIRES({"a", "a:0"})), IA, "cycle"},
      {SIGNATURE(FETCHES("c"), REWIRES({"a", "who"})), IA, "\"who\""},
      {SIGNATURE(FETCHES("c"), REWIRES({"a", "late:17"})), IA, "\"late:17\" is no output"},
      {SIGNATURE(FETCHES("c"), REWIRES({"a", "x"}, {"a:0", "late"})), IA, "rewired twice"},
      {SIGNATURE(FEEDS("a"), FETCHES("c"), REWIRES({"a", "x"})), IA, "both fed and rewired"},
      {SIGNATURE(FETCHES("c"), REWIRES({"a", "flag"})), IA, "\"a\" is a float32 tensor"},
      {SIGNATURE(FETCHES("c"), REWIRES({"who", "a"})), PDV_NOT_FOUND, "\"who\""},
  };
  for (int i = 0; i < COUNT_OF(cases); i++)
    EXPECT_ERROR(pdv_callable_create(rig.context, session, cases[i].signature, &(int64_t){0}),
                 cases[i].code, cases[i].text);
  int64_t callable = callable_of(SIGNATURE(FEEDS("x"), FETCHES("c", "b"), REWIRES({"b", "late"})));
  assert_int_equal(callable, 0);
  pdv_tensor *outputs[2];
  EXPECT_OK(pdv_callable_run(s, session, callable, INPUTS(floats(s, "0")), 1, outputs, 2, NULL));
  EXPECT_TENSOR(outputs[0], "2");
  EXPECT_TENSOR(outputs[1], "1");
  EXPECT_TENSOR(fetch(s, "c"), "-2");
}

TEST(a_finalized_session_runs_only_what_it_knows) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(CONSTANT("a", floats(s, "1")), NODE("b", "neg", TAKES("a")),
                     NODE("c", "neg", TAKES("b"))));
  int64_t callable = callable_of(SIGNATURE(FETCHES("b")));
  EXPECT_TENSOR(fetch(s, "a"), "1");
  EXPECT_OK(pdv_session_finalize(rig.context, session));
  pdv_tensor *b = NULL;
  EXPECT_OK(pdv_callable_run(s, session, callable, NULL, 0, &b, 1, NULL));
  EXPECT_TENSOR(b, "-1");
  EXPECT_TENSOR(fetch(s, "a:0"), "1");
  const pdv_signature *fresh = SIGNATURE(FETCHES("c"));
  EXPECT_ERROR(try_run(s, fresh, NULL), PDV_FAILED_PRECONDITION, "finalized");
  EXPECT_ERROR(pdv_callable_create(rig.context, session, fresh, &callable), PDV_FAILED_PRECONDITION,
               "finalized");
  EXPECT_ERROR(extend(NODES(INPUT("x"))), PDV_FAILED_PRECONDITION, "finalized");
}

static void open_summing_session(pdv_scope *s) {
  open_session(NODES(INPUT("x"), CONSTANT("ten", floats(s, "10")),
                     NODE("scaled", "mul", TAKES("x", "ten")),
                     NODE("sum", "allreduce", TAKES("scaled"))));
}

#define SUM SIGNATURE(FEEDS("x"), FETCHES("sum"))

TEST_IN_BOTH_MODES(on_a_parallel_device_each_node_fans_out) {
  pdv_scope *s = open_parallel(3);
  open_summing_session(scope_on(cpu(0)));
  for (int i = 0; i < 2; i++)
    EXPECT_TENSOR(run(s, SUM, INPUTS(floats(s, "{1|2|3}"))), "{60|60|60}");
}

static void sum_on_replica(pdv_scope *s, void *x) {
  if (value_of(run(s, SUM, INPUTS(x))) != 30)
    pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "a wrong sum"));
}

static void go_on_after_a_refusal(pdv_scope *s, void *x) {
  pdv_error_release(try_run(s, SUM, INPUTS(pdv_scope_replica(s) ? bools(s, "1") : x)));
  pdv_allreduce(s, x, PDV_SUM);
}

TEST(replicas_run_one_session_and_never_meet_out_of_step) {
  pdv_scope *s = open_parallel(2);
  open_summing_session(scope_on(cpu(0)));
  pdv_tensor *x = floats(s, "{1|2}");
  EXPECT_OK(pdv_parallel_run(rig.parallel, sum_on_replica, x, NULL));
  assert_int_equal(EXPECT_ERROR(pdv_parallel_run(rig.parallel, go_on_after_a_refusal, x, NULL), IA,
                                "must be a float32"),
                   1);
}

TEST(a_recording_and_a_tape_see_the_nodes_of_a_run) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(INPUT("x"), NODE("y", "mul", TAKES("x", "x"))));
  const pdv_signature *square = SIGNATURE(FEEDS("x"), FETCHES("y"));
  DEFINE("square", run(r, square, &x));
  pdv_tensor *x = floats(s, "3");
  EXPECT_TENSOR(call(s, "square", &x, 1), "9");
  pdv_watch(s, &x, 1);
  pdv_tensor *slope = NULL;
  pdv_gradients(s, run(s, square, &x), &x, 1, &slope);
  EXPECT_TENSOR(slope, "6");
}

TEST(a_run_comes_after_its_scopes_queued_ops_and_stops_at_their_failure) {
  pdv_scope *sync = open_cpus(1);
  pdv_tensor *v = pdv_variable(sync, floats(sync, "0"));
  open_session(NODES(CONSTANT("v", v), NODE("counted", "count", TAKES("v"))));
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_assign(s, v, block_on(s, floats(s, "5"), EVERY_REPLICA));
  start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_TENSOR(fetch(s, "v"), "5");
  pdv_scope *doomed = pdv_scope_nest(s);
  fail_on(doomed, v, EVERY_REPLICA);
  EXPECT_ERROR(try_run(doomed, SIGNATURE(TARGETS("counted")), NULL), PDV_DATA_LOSS, "injected");
  assert_int_equal(probes.counted, 0);
  pdv_error_release(pdv_scope_close(doomed));
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS);
}

TEST(the_devices_listed_are_those_that_a_node_can_name) {
  open_parallel(3);
  open_session(NULL, 0);
  pdv_device *devices[3] = {0};
  int count = 0;
  EXPECT_OK(pdv_session_list_devices(rig.context, session, devices, 2, &count));
  assert_int_equal(count, 3);
  assert_true(devices[0] == cpu(0) && devices[1] == cpu(1) && !devices[2]);
}

static const pdv_node_cost *cost_of(const pdv_run_report *report, const char *node,
                                    const char *op) {
  for (int i = 0; i < report->node_count; i++)
    if (strcmp(report->nodes[i]->node, node) == 0 && strcmp(report->nodes[i]->op, op) == 0)
      return report->nodes[i];
  fail_msg("the report has no %s \"%s\"", op, node);
  abort();
}

TEST(a_report_has_each_nodes_device_time_and_memory_and_the_partitions) {
  pdv_scope *s = open_cpus(2);
  pdv_scope *other = scope_on(cpu(1));
  open_session(NODES(INPUT("x"), CONSTANT("c", floats(s, "2")), NODE("a", "mul", TAKES("x", "c")),
                     NODE("b", "relu", TAKES("a")), NODE("y", "sum", TAKES("b"), .device = "cpu:1"),
                     CONSTANT("v", pdv_variable(other, floats(other, "0"))),
                     NODE("keep", "assign", TAKES("v", "c"))));
  const pdv_signature *all = SIGNATURE(FEEDS("x"), FETCHES("y"), TARGETS("keep"));
  pdv_tensor *x = long_vector(s, 1);
  EXPECT_TENSOR(run(s, all, &x), "200");
  pdv_tensor *y = NULL;
  pdv_run_report *report = NULL;
  EXPECT_OK(pdv_session_run(s, session, all, &x, &y, &report));
  EXPECT_TENSOR(y, "200");
  EXPECT_OK(pdv_session_close(rig.context, session));
  assert_int_equal(report->partition_count, 2);
  assert_int_equal(report->node_count, 7);
  assert_int_equal(cost_of(report, "c", "constant")->bytes, sizeof(float));
  assert_int_equal(cost_of(report, "a", "mul")->bytes, LONG_VECTOR * sizeof(float));
  assert_string_equal(cost_of(report, "keep", "assign")->device, LOCAL "CPU:1");
  assert_int_equal(cost_of(report, "", "recv")->partition, 1);
  const pdv_node_cost *relu = cost_of(report, "b", "relu");
  const pdv_node_cost *sum = cost_of(report, "y", "sum");
  assert_string_equal(relu->device, LOCAL "CPU:0");
  assert_string_equal(sum->device, LOCAL "CPU:1");
  assert_true(relu->started >= 0 && relu->seconds >= 0);
  assert_true(relu->started + relu->seconds <= sum->started);
  EXPECT_CONTAINS(report->partitions, "partition 1 on CPU:1");
  pdv_run_report_free(report);
  EXPECT_ERROR(pdv_session_run(s, session, all, &x, &y, &report), PDV_FAILED_PRECONDITION);
  assert_null(report);
}

static pdv_error *be_out_of_memory(pdv_call *call UNUSED) {
  return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "no room");
}

TEST(running_out_of_memory_lists_the_live_tensors_by_node) {
  pdv_scope *s = open_parallel(2);
  define_probe("hog", 0, be_out_of_memory);
  open_session(NODES(INPUT("x"), NODE("gone", "neg", TAKES("x")),
                     NODE("small", "sum", TAKES("gone")), NODE("big", "softmax", TAKES("x")),
                     NODE("hog", "hog", TAKES("small")), NODE("y", "add", TAKES("big", "hog"))));
  const pdv_signature *all = SIGNATURE(FEEDS("x"), FETCHES("y"));
  pdv_tensor *x = long_vector(s, 1);
  const char *list = "Live tensors: 2, of 808 bytes; \"big:0\" has 800 on PARALLEL:0; \"small:0\" "
                     "has 8 on PARALLEL:0";
  EXPECT_ERROR(try_run(s, all, &x), PDV_RESOURCE_EXHAUSTED, "no room", "node \"hog\"", list);
  EXPECT_ERROR(pdv_partial_run_continue(s, session, partial_run_of(all), all, &x, &x),
               PDV_RESOURCE_EXHAUSTED, "node \"hog\"", list);
}

TEST(partitions_wait_for_each_others_queued_work) {
  pdv_scope *s = open_cpus(1);
  add_mock("MOCK");
  mock *second = add_mock("MOCK");
  open_session(NODES(INPUT("x"), CONSTANT("one", long_vector(s, 1)),
                     NODE("a", "add", TAKES("x", "one"), .device = "MOCK:0"),
                     NODE("b", "add", TAKES("a", "a"), .device = "MOCK:1"),
                     NODE("c", "add", TAKES("a", "b"), .device = "MOCK:0"),
                     NODE("y", "neg", TAKES("c"))));
  const pdv_signature *all = SIGNATURE(FEEDS("x"), FETCHES("y", "b"));
  pdv_tensor *outputs[2];
  for (int i = 0; i < 3; i++) {
    EXPECT_OK(pdv_session_run(s, session, all, INPUTS(long_vector(s, (float)i)), outputs, NULL));
    assert_true(value_of(outputs[0]) == -3 * (i + 1) && value_of(outputs[1]) == 2 * (i + 1));
    assert_ptr_equal(pdv_tensor_device(outputs[1]), second->device);
  }
  EXPECT_OK(pdv_device_remove(second->device));
  EXPECT_ERROR(try_run(s, all, INPUTS(long_vector(s, 1))), PDV_FAILED_PRECONDITION, "MOCK:1",
               "removed");
}

TEST(a_custom_device_sees_every_node_of_every_run) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(CONSTANT("c", floats(s, "2")), NODE("a", "neg", TAKES("c")),
                     NODE("y", "mul", TAKES("a", "a"))));
  pdv_device *recording = recording_over(cpu(0));
  EXPECT_TENSOR(fetch(s, "y"), "4");
  for (int run = 0; run < 2; run++) EXPECT_TENSOR(fetch(scope_on(recording), "y"), "{4}");
  assert_string_equal(pdv_recording_names(recording, 0, (char[64]){0}, 64),
                      "replicate neg mul replicate neg mul");
}
