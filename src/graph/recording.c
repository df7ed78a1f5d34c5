#include "graph/recording.h"

#include "base/error.h"

bool pdvi_recording_init(pdvi_recording *recording, pdvi_recorder base, pdvi_recycler *records) {
  *recording = (pdvi_recording){
      .base = base, .graph = pdvi_graph_new(records), .by_handle.records = records};
  atomic_init(&recording->base.refs, 1);
  return recording->graph;
}

void pdvi_recording_clear(pdvi_recording *recording) {
  if (!recording->graph) return;
  for (int value = recording->graph->value_count; value--;)
    pdv_tensor_release(recording->handles[value]);
  pdvi_give_to(recording->graph->arena.records, recording->handles);
  pdvi_table_free(&recording->by_handle);
  pdvi_graph_release(recording->graph);
  recording->graph = NULL;
}

int pdvi_recording_value_after(const pdvi_recording *recording, const pdv_tensor *handle,
                               int value) {
  uint32_t hash = pdvi_hash_address(handle);
  int first = PDVI_NONE;
  int found = 0;
  for (uint32_t at = hash; (found = pdvi_table_next(&recording->by_handle, hash, &at)) >= 0;)
    if (recording->handles[found] == handle && found > value && (first < 0 || found < first))
      first = found;
  return first;
}

int pdvi_recording_latest(const pdvi_recording *recording, const pdv_tensor *handle) {
  uint32_t hash = pdvi_hash_address(handle);
  int last = PDVI_NONE;
  int found = 0;
  for (uint32_t at = hash; (found = pdvi_table_next(&recording->by_handle, hash, &at)) >= 0;)
    if (recording->handles[found] == handle && found > last) last = found;
  return last;
}

static pdv_error *append(pdvi_recording *recording, pdvi_node node, pdv_tensor *const *outputs) {
  pdvi_graph *graph = recording->graph;
  int first = graph->value_count;
  pdv_tensor **handles =
      pdvi_grow_in(graph->arena.records, recording->handles, &recording->handle_capacity,
                   first + node.output_count, sizeof *handles);
  if (!handles) return pdvi_out_of_memory();
  recording->handles = handles;
  pdv_error *error = pdvi_graph_append(graph, node, outputs);
  if (error) return error;
  bool is_listed = true;
  for (int i = 0; i < node.output_count; i++) {
    handles[first + i] = pdv_tensor_retain(outputs[i]);
    is_listed &= pdvi_table_add(&recording->by_handle, pdvi_hash_address(outputs[i]), first + i);
  }
  if (is_listed) return NULL;
  pdvi_recording_truncate(recording, graph->node_count - 1, graph->arena);
  return pdvi_out_of_memory();
}

pdv_error *pdvi_recording_add_leaf(pdvi_recording *recording, pdvi_node node, pdv_tensor *handle) {
  node.output_count = 1;
  return append(recording, node, &handle);
}

pdv_error *pdvi_recording_value_of(pdvi_recording *recording, pdv_tensor *handle, int *out_value) {
  *out_value = pdvi_recording_latest(recording, handle);
  if (*out_value != PDVI_NONE) return NULL;
  *out_value = recording->graph->value_count;
  return pdvi_recording_add_leaf(recording, (pdvi_node){.tensor = handle}, handle);
}

pdv_error *pdvi_recording_add_op(pdvi_recording *recording, const pdvi_request *request,
                                 pdv_device *device) {
  int *inputs = pdvi_arena_take(&recording->graph->arena, request->input_count, sizeof *inputs);
  if (!inputs) return pdvi_out_of_memory();
  for (int i = 0; i < request->input_count; i++) {
    pdv_error *error = pdvi_recording_value_of(recording, request->inputs[i], &inputs[i]);
    if (error) return error;
  }
  pdvi_node node = {.op = request->op,
                    .device = device,
                    .attrs = request->attrs,
                    .inputs = inputs,
                    .captures_key = request->captures_key,
                    .attr_count = request->attr_count,
                    .input_count = request->input_count,
                    .output_count = request->output_count};
  return append(recording, node, request->outputs);
}

void pdvi_recording_truncate(pdvi_recording *recording, int node_count, pdvi_arena mark) {
  int value = recording->graph->value_count;
  pdvi_graph_truncate(recording->graph, node_count, mark);
  while (value-- > recording->graph->value_count) {
    pdvi_table_remove(&recording->by_handle, pdvi_hash_address(recording->handles[value]), value);
    pdv_tensor_release(recording->handles[value]);
  }
}
