/* Seeded random graphs over several devices give what their ops give one by one, however they are
 * run. */
#include "graph/sessions.h"

enum { SEEDS = 150, INPUT_COUNT = 3, NODE_COUNT = 40, FETCH_COUNT = 4, DEVICES = 3 };

static uint64_t generator;

static int below(int limit) {
  generator = generator * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (int)((generator >> 33) % (unsigned)limit);
}

static struct {
  char names[NODE_COUNT][16];
  char controls[NODE_COUNT][16];
  const char *inputs[NODE_COUNT][3];
  pdv_node nodes[NODE_COUNT];
  pdv_tensor *values[NODE_COUNT]; /* op by op */
  const char *feeds[NODE_COUNT];
  pdv_tensor *fed[NODE_COUNT];
  int feed_count;
} graph;

static pdv_tensor *random_vector(pdv_scope *s) {
  float data[LONG_VECTOR];
  for (int i = 0; i < LONG_VECTOR; i++) data[i] = (float)(below(2001) - 1000) / 500;
  return pdv_constant(s, PDV_FLOAT32, 1, (int64_t[]){LONG_VECTOR}, data);
}

static void make_op(pdv_scope *s, int index) {
  static const char *const ops[] = {"add",  "sub", "mul",     "maximum",
                                    "tanh", "neg", "softmax", "count"};
  pdv_node *node = &graph.nodes[index];
  node->op = ops[below(COUNT_OF(ops))];
  node->input_count = pdv_op_find(rig.context, node->op)->min_inputs;
  pdv_tensor *inputs[2];
  for (int i = 0; i < node->input_count; i++) {
    int source = below(2) ? index - 1 : below(index);
    graph.inputs[index][i] = graph.names[source];
    inputs[i] = graph.values[source];
  }
  graph.values[index] = pdv_apply(s, node->op, inputs, node->input_count, NULL, 0);
  if (below(6)) return;
  (void)snprintf(graph.controls[index], sizeof graph.controls[index], "^%d", below(index));
  graph.inputs[index][node->input_count++] = graph.controls[index];
}

/* Besides the placeholders, a few other nodes are fed; the last ones are not. */
static void make_graph(pdv_scope *s) {
  static const char *const devices[DEVICES + 1] = {NULL, "cpu:0", "cpu:1", "cpu:2"};
  static const pdv_attr dtype = {"dtype", PDV_ATTR_DTYPE, .i = PDV_FLOAT32};
  graph.feed_count = 0;
  for (int i = 0, device = 0; i < NODE_COUNT; i++) {
    (void)snprintf(graph.names[i], sizeof graph.names[i], "%d", i);
    if (!below(4)) device = below(DEVICES + 1);
    pdv_node *node = &graph.nodes[i];
    *node = (pdv_node)NODE(graph.names[i], "constant", graph.inputs[i], .device = devices[device]);
    if (i < INPUT_COUNT)
      *node = (pdv_node)NODE(graph.names[i], "placeholder", .attrs = &dtype, .attr_count = 1);
    else if (!below(5))
      graph.values[i] = node->tensor = random_vector(s);
    else
      make_op(s, i);
    if (i >= INPUT_COUNT && (below(15) || i >= NODE_COUNT - 2 * FETCH_COUNT)) continue;
    graph.feeds[graph.feed_count] = graph.names[i];
    graph.values[i] = graph.fed[graph.feed_count++] = random_vector(s);
  }
}

static void expect_bits(pdv_tensor *tensor, int node) {
  float got[LONG_VECTOR];
  float wanted[LONG_VECTOR];
  EXPECT_OK(pdv_tensor_read(tensor, got, sizeof got));
  EXPECT_OK(pdv_tensor_read(graph.values[node], wanted, sizeof wanted));
  assert_memory_equal(got, wanted, sizeof got);
}

/* Asks for the fetches in turn, and gives one more feed whenever it is refused. */
static void run_in_pieces(pdv_scope *s, const pdv_signature *whole, const int *fetched) {
  int64_t partial = partial_run_of(whole);
  for (int fetch = 0, feed = 0; fetch < FETCH_COUNT || feed < graph.feed_count;) {
    pdv_tensor *output = NULL;
    if (fetch < FETCH_COUNT) {
      pdv_error *error = pdv_partial_run_continue(
          s, session, partial, SIGNATURE(FETCHES(whole->fetches[fetch])), NULL, &output);
      EXPECT_ERROR(error, error ? PDV_INVALID_ARGUMENT : PDV_OK);
    }
    if (output) {
      expect_bits(output, fetched[fetch++]);
      continue;
    }
    assert_true(feed < graph.feed_count);
    EXPECT_OK(pdv_partial_run_continue(s, session, partial, SIGNATURE(FEEDS(graph.feeds[feed])),
                                       &graph.fed[feed], NULL));
    feed++;
  }
  assert_int_equal(session_info().partial_runs, 0);
}

static void check_graph(pdv_scope *s) {
  make_graph(s);
  open_session(graph.nodes, NODE_COUNT);
  int fetched[FETCH_COUNT];
  const char *fetches[FETCH_COUNT];
  for (int i = 0; i < FETCH_COUNT; i++) {
    fetched[i] = NODE_COUNT - 1 - 2 * ((i + 2) % FETCH_COUNT) - below(2);
    fetches[i] = graph.names[fetched[i]];
  }
  const pdv_signature *whole =
      SIGNATURE(graph.feeds, graph.feed_count, .fetches = fetches, .fetch_count = FETCH_COUNT);
  probes.counted = 0;
  run_in_pieces(s, whole, fetched);
  int counted = probes.counted;
  /* The first folds the constants, the second uses them, and the third is watched. */
  for (int round = 1; round <= 3; round++) {
    pdv_tensor *outputs[FETCH_COUNT];
    pdv_run_report *report = NULL;
    EXPECT_OK(pdv_session_run(s, session, whole, graph.fed, outputs, round == 3 ? &report : NULL));
    pdv_run_report_free(report);
    for (int i = 0; i < FETCH_COUNT; i++) expect_bits(outputs[i], fetched[i]);
    assert_int_equal(probes.counted, (round + 1) * counted);
  }
  EXPECT_OK(pdv_session_close(rig.context, session));
}

TEST(a_session_gives_the_bits_of_its_ops) {
  pdv_scope *outer = open_cpus(DEVICES);
  for (int seed = 0; seed < SEEDS; seed++) {
    generator = (uint64_t)seed;
    pdv_scope *s = pdv_scope_nest(outer);
    check_graph(s);
    EXPECT_OK(pdv_scope_close(s));
  }
}
