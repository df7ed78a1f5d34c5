/* The feeds come first, in their order, so nodes and values are numbered anew on the way. */
#include "cluster/remote/function_wire.h"

#include "base/dtype.h"
#include "cluster/remote/protocol.h"
#include "graph/sketch.h"
#include "runtime/attrs.h"
#include "runtime/executor.h"

static bool can_travel(const pdvi_node *node) {
  if (node->device || node->op->role == PDVI_UNPACKS) return false;
  if (node->op->role == PDVI_CONSTANT)
    return pdvi_tensor_on_host(node->tensor) &&
           pdvi_tensor_bytes(node->tensor) <= PDVI_LARGEST_COPY;
  if (!(node->op->def.flags & PDV_OP_COLLECTIVE)) return true;
  const pdv_attr *group = pdvi_attrs_find(node->attrs, node->attr_count, "group");
  return !(group && group->i) && !pdvi_attrs_find(node->attrs, node->attr_count, "peer");
}

bool pdvi_function_can_travel(const pdvi_function *function) {
  const pdvi_graph *graph = function->graph;
  int sources = 0;
  for (int i = 0; i < graph->node_count; i++) {
    if (graph->nodes[i]->op && !can_travel(graph->nodes[i])) return false;
    sources += !graph->nodes[i]->op;
  }
  return sources == function->parameter_count + function->capture_count;
}

size_t pdvi_function_constant_bytes(const pdvi_function *function) {
  size_t bytes = 0;
  for (int i = 0; i < function->graph->node_count; i++) {
    const pdvi_node *node = function->graph->nodes[i];
    if (node->op && node->op->role == PDVI_CONSTANT) bytes += pdvi_tensor_bytes(node->tensor);
  }
  return bytes;
}

static void put_value(pdvi_writer *writer, const pdvi_value *value) {
  pdvi_put_u8(writer, (uint8_t)value->dtype);
  pdvi_put_u8(writer, value->is_variable);
}

static void put_list(pdvi_writer *writer, const int *list, int count, const int *new_numbers) {
  pdvi_put_i32(writer, count);
  for (int i = 0; i < count; i++) pdvi_put_i32(writer, new_numbers[list[i]]);
}

static void put_node(pdvi_writer *writer, const pdvi_graph *graph, const pdvi_node *node,
                     const int *new_nodes, const int *new_values) {
  pdvi_put_u8(writer, node->op->role == PDVI_CONSTANT);
  if (node->op->role == PDVI_CONSTANT) {
    const pdv_array *array = &node->tensor->array;
    pdvi_put_form(writer, array->dtype, array->rank, array->dims);
    pdvi_put_bytes(writer, array->data, pdvi_tensor_bytes(node->tensor));
  } else {
    pdvi_put_text(writer, node->op->def.name);
    pdvi_put_attrs(writer, node->attrs, node->attr_count);
    put_list(writer, node->inputs, node->input_count, new_values);
    pdvi_put_i32(writer, node->output_count);
    for (int i = 0; i < node->output_count; i++)
      put_value(writer, &graph->values[node->first_output + i]);
  }
  pdvi_put_text(writer, node->name ? node->name : "");
  put_list(writer, node->controls, node->control_count, new_nodes);
}

void pdvi_put_function(pdvi_writer *writer, const pdvi_function *function) {
  const pdvi_graph *graph = function->graph;
  int feed_count = function->parameter_count + function->capture_count;
  int *new_nodes = pdvi_allocate((size_t)(graph->node_count + graph->value_count) * sizeof(int));
  writer->failed |= !new_nodes;
  if (!new_nodes) return;
  int *new_values = new_nodes + graph->node_count;
  pdvi_put_text(writer, function->name);
  pdvi_put_i32(writer, feed_count);
  pdvi_put_i32(writer, function->parameter_count);
  for (int i = 0; i < feed_count; i++) {
    new_nodes[pdvi_function_feed(function, i)->node] = new_values[function->feeds[i]] = i;
    put_value(writer, pdvi_function_feed(function, i));
  }
  pdvi_put_i32(writer, graph->node_count - feed_count);
  for (int at = 0, nodes = feed_count, values = feed_count; at < graph->node_count; at++) {
    const pdvi_node *node = graph->nodes[at];
    if (!node->op) continue;
    put_node(writer, graph, node, new_nodes, new_values);
    new_nodes[at] = nodes++;
    for (int i = 0; i < node->output_count; i++) new_values[node->first_output + i] = values++;
  }
  put_list(writer, function->results, function->result_count, new_values);
  pdvi_free(new_nodes);
}

/* Nodes are appended unchecked but for their form, as the functions that they name may be yet to
 * come. Each is checked whenever it runs. */
typedef struct builder {
  pdvi_reader *reader;
  pdv_scope *scope;
  pdvi_recording *recording;
  pdv_tensor *inputs[PDV_MAX_INPUTS];
  pdv_tensor *outputs[PDV_MAX_OUTPUTS];
  pdv_attr attrs[PDV_MAX_ATTRS];
} builder;

static bool goes_on(const builder *b) { return !b->reader->failed && !pdv_scope_error(b->scope); }

