#include "graph/nodes.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/hash.h"
#include "runtime/attrs.h"
#include "runtime/context.h"
#include "runtime/host_data.h"

#define REFUSE(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

/* "name:1" or "^name", taken apart. */
typedef struct reference {
  const char *name;
  size_t length;
  long output;
} reference;

static reference parse(const char *text) {
  const char *colon = strrchr(text, ':');
  bool has_output = colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")];
  return has_output ? (reference){text, (size_t)(colon - text), strtol(colon + 1, NULL, 10)}
                    : (reference){text, strlen(text), 0};
}

static bool is_control(const char *input) { return input[0] == '^'; }

static reference parse_input(const char *input) {
  return is_control(input) ? (reference){input + 1, strlen(input + 1), 0} : parse(input);
}

static uint32_t hash_of(reference named) { return pdvi_hash_bytes(named.name, named.length); }

static bool names(reference named, const char *name) {
  return strncmp(named.name, name, named.length) == 0 && !name[named.length];
}

static int find_in_sketch(const pdvi_sketch *sketch, reference named) {
  uint32_t hash = hash_of(named);
  int node = PDVI_NONE;
  for (uint32_t at = hash; (node = pdvi_table_next(&sketch->by_name, hash, &at)) != PDVI_NONE;)
    if (names(named, sketch->recording.graph->nodes[node]->name)) break;
  return node;
}

static pdv_error *find(const pdvi_sketch *sketch, reference named, int *out_node) {
  *out_node = find_in_sketch(sketch, named);
  if (*out_node != PDVI_NONE) return NULL;
  return pdv_error_new(PDV_NOT_FOUND, "no node is named \"%.*s\"",
                       named.length < 200 ? (int)named.length : 200, named.name);
}

pdv_error *pdvi_find_node(const pdvi_sketch *sketch, const char *name, int *out_node) {
  if (!name) return REFUSE("a node's name is NULL");
  return find(sketch, (reference){name, strlen(name), 0}, out_node);
}

pdv_error *pdvi_find_value(const pdvi_sketch *sketch, const char *text, int *out_value) {
  if (!text) return REFUSE("an output's name is NULL");
  reference named = parse(text);
  int index = 0;
  pdv_error *error = find(sketch, named, &index);
  if (error) return error;
  const pdvi_node *node = sketch->recording.graph->nodes[index];
  if (named.output >= node->output_count)
    return REFUSE("\"%.200s\" is no output: that node has %d", text, node->output_count);
  *out_value = node->first_output + (int)named.output;
  return NULL;
}

typedef struct pending_node {
  pdv_node given;
  enum { WAITING, ON_THE_PATH, ADDED } state;
  int next_input; /* the first that is not known to have been added */
  int wanted_by;  /* the one before it on the path */
} pending_node;

typedef struct batch {
  pdv_scope *scope;
  pdvi_sketch *sketch;
  pending_node *nodes;
  pdvi_table by_name;
} batch;

static int find_in_batch(const batch *b, reference named) {
  uint32_t hash = hash_of(named);
  int index = PDVI_NONE;
  for (uint32_t at = hash; (index = pdvi_table_next(&b->by_name, hash, &at)) != PDVI_NONE;)
    if (names(named, b->nodes[index].given.name)) break;
  return index;
}

static pdv_error *in_node(const pdv_node *node, pdv_error *error) {
  if (!error || error == pdvi_out_of_memory()) return error;
  pdv_error *named = pdv_error_new(pdv_error_code(error), "node \"%.200s\": %s", node->name,
                                   pdv_error_message(error));
  pdv_error_release(error);
  return named;
}

static pdv_error *check_node(const batch *b, const pdv_node *node) {
  reference named = parse(node->name);
  if (is_control(node->name) || node->name[named.length])
    return REFUSE("a name must not start with ^, or end with a colon and digits");
  if (find_in_sketch(b->sketch, named) != PDVI_NONE || find_in_batch(b, named) != PDVI_NONE)
    return REFUSE("another node has that name");
  if (!node->op) return REFUSE("op is NULL");
  if (node->input_count < 0 || (node->input_count && !node->inputs))
    return REFUSE("input_count is negative, or inputs is NULL");
  for (int i = 0; i < node->input_count; i++)
    if (!node->inputs[i]) return REFUSE("input %d is NULL", i);
  if (!node->tensor != (strcmp(node->op, "constant") != 0))
    return REFUSE("a constant must have a tensor, and no other node may");
  return NULL;
}

