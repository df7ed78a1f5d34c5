/* The registry of programs, and which of them a trace reports. */
#include "trace/traces.h"

/* "name#id" for each. */
static const char *names_in(const pdv_program_list *list) {
  const char *names = "";
  for (int i = 0; i < list->count; i++)
    names = text_from("%s%s%s#%d", names, i ? " " : "", list->programs[i]->name,
                      (int)list->programs[i]->id);
  return names;
}

static const char *alive(void) {
  pdv_program_list *list = NULL;
  EXPECT_OK(pdv_programs_list(rig.context, &list));
  const char *names = names_in(list);
  pdv_programs_free(list);
  return names;
}

static const char *reported(pdv_trace *trace) {
  pdv_trace_info info = info_of(trace);
  return names_in(&info.programs);
}

static void add(const char *name) { DEFINE(name, pdv_neg(r, x)); }

static void drop(const char *name) { EXPECT_OK(pdv_function_remove(rig.context, name)); }

static void open_with_three(void) {
  open_context(1);
  add("A");
  add("B");
  add("C");
}

TEST(programs_come_and_go_with_no_trace) {
  open_context(1);
  add("A");
  add("B");
  assert_string_equal(alive(), "A#1 B#2");
  drop("A");
  assert_string_equal(alive(), "B#2");
  drop("B");
  assert_string_equal(alive(), "");
}

/* Each signature of a session has a plan, and all go by the session's name. */
TEST(two_programs_of_one_name_are_dropped_separately) {
  pdv_scope *s = open_cpus(1);
  pdv_session session = 0;
  pdv_session_options options = {.size = sizeof options, .cached_signatures = 1};
  pdv_node nodes[] = {NODE("x", "constant", .tensor = floats(s, "1")),
                      NODE("y", "neg", TAKES("x"))};
  EXPECT_OK(pdv_session_create(rig.context, &options, &session));
  EXPECT_OK(pdv_session_extend(rig.context, session, 0, nodes, 2));
  pdv_signature first = {sizeof first, .fetches = &nodes[0].name, .fetch_count = 1};
  pdv_signature second = {sizeof second, .fetches = &nodes[1].name, .fetch_count = 1};
  int64_t callable = 0;
  pdv_trace *trace = start_trace();
  EXPECT_OK(pdv_callable_create(rig.context, session, &first, &callable));
  EXPECT_OK(pdv_session_run(s, session, &second, NULL, &(pdv_tensor *){NULL}, NULL));
  assert_string_equal(alive(), "1#1 1#2");
  EXPECT_OK(pdv_callable_release(rig.context, session, callable));
  assert_string_equal(alive(), "1#2");
  EXPECT_OK(pdv_session_close(rig.context, session));
  assert_string_equal(alive(), "");
  assert_string_equal(info_of(trace).programs.programs[1]->kind, "session");
  EXPECT_EVENTS(json_of(trace), "'cat':'program','program':2", 1);
}

TEST(a_trace_reports_programs_that_never_ran) {
  open_with_three();
  pdv_trace *trace = start_trace();
  add("D");
  assert_string_equal(reported(trace), "A#1 B#2 C#3 D#4");
  assert_string_equal(reported(start_trace()), "A#1 B#2 C#3 D#4");
}

TEST(a_trace_reports_programs_that_died_in_it) {
  open_with_three();
  pdv_trace *trace = start_trace();
  drop("C");
  drop("B");
  assert_string_equal(alive(), "A#1");
  assert_string_equal(reported(trace), "A#1 B#2 C#3");
  assert_string_equal(alive(), "A#1");
  assert_string_equal(reported(start_trace()), "A#1");
}

TEST(overlapping_traces_each_report_their_own) {
  open_with_three();
  pdv_trace *first = start_trace();
  drop("A");
  pdv_trace *second = start_trace();
  drop("B");
  add("B");
  pdv_trace_stop(first);
  add("E");
  drop("E");
  assert_string_equal(reported(first), "A#1 B#2 C#3 B#4");
  assert_string_equal(reported(second), "B#2 C#3 B#4 E#5");
}

