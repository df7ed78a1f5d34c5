/* Partial runs. */
#include "graph/sessions.h"

#define IA PDV_INVALID_ARGUMENT

static pdv_tensor *outputs[MOST_FETCHES];

static pdv_error *give(pdv_scope *s, int64_t partial, const pdv_signature *piece,
                       pdv_tensor *const *inputs) {
  return pdv_partial_run_continue(s, session, partial, piece, inputs, outputs);
}

static int64_t begin_sum(void) {
  open_session(NODES(INPUT("a"), INPUT("b"), NODE("id a", "count", TAKES("a")),
                     NODE("id b", "identity", TAKES("b")),
                     NODE("sum", "add", TAKES("id a", "id b"), .device = "cpu:1")));
  return partial_run_of(SIGNATURE(FEEDS("a", "b"), FETCHES("id a", "id b", "sum")));
}

TEST_IN_BOTH_MODES(a_step_is_fed_and_fetched_in_pieces) {
  pdv_scope *s = open_cpus(2);
  int64_t partial = begin_sum();
  assert_int_equal(partial, 0);
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("a"), FETCHES("id a")), INPUTS(floats(s, "11"))));
  EXPECT_TENSOR(outputs[0], "11");
  assert_int_equal(session_info().partial_runs, 1);
  EXPECT_OK(
      give(s, partial, SIGNATURE(FEEDS("b:0"), FETCHES("sum", "id b")), INPUTS(floats(s, "22"))));
  EXPECT_TENSOR(outputs[0], "33");
  EXPECT_TENSOR(outputs[1], "22");
  assert_ptr_equal(pdv_tensor_device(outputs[0]), cpu(1));
  assert_int_equal(probes.counted, 1);
  assert_int_equal(session_info().partial_runs, 0);
  EXPECT_ERROR(give(s, partial, NULL, NULL), IA, "partial run 0 has ended");
  EXPECT_ERROR(give(s, 1, NULL, NULL), IA, "partial run 1 was never begun");
  assert_int_equal(partial_run_of(SIGNATURE(FEEDS("b", "a"), FETCHES("sum", "id a", "id b"))), 1);
  assert_int_equal(session_info().plans_made, 1);
}

TEST(a_refused_piece_consumes_nothing) {
  pdv_scope *s = open_cpus(2);
  int64_t partial = begin_sum();
  pdv_tensor *const inputs[] = {long_vector(s, 1), bools(s, "1")};
  const struct {
    const pdv_signature *piece;
    const char *text;
  } cases[] = {
      {SIGNATURE(FEEDS("a"), FETCHES("id a", "sum")), "needs \"b:0\", which has not been fed"},
      {SIGNATURE(FEEDS("a", "id b")), "\"id b\" was not declared as a feed"},
      {SIGNATURE(FEEDS("a"), FETCHES("who")), "\"who\" was not declared as a fetch"},
      {SIGNATURE(FEEDS("a"), TARGETS("sum")), "\"sum\" was not declared as a target"},
      {SIGNATURE(FEEDS("a", "a:0")), "the feed \"a:0\" has been used already"},
      {SIGNATURE(FEEDS("a"), FETCHES("id a", "id a")), "the fetch \"id a\" has been used"},
      {SIGNATURE(FEEDS("a", "b"), FETCHES("id a", "id b", "sum")), "\"b:0\" must be a float32"},
      {SIGNATURE(FEEDS("a"), REWIRES({"a", "b"})), "rewires"},
  };
  for (int i = 0; i < COUNT_OF(cases); i++)
    EXPECT_ERROR(give(s, partial, cases[i].piece, inputs), IA, cases[i].text);
  assert_int_equal(probes.counted, 0);

  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("b"), FETCHES("id b")), INPUTS(floats(s, "2"))));
  EXPECT_ERROR(give(s, partial, SIGNATURE(FEEDS("b")), inputs), IA, "used already");
  EXPECT_ERROR(give(s, partial, SIGNATURE(FETCHES("id b")), NULL), IA, "used already");
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("a")), INPUTS(floats(s, "3"))));
  EXPECT_OK(give(s, partial, SIGNATURE(FETCHES("sum", "id a")), NULL));
  EXPECT_TENSOR(outputs[0], "5");
}