static bool is_list(const pdv_node *nodes, int count) {
  return (unsigned)count <= PDV_MAX_NODES && (nodes || !count);
}

static pdv_error *read_node(const pdv_node *nodes, int index, pdv_node *out_node) {
  const char *given = (const char *)nodes + (size_t)index * nodes->size;
  return pdvi_read_sized("a node", given, out_node, sizeof *out_node);
}

void pdvi_nodes_await(const pdv_node *nodes, int count) {
  pdv_error *error = NULL;
  for (int i = 0; !error && is_list(nodes, count) && i < count; i++) {
    pdv_node node;
    error = read_node(nodes, i, &node);
    if (!error && node.tensor) error = pdv_tensor_wait(node.tensor, NULL);
  }
  pdv_error_release(error);
}

static pdv_error *read_nodes(batch *b, const pdv_node *nodes, int count) {
  for (int i = 0; i < count; i++) {
    pdv_node *node = &b->nodes[i].given;
    pdv_error *error = read_node(nodes, i, node);
    if (error) return error;
    if (!node->name || !node->name[0]) return REFUSE("node %d has no name", i);
    if ((error = check_node(b, node))) return in_node(node, error);
    if (!pdvi_table_add(&b->by_name, hash_of(parse(node->name)), i)) return pdvi_out_of_memory();
  }
  return NULL;
}

static pdv_error *add_placeholder(pdv_scope *scope, const pdv_node *node) {
  static const pdv_attr_def attrs[] = {{"dtype", PDV_ATTR_DTYPE, true},
                                       {"variable", PDV_ATTR_BOOL, false}};
  static const pdvi_op form = {.def = {.attrs = attrs, .attr_count = PDVI_COUNT_OF(attrs)}};
  pdv_error *error = pdvi_request_check_form(
      &(pdvi_request){.op = &form, .attrs = node->attrs, .attr_count = node->attr_count});
  if (error) return error;
  const pdv_attr *variable = pdvi_attrs_find(node->attrs, node->attr_count, "variable");
  return pdvi_sketch_add_source(
      scope, (pdv_dtype)pdvi_attrs_find(node->attrs, node->attr_count, "dtype")->i,
      variable && variable->i, NULL, &(pdv_tensor *){NULL});
}

static pdv_error *add_constant(pdv_scope *scope, pdv_tensor *tensor) {
  pdv_error *error = pdvi_scope_resolve(scope, tensor, "tensor", &tensor);
  if (!error) error = pdv_tensor_wait(tensor, NULL);
  if (error) return error;
  pdv_tensor *symbol = NULL;
  if (tensor->is_variable || pdvi_device_is_custom(tensor->device))
    return pdvi_sketch_add_source(scope, tensor->array.dtype, tensor->is_variable, tensor, &symbol);
  error = pdvi_execute_constant(scope, tensor, &symbol);
  pdv_tensor_release(symbol);
  return error;
}

static pdv_error *add_op(pdv_scope *scope, const pdv_node *node, pdv_tensor *const *inputs,
                         int input_count) {
  const pdv_op_def *def = pdv_op_find(scope->context, node->op);
  bool is_fixed = def && def->output_count != PDV_ANY_COUNT && !node->output_count;
  int count = is_fixed ? def->output_count : node->output_count;
  if ((unsigned)count > PDV_MAX_OUTPUTS)
    return REFUSE("output_count is outside 0 to %d", PDV_MAX_OUTPUTS);
  pdv_tensor **outputs = pdvi_allocate((size_t)count * sizeof *outputs);
  if (!outputs) return pdvi_out_of_memory();
  pdv_error *error = pdv_execute(scope, node->op, inputs, input_count, node->attrs,
                                 node->attr_count, outputs, count);
  pdvi_tensors_release(outputs, count);
  pdvi_free(outputs);
  return error;
}