TEST(misuse_is_an_error_and_leaves_the_registry_alone) {
  open_with_three();
  EXPECT_ERROR(pdv_function_remove(rig.context, "Z"), PDV_INVALID_ARGUMENT, "Z");
  EXPECT_ERROR(pdv_function_add(rig.context, NULL), PDV_INVALID_ARGUMENT, "NULL");
  pdv_scope *r = pdv_function_begin(rig.context, "A");
  EXPECT_ERROR(pdv_function_end(r, LIST(pdv_parameter(r, PDV_INT32))), PDV_INVALID_ARGUMENT, "A");
  add("A");
  pdv_program_list *list = NULL;
  EXPECT_ERROR(pdv_programs_list(NULL, &list), PDV_INVALID_ARGUMENT, "context is NULL");
  EXPECT_ERROR(pdv_programs_list(rig.context, NULL), PDV_INVALID_ARGUMENT, "out_list is NULL");
  pdv_programs_free(NULL);
  assert_string_equal(alive(), "A#1 B#2 C#3");
}

/* "op(node) slot first..last" a line, then any partition, reuse and fusion. */
static const char *buffers_of(const pdv_program *program) {
  const char *lines = "";
  for (int i = 0; i < program->buffer_count; i++) {
    const pdv_planned_buffer *at = program->buffers[i];
    lines = text_from(
        "%s%s(%s) %d %d..%d%s%s%s\n", lines, at->op, at->node, at->slot, at->first_step,
        at->last_step, at->partition ? text_from(" in %d", at->partition) : "",
        at->reuses < 0 ? "" : text_from(" over %d", at->reuses), at->is_fused ? " fused" : "");
  }
  return lines;
}

static const pdv_program *newest_program(void) {
  pdv_program_list list = info_of(start_trace()).programs;
  return list.programs[list.count - 1];
}

TEST(a_buffer_plan_has_lives_slots_reuse_and_fusion) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *w = floats(s, "[[1]]");
  DEFINE("f", pdv_matmul(r, pdv_neg(r, pdv_relu(r, pdv_matmul(r, x, w))), w));
  const pdv_program *program = newest_program();
  assert_string_equal(program->kind, "function");
  assert_int_equal(program->step_count, 4);
  assert_int_equal(program->slot_count, 4);
  assert_int_equal(program->partition_count, 1);
  assert_string_equal(buffers_of(program), "input() 0 -1..4\n"
                                           "input() 1 -1..4\n"
                                           "matmul() 3 0..1\n"
                                           "relu() 3 1..2 over 2 fused\n"
                                           "neg() 3 2..3 over 3\n"
                                           "matmul() 2 3..4\n");
}

TEST(a_partitioned_plan_is_a_program_of_its_own) {
  pdv_scope *s = open_cpus(2);
  pdv_node nodes[] = {NODE("x", "placeholder", FLOAT_INPUT),
                      NODE("far", "neg", TAKES("x"), .device = "cpu:1"),
                      NODE("near", "neg", TAKES("far"))};
  pdv_function_def def = {sizeof def, "f", nodes, 3, &nodes[0].name, 1, &nodes[2].name, 1};
  EXPECT_OK(pdv_function_add(rig.context, &def));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "2"))), "2");
  assert_string_equal(alive(), "f#1 f#2");
  const pdv_program *program = newest_program();
  assert_int_equal(program->partition_count, 2);
  EXPECT_CONTAINS(buffers_of(program), "input(x) 0 -1..4\nneg(far) 2 0..1 in 1\nrecv() ");
  drop("f");
  assert_string_equal(alive(), "");
}

TEST(a_reported_program_keeps_no_tensor_alive) {
  pdv_scope *s = open_cpus(1);
  static const float value = 2;
  static latch released;
  pdv_scope *inner = pdv_scope_nest(s);
  pdv_tensor *w = pdv_borrow(inner, PDV_FLOAT32, 0, NULL, &value, signal_release, &released);
  DEFINE("f", pdv_mul(r, x, w));
  EXPECT_OK(pdv_scope_close(inner));
  pdv_trace *trace = start_trace();
  assert_int_equal(released, 0);
  drop("f");
  assert_int_equal(released, 1);
  assert_string_equal(reported(trace), "f#1");
}

TEST(a_list_outlives_its_context) {
  open_with_three();
  pdv_program_list *list = NULL;
  EXPECT_OK(pdv_programs_list(rig.context, &list));
  EXPECT_OK(close_context());
  assert_string_equal(names_in(list), "A#1 B#2 C#3");
  assert_string_equal(list->programs[2]->buffers[1]->op, "neg");
  pdv_programs_free(list);
}
