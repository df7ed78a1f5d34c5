/* Making a function from a sketch. */
#include <string.h>

#include "graph/control.h"
#include "graph/library.h"
#include "graph/nodes.h"

#define REFUSE(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

void pdvi_function_release(pdvi_function *function) {
  if (!function || !pdvi_unref(&function->refs)) return;
  for (int i = 0; i < PDVI_PLAN_VARIANTS; i++) pdvi_plan_destroy(atomic_load(&function->plans[i]));
  pdvi_graph_release(function->graph);
  pdvi_free(function);
}

pdv_error *pdvi_function_plan(pdv_context *context, pdvi_function *function, unsigned flags,
                              const pdvi_plan **out_plan) {
  flags &= function->useful_flags;
  pdvi_plan *plan = atomic_load(&function->plans[flags]);
  if (!plan) {
    pdvi_plan_request request = {.graph = function->graph,
                                 .kind = "function",
                                 .name = function->name,
                                 .flags = flags,
                                 .feeds = function->feeds,
                                 .feed_count = function->parameter_count + function->capture_count,
                                 .fetches = function->results,
                                 .fetch_count = function->result_count,
                                 .targets = function->effects,
                                 .target_count = function->effect_count};
    pdvi_plan *made = NULL;
    pdv_error *error = pdvi_plan_create(context, &request, &made);
    if (error) return error;
    if (atomic_compare_exchange_strong(&function->plans[flags], &plan, made))
      plan = made;
    else
      pdvi_plan_destroy(made);
  }
  *out_plan = plan;
  return NULL;
}

static bool is_parameter(const pdvi_node *node) { return !node->op && !node->tensor; }

/* `parameters` are values; NULL stands for the placeholders in their order. */
static pdv_error *list_feeds(pdvi_function *function, const int *parameters, int count) {
  pdvi_graph *graph = function->graph;
  int source_count = 0;
  for (int i = 0; i < graph->node_count; i++) source_count += !graph->nodes[i]->op;
  int *feeds = pdvi_arena_take(&graph->arena, count + source_count, sizeof *feeds);
  if (!feeds) return pdvi_out_of_memory();
  if (parameters) memcpy(feeds, parameters, (size_t)count * sizeof *feeds);
  for (int i = 0; !parameters && i < graph->node_count; i++)
    if (is_parameter(graph->nodes[i])) feeds[count++] = graph->nodes[i]->first_output;
  function->parameter_count = count;
  for (int i = 0; i < graph->node_count; i++)
    if (!graph->nodes[i]->op && graph->nodes[i]->tensor)
      feeds[count++] = graph->nodes[i]->first_output;
  function->capture_count = count - function->parameter_count;
  function->feeds = feeds;
  for (int i = 0; i < function->capture_count; i++)
    function->captures_key =
        pdvi_mix_captures(function->captures_key, (uintptr_t)pdvi_function_capture(function, i));
  if (count <= PDV_MAX_INPUTS) return NULL;
  return REFUSE("it has %d parameters and captured tensors, but may have %d", count,
                PDV_MAX_INPUTS);
}

static pdv_error *survey(pdv_context *context, pdvi_function *function) {
  pdvi_graph *graph = function->graph;
  int feed_count = function->parameter_count + function->capture_count;
  int *effects = pdvi_arena_take(&graph->arena, graph->node_count, sizeof *effects);
  bool *must_be_parallel = pdvi_arena_take(&graph->arena, feed_count, sizeof(bool));
  bool *is_computed_on = pdvi_allocate_zeroed(graph->value_count * sizeof(bool)); /* by value */
  if (!effects || !must_be_parallel || !is_computed_on) {
    pdvi_free(is_computed_on);
    return pdvi_out_of_memory();
  }
  function->useful_flags = PDVI_PLAN_VERBATIM;
  for (int at = 0; at < graph->node_count; at++) {
    const pdvi_node *node = graph->nodes[at];
    if (!node->op) continue;
    if (pdvi_op_is_stateful(node->op)) effects[function->effect_count++] = at;
    if (node->device) function->useful_flags |= PDVI_PLAN_PARTITIONED;
    if (strcmp(node->op->def.name, "allreduce") == 0) function->useful_flags |= PDVI_PLAN_LOCKSTEP;
    function->may_meet |= node->op->def.flags & PDV_OP_COLLECTIVE;
    for (int i = 0; !(node->op->def.flags & PDV_OP_IMPORTS) && i < node->input_count; i++)
      is_computed_on[node->inputs[i]] = true;
    pdvi_control_mark_computed_on(context, node, is_computed_on);
  }
  for (int i = 0; i < feed_count; i++) must_be_parallel[i] = is_computed_on[function->feeds[i]];
  pdvi_free(is_computed_on);
  function->effects = effects;
  function->must_be_parallel = must_be_parallel;
  return NULL;
}

/* `results` is in the graph's arena. */
static pdv_error *publish(pdv_scope *scope, const int *parameters, int parameter_count,
                          const int *results, int result_count) {
  const pdvi_sketch *sketch = pdvi_sketch_of(scope);
  pdvi_function *function = pdvi_allocate_zeroed(sizeof *function);
  if (!function) return pdvi_out_of_memory();
  atomic_init(&function->refs, 1);
  memcpy(function->name, sketch->name, strlen(sketch->name));
  function->graph = pdvi_graph_retain(sketch->recording.graph);
  function->results = results;
  function->result_count = result_count;
  pdv_error *error = list_feeds(function, parameters, parameter_count);
  if (!error) error = survey(scope->context, function);
  if (!error) error = pdvi_function_plan(scope->context, function, 0, &(const pdvi_plan *){NULL});
  if (!error) error = pdvi_library_add(scope->context, function);
  pdvi_function_release(function);
  return error;
}