TEST(the_second_output_of_a_node_can_be_fed) {
  pdv_scope *s = open_cpus(1);
  pdv_scope *r = pdv_function_begin(rig.context, "switch");
  pdv_tensor *x = pdv_parameter(r, PDV_BOOL);
  EXPECT_OK(pdv_function_end(r, LIST(x, x)));
  open_session(NODES(CONSTANT("no", bools(s, "0")),
                     NODE("switch", "call", TAKES("no"), .output_count = 2,
                          ATTRS({"function", PDV_ATTR_TEXT, .text = "switch"})),
                     NODE("y", "identity", TAKES("switch:1"))));
  int64_t partial = partial_run_of(SIGNATURE(FEEDS("switch:1"), FETCHES("y", "switch")));
  EXPECT_OK(give(s, partial, SIGNATURE(FETCHES("switch")), NULL));
  assert_true(value_of(outputs[0]) == 0);
  EXPECT_ERROR(give(s, partial, SIGNATURE(FETCHES("y")), NULL), IA, "needs \"switch:1\"");
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("switch:1"), FETCHES("y")), INPUTS(bools(s, "1"))));
  assert_true(value_of(outputs[0]) == 1);
}

TEST(controls_and_named_targets_run_when_asked_and_other_targets_last) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *v = pdv_variable(s, floats(s, "0"));
  open_session(NODES(
      CONSTANT("v", v), INPUT("a"), INPUT("b"), INPUT("c"),
      NODE("add a", "assign_add", TAKES("v", "a")), NODE("add b", "assign_add", TAKES("v", "b")),
      NODE("add c", "assign_add", TAKES("v", "c")), NODE("seen", "read", TAKES("v", "^add b"))));
  int64_t partial = partial_run_of(
      SIGNATURE(FEEDS("a", "b", "c"), FETCHES("seen", "v"), TARGETS("add a", "add c")));
  EXPECT_ERROR(give(s, partial, SIGNATURE(FETCHES("seen")), NULL), IA, "needs \"b:0\"");
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("a", "b", "c"), FETCHES("seen")),
                 INPUTS(floats(s, "1"), floats(s, "10"), floats(s, "100"))));
  EXPECT_TENSOR(outputs[0], "10");
  EXPECT_OK(give(s, partial, SIGNATURE(TARGETS("add c")), NULL));
  EXPECT_TENSOR(pdv_read(s, v), "110");
  EXPECT_OK(give(s, partial, SIGNATURE(FETCHES("v")), NULL));
  EXPECT_TENSOR(outputs[0], "111");
}

TEST(collectives_run_in_the_piece_that_needs_them) {
  pdv_scope *s = open_parallel(2);
  open_session(NODES(INPUT("a"), INPUT("b"), NODE("sum a", "allreduce", TAKES("a")),
                     NODE("sum b", "allreduce", TAKES("b"))));
  int64_t partial = partial_run_of(SIGNATURE(FEEDS("a", "b"), FETCHES("sum a", "sum b")));
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("b"), FETCHES("sum b")), INPUTS(floats(s, "{1|2}"))));
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("a"), FETCHES("sum a")), outputs));
  EXPECT_TENSOR(outputs[0], "{6|6}");
}

static int64_t steps_seen[4];
static int steps_seen_count;
static latch steps_ended;

static void end_step(void *state UNUSED) { latch_signal(&steps_ended); }

static pdv_error *note_step(pdv_call *call) {
  steps_seen[steps_seen_count++] = pdv_call_step(call);
  pdv_error *error = pdv_call_step_state(call, steps_seen, 1, end_step, &(void *){NULL});
  return error ? error : pass_through(call);
}

TEST(all_the_pieces_are_one_step_with_one_rendezvous) {
  pdv_scope *s = open_cpus(1);
  define_probe("note", 0, note_step);
  const pdv_attr peer = {"peer", PDV_ATTR_INT, .i = 0};
  open_session(NODES(INPUT("x"), NODE("first", "note", TAKES("x")),
                     NODE("send", "send", TAKES("first"), ATTRS(peer)),
                     NODE("recv", "recv", ATTRS(peer, {"dtype", PDV_ATTR_DTYPE, .i = PDV_FLOAT32})),
                     NODE("second", "note", TAKES("recv"))));
  const pdv_signature *whole = SIGNATURE(FEEDS("x"), FETCHES("second"), TARGETS("send"));
  int64_t partial = partial_run_of(whole);
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS("x"), TARGETS("send")), INPUTS(floats(s, "4"))));
  pdv_run_report *report = NULL;
  EXPECT_OK(pdv_session_run(s, session, whole, INPUTS(floats(s, "9")), outputs, &report));
  EXPECT_TENSOR(outputs[0], "9");
  assert_int_equal(steps_ended, 1);
  EXPECT_OK(give(scope_on(cpu(0)), partial, SIGNATURE(FETCHES("second")), NULL));
  EXPECT_TENSOR(outputs[0], "4");
  assert_int_equal(steps_ended, 2);
  assert_true(steps_seen[0] && steps_seen[0] == steps_seen[3] && steps_seen[0] != report->step);
  assert_true(steps_seen[1] == report->step && steps_seen[2] == report->step);
  pdv_run_report_free(report);
}

