/* The one graph, under functions, tapes and sessions. Nodes are only appended, each after those
 * that it depends on. A *value* is one output of a node, and values are numbered through the graph.
 *
 * A node never moves, and changes only while it is the newest. So a plan may keep using it while
 * the graph grows; the two arrays are for whoever may append. */
#ifndef PDVI_GRAPH_GRAPH_H
#define PDVI_GRAPH_GRAPH_H

#include "graph/arena.h"
#include "graph/table.h"
#include "runtime/job.h"

typedef struct pdvi_node {
  const pdvi_op *op;  /* NULL for a source, whose value comes from outside the graph */
  const char *name;   /* the user's, or NULL */
  pdv_device *device; /* a reference; NULL for wherever the graph is run */
  pdv_tensor *tensor; /* a reference: a constant's value, or what a source has captured */
  const pdv_attr *attrs;
  const int *inputs;     /* values */
  const int *controls;   /* nodes that must run first */
  uint64_t captures_key; /* as in pdvi_request */
  int attr_count;
  int input_count;
  int control_count;
  int first_output;
  int output_count;
} pdvi_node;

typedef struct pdvi_value {
  int node;
  pdv_dtype dtype;
  bool is_variable;
} pdvi_value;

typedef struct pdvi_graph {
  pdvi_refs refs;
  pdvi_arena arena; /* the nodes, and what they point to */
  pdvi_node **nodes;
  pdvi_value *values;
  int node_count, node_capacity;
  int value_count, value_capacity;
} pdvi_graph;

/* NULL without memory. `records` are as in an arena. */
pdvi_graph *pdvi_graph_new(pdvi_recycler *records);
pdvi_graph *pdvi_graph_retain(pdvi_graph *graph);
void pdvi_graph_release(pdvi_graph *graph);

/* Copies the attributes, and retains the device and the tensor. The name and the two lists must be
 * in the graph's arena already. Its values are like `outputs`. */
pdv_error *pdvi_graph_append(pdvi_graph *graph, pdvi_node node, pdv_tensor *const *outputs);

/* Drops every node from `node_count` on. `mark` is the arena as it was before them. */
void pdvi_graph_truncate(pdvi_graph *graph, int node_count, pdvi_arena mark);

/* Names aside. Constants are compared by value, and captured tensors by identity. */
bool pdvi_graphs_equal(const pdvi_graph *a, const pdvi_graph *b);

static inline pdvi_node *pdvi_producer(const pdvi_graph *graph, int value) {
  return graph->nodes[graph->values[value].node];
}

/* A value, for those who may not read the graph's arrays. */
typedef struct pdvi_port {
  const pdvi_node *node;
  int output;
  pdv_dtype dtype;
  bool is_variable;
} pdvi_port;

static inline pdvi_port pdvi_port_of(const pdvi_graph *graph, int value) {
  const pdvi_node *node = pdvi_producer(graph, value);
  return (pdvi_port){node, value - node->first_output, graph->values[value].dtype,
                     graph->values[value].is_variable};
}

/* Whether it does more than compute its outputs, and so keeps its place in the order. */
static inline bool pdvi_op_is_stateful(const pdvi_op *op) {
  return op && op->def.flags & PDV_OP_STATEFUL;
}

#endif
