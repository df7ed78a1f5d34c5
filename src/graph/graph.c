#include "graph/graph.h"

#include <string.h>

#include <pardev/function.h>

#include "base/error.h"
#include "runtime/attrs.h"

pdvi_graph *pdvi_graph_new(pdvi_recycler *records) {
  pdvi_graph *graph = pdvi_take_from(records, sizeof *graph);
  if (graph) *graph = (pdvi_graph){.refs = 1, .arena.records = records};
  return graph;
}

pdvi_graph *pdvi_graph_retain(pdvi_graph *graph) {
  pdvi_ref(&graph->refs);
  return graph;
}

void pdvi_graph_release(pdvi_graph *graph) {
  if (!graph || !pdvi_unref(&graph->refs)) return;
  pdvi_graph_truncate(graph, 0, (pdvi_arena){0});
  const pdvi_recycler *records = graph->arena.records;
  pdvi_give_to(records, graph->nodes);
  pdvi_give_to(records, graph->values);
  pdvi_give_to(records, graph);
}

pdv_error *pdvi_graph_append(pdvi_graph *graph, pdvi_node node, pdv_tensor *const *outputs) {
  if (graph->node_count == PDV_MAX_NODES || graph->value_count > 4 * PDV_MAX_NODES)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED,
                         "a graph holds at most %d nodes, and four outputs for each",
                         PDV_MAX_NODES);
  pdvi_node **nodes = pdvi_grow_in(graph->arena.records, graph->nodes, &graph->node_capacity,
                                   graph->node_count + 1, sizeof *nodes);
  if (nodes) graph->nodes = nodes;
  pdvi_value *values = pdvi_grow_in(graph->arena.records, graph->values, &graph->value_capacity,
                                    graph->value_count + node.output_count, sizeof *values);
  if (values) graph->values = values;
  node.first_output = graph->value_count;
  node.attrs = pdvi_arena_copy(&graph->arena, node.attrs, node.attr_count, sizeof *node.attrs);
  pdvi_node *added = pdvi_arena_copy(&graph->arena, &node, 1, sizeof node);
  if (!nodes || !values || !node.attrs || !added) return pdvi_out_of_memory();

  pdv_device_retain(node.device);
  pdv_tensor_retain(node.tensor);
  for (int i = 0; i < node.output_count; i++)
    values[graph->value_count++] =
        (pdvi_value){graph->node_count, outputs[i]->array.dtype, outputs[i]->is_variable};
  nodes[graph->node_count++] = added;
  return NULL;
}

void pdvi_graph_truncate(pdvi_graph *graph, int node_count, pdvi_arena mark) {
  while (graph->node_count > node_count) {
    const pdvi_node *node = graph->nodes[--graph->node_count];
    graph->value_count = node->first_output;
    pdv_tensor_release(node->tensor);
    pdv_device_release(node->device);
  }
  pdvi_arena_rewind(&graph->arena, mark);
}

static bool same_list(const int *a, const int *b, int count) {
  return !count || memcmp(a, b, (size_t)count * sizeof *a) == 0;
}

static bool same_tensor(const pdvi_node *a, const pdvi_node *b) {
  if (a->tensor == b->tensor) return true;
  if (!a->op || !pdvi_tensor_on_host(a->tensor) || !pdvi_tensor_on_host(b->tensor)) return false;
  const pdv_array *x = &a->tensor->array;
  const pdv_array *y = &b->tensor->array;
  return x->dtype == y->dtype && x->rank == y->rank &&
         memcmp(x->dims, y->dims, (size_t)x->rank * sizeof *x->dims) == 0 &&
         (!x->count || memcmp(x->data, y->data, pdvi_tensor_bytes(a->tensor)) == 0);
}

static bool same_node(const pdvi_node *a, const pdvi_node *b) {
  return a->op == b->op && a->device == b->device && a->output_count == b->output_count &&
         a->input_count == b->input_count && same_list(a->inputs, b->inputs, a->input_count) &&
         a->control_count == b->control_count &&
         same_list(a->controls, b->controls, a->control_count) && a->attr_count == b->attr_count &&
         pdvi_attrs_equal(a->attrs, b->attrs, a->attr_count) && same_tensor(a, b);
}

bool pdvi_graphs_equal(const pdvi_graph *a, const pdvi_graph *b) {
  bool is_same = a->node_count == b->node_count && a->value_count == b->value_count;
  for (int i = 0; is_same && i < a->value_count; i++)
    is_same = a->values[i].dtype == b->values[i].dtype &&
              a->values[i].is_variable == b->values[i].is_variable;
  for (int i = 0; is_same && i < a->node_count; i++) is_same = same_node(a->nodes[i], b->nodes[i]);
  return is_same;
}