static pdv_error *record_node(pdv_scope *parent, const pdv_node *node, pdv_tensor *const *inputs,
                              int input_count) {
  bool is_placeholder = strcmp(node->op, "placeholder") == 0;
  if ((is_placeholder || node->tensor) && node->input_count) return REFUSE("it takes no inputs");
  pdv_scope *scope = pdv_scope_nest(parent);
  if (node->device && node->device[0]) pdv_scope_set_placement(scope, node->device);
  if (!pdv_scope_error(scope))
    pdv_scope_fail(scope, is_placeholder ? add_placeholder(scope, node)
                          : node->tensor ? add_constant(scope, node->tensor)
                                         : add_op(scope, node, inputs, input_count));
  return pdv_scope_close(scope);
}

/* All that it names is in the sketch, if it is anywhere. */
static pdv_error *add_node(batch *b, const pdv_node *node) {
  pdvi_sketch *sketch = b->sketch;
  pdvi_graph *graph = sketch->recording.graph;
  int control_count = 0;
  for (int i = 0; i < node->input_count; i++) control_count += is_control(node->inputs[i]);
  const char *name = pdvi_arena_copy_text(&graph->arena, node->name);
  int *controls = pdvi_arena_take(&graph->arena, control_count, sizeof *controls);
  pdv_tensor **inputs = pdvi_allocate((size_t)node->input_count * sizeof *inputs);
  pdv_error *error = name && controls && inputs ? NULL : pdvi_out_of_memory();
  int input_count = 0;
  for (int i = 0, value = 0; !error && i < node->input_count; i++) {
    if (is_control(node->inputs[i]))
      error = pdvi_find_node(sketch, node->inputs[i] + 1, &controls[i - input_count]);
    else if (!(error = pdvi_find_value(sketch, node->inputs[i], &value)))
      inputs[input_count++] = sketch->recording.handles[value];
  }
  if (!error) error = record_node(b->scope, node, inputs, input_count);
  pdvi_free(inputs);
  if (error) return error;
  pdvi_node *added = graph->nodes[graph->node_count - 1];
  added->name = name;
  added->controls = controls;
  added->control_count = control_count;
  return pdvi_table_add(&sketch->by_name, hash_of(parse(name)), graph->node_count - 1)
             ? NULL
             : pdvi_out_of_memory();
}

/* Depth first, with the path threaded through the nodes, since it may be as long as the graph. */
static pdv_error *add_with_ancestors(batch *b, int last) {
  b->nodes[last].wanted_by = PDVI_NONE;
  for (int at = last; at != PDVI_NONE && b->nodes[last].state != ADDED;) {
    pending_node *node = &b->nodes[at];
    node->state = ON_THE_PATH;
    if (node->next_input == node->given.input_count) {
      pdv_error *error = add_node(b, &node->given);
      if (error) return in_node(&node->given, error);
      node->state = ADDED;
      at = node->wanted_by;
      continue;
    }
    int source = find_in_batch(b, parse_input(node->given.inputs[node->next_input++]));
    if (source == PDVI_NONE || b->nodes[source].state == ADDED) continue;
    if (b->nodes[source].state == ON_THE_PATH)
      return in_node(&node->given, REFUSE("it is in a cycle, through its input \"%.200s\"",
                                          b->nodes[source].given.name));
    b->nodes[source].wanted_by = at;
    at = source;
  }
  return NULL;
}

static void forget_from(pdvi_sketch *sketch, int node_count, pdvi_arena mark) {
  const pdvi_graph *graph = sketch->recording.graph;
  for (int i = node_count; i < graph->node_count; i++)
    if (graph->nodes[i]->name)
      pdvi_table_remove(&sketch->by_name, hash_of(parse(graph->nodes[i]->name)), i);
  pdvi_recording_truncate(&sketch->recording, node_count, mark);
}

pdv_error *pdvi_nodes_add(pdv_scope *scope, const pdv_node *nodes, int count) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  if (!is_list(nodes, count)) return REFUSE("there must be a list of 0 to %d nodes", PDV_MAX_NODES);
  batch b = {scope, pdvi_sketch_of(scope), pdvi_allocate_zeroed(count * sizeof *b.nodes), {0}};
  if (!b.nodes) return pdvi_out_of_memory();
  int node_count = b.sketch->recording.graph->node_count;
  pdvi_arena mark = b.sketch->recording.graph->arena;
  error = read_nodes(&b, nodes, count);
  for (int i = 0; !error && i < count; i++) error = add_with_ancestors(&b, i);
  if (error) forget_from(b.sketch, node_count, mark);
  pdvi_table_free(&b.by_name);
  pdvi_free(b.nodes);
  return error;
}
