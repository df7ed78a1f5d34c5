/* What a function, a session and a gradient can hold: the limit is reached, and more is refused. */
#include "graph/graph.h"
#include "graph/sessions.h"

static pdv_tensor *inputs[PDV_MAX_INPUTS + 1], *outputs[PDV_MAX_OUTPUTS + 1];

static void fill_inputs(pdv_tensor *x) {
  for (int i = 0; i < COUNT_OF(inputs); i++) inputs[i] = x;
}

/* Adds a function whose every result is its last parameter, plus `captured` if there is one. */
static pdv_error *add_wide(const char *name, int parameters, pdv_tensor *captured, int results) {
  pdv_scope *r = pdv_function_begin(rig.context, name);
  pdv_tensor *last = NULL;
  for (int i = 0; i < parameters; i++) last = pdv_parameter(r, PDV_FLOAT32);
  if (captured) last = pdv_add(r, last, captured);
  for (int i = 0; i < results; i++) outputs[i] = last;
  return pdv_function_end(r, outputs, results);
}

TEST_IN_BOTH_MODES(a_function_has_4096_parameters_and_captured_tensors_and_as_many_results) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *ten = floats(s, "10");
  EXPECT_ERROR(add_wide("f", PDV_MAX_INPUTS + 1, NULL, 1), PDV_INVALID_ARGUMENT, "4097", "4096");
  EXPECT_ERROR(add_wide("f", PDV_MAX_INPUTS, ten, 1), PDV_INVALID_ARGUMENT, "4097", "4096");
  EXPECT_ERROR(add_wide("f", 1, NULL, PDV_MAX_OUTPUTS + 1), PDV_INVALID_ARGUMENT, "4096");

  fill_inputs(floats(s, "{1|2}"));
  EXPECT_OK(add_wide("f", PDV_MAX_INPUTS - 1, ten, PDV_MAX_OUTPUTS));
  pdv_invoke(s, "f", inputs, PDV_MAX_INPUTS - 1, outputs, PDV_MAX_OUTPUTS);
  EXPECT_TENSOR(outputs[PDV_MAX_OUTPUTS - 1], "{11|12}");
  EXPECT_FAILS(s, pdv_invoke(s, "f", inputs, PDV_MAX_INPUTS + 1, outputs, 1), PDV_INVALID_ARGUMENT,
               "4096");
}

TEST(a_functions_name_has_up_to_95_bytes) {
  pdv_scope *s = open_cpus(1);
  char name[PDV_FUNCTION_NAME_BYTES + 1] = "";
  memset(name, 'f', PDV_FUNCTION_NAME_BYTES);
  pdv_tensor *x = floats(s, "7");
  EXPECT_OK(add_wide(name + 1, 1, NULL, 1));
  EXPECT_TENSOR(call(s, name + 1, &x, 1), "7");
  EXPECT_FAILS(s, call(s, name, &x, 1), PDV_INVALID_ARGUMENT, "longer");
}

/* The lists are short, so the count must be refused before they are read. */
TEST(a_list_of_too_many_nodes_is_refused_unread) {
  pdv_scope *s = open_cpus(1);
  pdv_node node = CONSTANT("c", floats(s, "1"));
  pdv_function_def def = {sizeof def, "f", &node, .node_count = PDV_MAX_NODES + 1};
  EXPECT_ERROR(pdv_function_add(rig.context, &def), PDV_INVALID_ARGUMENT, "16777216");
  open_session(&node, 1);
  EXPECT_ERROR(extend(&node, PDV_MAX_NODES + 1), PDV_INVALID_ARGUMENT, "16777216");
  EXPECT_ERROR(try_run(s, SIGNATURE(.fetches = &node.name, .fetch_count = PDV_MAX_NODES + 1), NULL),
               PDV_INVALID_ARGUMENT, "16777216");
  EXPECT_TENSOR(fetch(s, "c"), "1");
}

/* Filling a graph would take gigabytes, so this one is only told that it is full. */
TEST(a_full_graph_takes_no_more_nodes) {
  pdvi_graph graph = {.node_count = PDV_MAX_NODES};
  EXPECT_ERROR(pdvi_graph_append(&graph, (pdvi_node){0}, NULL), PDV_RESOURCE_EXHAUSTED, "16777216");
  graph = (pdvi_graph){.value_count = 4 * PDV_MAX_NODES + 1};
  EXPECT_ERROR(pdvi_graph_append(&graph, (pdvi_node){0}, NULL), PDV_RESOURCE_EXHAUSTED, "outputs");
}

static pdv_error *run_the_session_again(void *state UNUSED, pdv_call *call) {
  probes.counted++;
  pdv_scope *s = pdv_call_open_scope(call);
  pdv_scope_fail(s, try_run(s, SIGNATURE(FETCHES("y")), NULL));
  return pdv_scope_close(s);
}

TEST(runs_of_sessions_nest_128_deep) {
  static const pdv_device_table table = {sizeof table, .execute = run_the_session_again};
  pdv_scope *s = open_cpus(1);
  pdv_device *device = NULL;
  pdv_device_def def = {sizeof def, "AGAIN", .table = &table};
  EXPECT_OK(pdv_device_register(rig.context, &def, &device));
  open_session(NODES(NODE("y", "replica_count", ANYWHERE)));
  EXPECT_ERROR(try_run(scope_on(device), SIGNATURE(FETCHES("y")), NULL), PDV_RESOURCE_EXHAUSTED,
               "nested more than 128 deep");
  assert_in_range(probes.counted, PDV_MAX_CALL_DEPTH / 2, PDV_MAX_CALL_DEPTH);
  EXPECT_TENSOR(fetch(s, "y"), "1");
}

static pdv_tensor *gradient_of_concat(pdv_scope *s, pdv_tensor *x, int count) {
  pdv_watch(s, &x, 1);
  pdv_gradients(s, pdv_concat(s, inputs, count, 0), &x, 1, &x);
  return x;
}

static pdv_tensor *gradient_of_grouped(pdv_scope *s, pdv_tensor *x, int count) {
  pdv_watch(s, &x, 1);
  pdv_collect(s, NULL, inputs, count, outputs);
  pdv_gradients(s, pdv_concat(s, outputs, count, 0), &x, 1, &x);
  return x;
}

TEST(gradients_pass_through_a_concat_of_4094_and_a_grouped_call_of_1365) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "[1]");
  fill_inputs(x);
  EXPECT_TENSOR(gradient_of_concat(s, x, 4094), "{[4094]|[4094]}");
  EXPECT_FAILS(s, gradient_of_concat(s, x, 4095), PDV_INVALID_ARGUMENT, "concat", "4096");
  EXPECT_TENSOR(gradient_of_grouped(s, x, 1365), "{[2730]|[2730]}");
  EXPECT_FAILS(s, gradient_of_grouped(s, x, 1366), PDV_INVALID_ARGUMENT, "grouped", "4096");
}