TEST(a_failed_node_ends_the_run) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(INPUT("x"), FAILS("bad", "x", ANYWHERE), NODE("y", "neg", TAKES("x"))));
  int64_t partial = partial_run_of(SIGNATURE(FEEDS("x"), FETCHES("bad", "y")));
  EXPECT_ERROR(give(s, partial, SIGNATURE(FEEDS("x"), FETCHES("bad")), INPUTS(floats(s, "1"))),
               PDV_DATA_LOSS, "node \"bad\"");
  EXPECT_ERROR(give(s, partial, SIGNATURE(FETCHES("y")), NULL), IA, "has ended");
}

static void feed_borrowed(int64_t partial, const char *name, latch *released) {
  static const float data[LONG_VECTOR];
  pdv_scope *s = pdv_scope_open(cpu(0));
  pdv_tensor *x =
      pdv_borrow(s, PDV_FLOAT32, 1, (int64_t[]){LONG_VECTOR}, data, signal_release, released);
  EXPECT_OK(give(s, partial, SIGNATURE(FEEDS(name)), &x));
  EXPECT_OK(pdv_scope_close(s));
}

TEST(a_feed_is_let_go_at_its_last_use_or_when_the_run_is_abandoned) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(INPUT("a"), INPUT("b"), NODE("sum a", "sum", TAKES("a")),
                     NODE("sum b", "sum", TAKES("b"))));
  int64_t partial = partial_run_of(SIGNATURE(FEEDS("a", "b"), FETCHES("sum a", "sum b")));
  static latch released;
  feed_borrowed(partial, "a", &released);
  feed_borrowed(partial, "b", &released);
  assert_int_equal(released, 0);
  EXPECT_OK(give(s, partial, SIGNATURE(FETCHES("sum a")), NULL));
  assert_int_equal(released, 1);
  for (int i = 0; i < 2; i++) EXPECT_OK(pdv_partial_run_abandon(rig.context, session, partial));
  assert_int_equal(released, 2);
  EXPECT_ERROR(give(s, partial, SIGNATURE(FETCHES("sum b")), NULL), IA, "has ended");
}

static pdv_error *fetch_stuck(void *s) { return give(s, 0, SIGNATURE(FETCHES("stuck")), NULL); }

TEST(a_running_piece_keeps_others_out_until_it_is_abandoned) {
  pdv_scope *s = open_cpus(1);
  open_session(NODES(CONSTANT("c", floats(s, "1")), BLOCKS("stuck", "c", ANYWHERE)));
  int64_t partial = partial_run_of(SIGNATURE(FETCHES("stuck", "c")));
  int thread = start_thread(fetch_stuck, scope_on(cpu(0)));
  latch_wait(&probes.arrived, 1);
  EXPECT_ERROR(pdv_partial_run_continue(s, session, partial, SIGNATURE(FETCHES("c")), NULL,
                                        &(pdv_tensor *){NULL}),
               PDV_FAILED_PRECONDITION, "another piece");
  EXPECT_OK(pdv_partial_run_abandon(rig.context, session, partial));
  EXPECT_ERROR(join_thread(thread), PDV_CANCELLED);
  assert_int_equal(session_info().partial_runs, 0);
}

TEST(a_long_chain_is_fetched_link_by_link_from_one_plan) {
  enum { LINKS = 20000 };
  static char names[LINKS + 1][16];
  static const char *list[LINKS + 1];
  static pdv_node nodes[LINKS];
  pdv_scope *s = open_cpus(1);
  for (int i = 0; i <= LINKS; i++) {
    (void)snprintf(names[i], sizeof names[i], "%d", i);
    list[i] = names[i];
  }
  for (int i = 0; i < LINKS; i++)
    nodes[i] = (pdv_node)NODE(list[i + 1], "count", .inputs = &list[i], .input_count = 1);
  open_session(NODES(CONSTANT("0", floats(s, "7"))));
  EXPECT_OK(extend(nodes, LINKS));
  int64_t partial = partial_run_of(SIGNATURE(.fetches = list + 1, .fetch_count = LINKS));
  for (int i = 1; i <= LINKS; i++) {
    EXPECT_OK(give(s, partial, SIGNATURE(FETCHES(list[i])), NULL));
    assert_int_equal(probes.counted, i);
  }
  EXPECT_TENSOR(outputs[0], "7");
  assert_int_equal(session_info().plans_made, 1);
}