static pdv_error *new_list(pdv_scope *scope, const char *name, const void *given, int count,
                           int **out_list) {
  if ((unsigned)count > PDV_MAX_OUTPUTS || (count && !given))
    return REFUSE("%s must be a list of 0 to %d", name, PDV_MAX_OUTPUTS);
  *out_list = pdvi_arena_take(&pdvi_sketch_of(scope)->recording.graph->arena, count, sizeof(int));
  return *out_list ? NULL : pdvi_out_of_memory();
}

pdv_scope *pdv_function_begin(pdv_context *context, const char *name) {
  bool is_good =
      name && name[0] && strnlen(name, PDV_FUNCTION_NAME_BYTES) < PDV_FUNCTION_NAME_BYTES;
  pdv_scope *scope = pdvi_sketch_open(context, NULL, is_good ? name : "");
  if (!is_good)
    pdv_scope_fail(scope, pdvi_error_located(PDV_INVALID_ARGUMENT, -1,
                                             "a function's name must have 1 to %d bytes",
                                             PDV_FUNCTION_NAME_BYTES - 1));
  return scope;
}

static pdv_tensor *add_parameter(pdv_scope *scope, pdv_dtype dtype, bool is_variable) {
  pdv_tensor *symbol = NULL;
  pdv_error *error = pdvi_scope_check(scope);
  if (!error && (error = pdvi_sketch_add_source(scope, dtype, is_variable, NULL, &symbol)))
    error = pdvi_error_locate(error, "pdv_parameter", NULL, -1);
  return pdvi_scope_result(scope, error, pdv_tensor_retain(symbol));
}

pdv_tensor *pdv_parameter(pdv_scope *scope, pdv_dtype dtype) {
  return add_parameter(scope, dtype, false);
}

pdv_tensor *pdv_variable_parameter(pdv_scope *scope, pdv_dtype dtype) {
  return add_parameter(scope, dtype, true);
}

static pdv_error *end(pdv_scope *scope, pdv_tensor *const *results, int count) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  pdvi_sketch *sketch = pdvi_sketch_of(scope);
  if (!sketch || scope->parent)
    return pdv_error_new(PDV_FAILED_PRECONDITION, "the scope is not pdv_function_begin's");
  int *values = NULL;
  error = new_list(scope, "results", results, count, &values);
  for (int i = 0; !error && i < count; i++) {
    error = pdvi_scope_resolve(scope, results[i], "a result", &(pdv_tensor *){NULL});
    if (!error) error = pdvi_recording_value_of(&sketch->recording, results[i], &values[i]);
  }
  if (!error) error = publish(scope, NULL, 0, values, count);
  /* A nested scope that is still open must not add to it. */
  pdvi_recording_clear(&sketch->recording);
  return error;
}

pdv_error *pdv_function_end(pdv_scope *scope, pdv_tensor *const *results, int count) {
  pdv_error *error = end(scope, results, count);
  if (error) error = pdvi_error_locate(error, __func__, NULL, -1);
  return pdvi_error_first(error, pdv_scope_close(scope));
}

static pdv_error *find_parameters(const pdvi_sketch *sketch, const pdv_function_def *def,
                                  int *out_values) {
  for (int i = 0; i < def->parameter_count; i++) {
    pdv_error *error = pdvi_find_value(sketch, def->parameters[i], &out_values[i]);
    if (error) return error;
    bool is_good = is_parameter(pdvi_producer(sketch->recording.graph, out_values[i]));
    for (int j = 0; j < i; j++) is_good &= out_values[j] != out_values[i];
    if (!is_good)
      return REFUSE("the parameter \"%.200s\" is no placeholder, or is given twice",
                    def->parameters[i]);
  }
  return NULL;
}

static pdv_error *add_by_nodes(pdv_scope *scope, const pdv_function_def *def) {
  int *parameters = NULL;
  int *results = NULL;
  pdv_error *error = pdvi_nodes_add(scope, def->nodes, def->node_count);
  if (!error)
    error = new_list(scope, "parameters", def->parameters, def->parameter_count, &parameters);
  if (!error) error = new_list(scope, "results", def->results, def->result_count, &results);
  if (!error) error = find_parameters(pdvi_sketch_of(scope), def, parameters);
  for (int i = 0; !error && i < def->result_count; i++)
    error = pdvi_find_value(pdvi_sketch_of(scope), def->results[i], &results[i]);
  return error ? error
               : publish(scope, parameters, def->parameter_count, results, def->result_count);
}

pdv_error *pdv_function_add(pdv_context *context, const pdv_function_def *def) {
  if (!context || !def) return pdvi_null_argument(__func__, "context or def");
  pdv_function_def chosen;
  pdv_error *error = pdvi_read_sized(__func__, def, &chosen, sizeof chosen);
  if (error) return error;
  pdv_scope *scope = pdv_function_begin(context, chosen.name);
  error = add_by_nodes(scope, &chosen);
  if (error) error = pdvi_error_locate(error, __func__, NULL, -1);
  return pdvi_error_first(error, pdv_scope_close(scope));
}