static pdvi_value get_value(pdvi_reader *reader) {
  pdvi_value value = {.dtype = (pdv_dtype)pdvi_get_u8(reader)};
  value.is_variable = pdvi_get_u8(reader);
  pdvi_reader_expect(reader, pdv_dtype_size(value.dtype));
  return value;
}

static void get_feeds(builder *b) {
  int count = pdvi_get_between(b->reader, 0, PDV_MAX_INPUTS);
  int parameter_count = pdvi_get_between(b->reader, 0, count);
  for (int i = 0; i < count; i++) {
    pdvi_value value = get_value(b->reader);
    if (!goes_on(b)) return;
    pdv_tensor *captured = i < parameter_count ? NULL : &pdvi_null_scope_poison;
    pdv_scope_fail(b->scope, pdvi_sketch_add_source(b->scope, value.dtype, value.is_variable,
                                                    captured, &(pdv_tensor *){NULL}));
  }
}

static int get_inputs(builder *b) {
  int count = pdvi_get_between(b->reader, 0, PDV_MAX_INPUTS);
  for (int i = 0; i < count; i++) {
    int value = pdvi_get_between(b->reader, 0, b->recording->graph->value_count - 1);
    if (b->reader->failed) return 0;
    b->inputs[i] = b->recording->handles[value];
  }
  return count;
}

static int get_outputs(builder *b) {
  int count = pdvi_get_between(b->reader, 0, PDV_MAX_OUTPUTS);
  for (int i = 0; i < count; i++) {
    pdvi_value value = get_value(b->reader);
    if (!goes_on(b)) return i;
    pdv_scope_fail(b->scope, pdvi_sketch_make_symbol(b->scope, value.dtype, value.is_variable,
                                                     &b->outputs[i]));
    if (!goes_on(b)) return i;
  }
  return count;
}

static void get_op(builder *b) {
  pdvi_request request = {.name = pdvi_get_text(b->reader, SIZE_MAX),
                          .inputs = b->inputs,
                          .attrs = b->attrs,
                          .outputs = b->outputs};
  request.op = pdvi_registry_find(&b->scope->context->registry, request.name);
  request.attr_count = pdvi_get_attrs(b->reader, b->attrs);
  request.input_count = get_inputs(b);
  request.output_count = get_outputs(b);
  if (goes_on(b)) {
    pdv_error *error = request.op
                           ? pdvi_request_check_form(&request)
                           : pdv_error_new(PDV_NOT_FOUND, "no op of that name is registered");
    if (!error) error = pdvi_recording_add_op(b->recording, &request, NULL);
    if (error) pdv_scope_fail(b->scope, pdvi_error_locate(error, request.name, NULL, -1));
  }
  pdvi_tensors_release(b->outputs, request.output_count);
}

static void get_constant(builder *b) {
  pdv_array form;
  int64_t count = pdvi_get_form(b->reader, &form.dtype, &form.rank, form.dims);
  const void *data = pdvi_get_bytes(b->reader, (size_t)count * pdv_dtype_size(form.dtype));
  if (goes_on(b)) pdv_constant(b->scope, form.dtype, form.rank, form.dims, data);
}

static void get_node(builder *b) {
  if (pdvi_get_u8(b->reader))
    get_constant(b);
  else
    get_op(b);
  pdvi_graph *graph = b->recording->graph;
  const char *name = pdvi_get_text(b->reader, SIZE_MAX);
  int count = pdvi_get_between(b->reader, 0, PDV_MAX_NODES);
  if (!pdvi_reader_expect(b->reader, (size_t)count <= b->reader->left) || !goes_on(b)) return;
  pdvi_node *node = graph->nodes[graph->node_count - 1];
  int *controls = pdvi_arena_take(&graph->arena, count, sizeof *controls);
  if (!controls || (name[0] && !(node->name = pdvi_arena_copy_text(&graph->arena, name)))) {
    pdv_scope_fail(b->scope, pdvi_out_of_memory());
    return;
  }
  for (int i = 0; i < count; i++)
    controls[i] = pdvi_get_between(b->reader, 0, graph->node_count - 2);
  node->controls = controls;
  node->control_count = count;
}

pdv_error *pdvi_get_function(pdvi_reader *reader, pdv_context *context) {
  builder *b = pdvi_allocate(sizeof *b);
  if (!b) return pdvi_out_of_memory();
  b->reader = reader;
  b->scope = pdv_function_begin(context, pdvi_get_text(reader, PDV_FUNCTION_NAME_BYTES - 1));
  int result_count = 0;
  if (goes_on(b)) {
    b->recording = &pdvi_sketch_of(b->scope)->recording;
    get_feeds(b);
    int count = goes_on(b) ? pdvi_get_between(reader, 0, PDV_MAX_NODES) : 0;
    for (int i = 0; i < count && goes_on(b); i++) get_node(b);
    if (goes_on(b)) result_count = get_inputs(b);
    if (goes_on(b)) pdvi_reader_end(reader);
  }
  if (reader->failed)
    pdv_scope_fail(b->scope, pdv_error_new(PDV_DATA_LOSS, "the function is cut or malformed"));
  pdv_error *error = pdv_function_end(b->scope, b->inputs, result_count);
  pdvi_free(b);
  return error;
}
