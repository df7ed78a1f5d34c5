/* Users' text goes only into labels; the nodes' ids are made here. */
#include "graph/graphviz.h"

#include <inttypes.h>
#include <string.h>

#include "base/string.h"
#include "base/text.h"

/* dot refuses a string of more than 16 KiB. */
enum { LONGEST_NAME = 400 };

/* Where an arrow starts or ends. */
typedef struct end {
  const char *kind;
  int index;
  int output;
} end;

static void escape(pdvi_string *dot, char character) {
  enum { DELETE = 0x7F, PICTURES = 0x80, PICTURE_OF_DELETE = 0xA1 }; /* U+2400 and on */
  if (character == '"' || character == '\\')
    pdvi_string_add(dot, "\\%c", character);
  else if (character == '\n')
    pdvi_string_add(dot, "\\n");
  else if (character == '&') /* dot reads HTML entities in any label */
    pdvi_string_add(dot, "&amp;");
  else if (character < ' ' || character == DELETE)
    pdvi_string_add(dot, "\xE2\x90%c",
                    character == DELETE ? PICTURE_OF_DELETE : PICTURES + character);
  else
    pdvi_string_add_bytes(dot, &character, 1);
}

static void add_text(pdvi_string *dot, const char *text) {
  char kept[LONGEST_NAME + 1];
  size_t length = strnlen(text, LONGEST_NAME);
  for (int i = 0; i < 3 && (text[length] & 0xC0) == 0x80; i++)
    length--; /* keep a character whole */
  memcpy(kept, text, length);
  kept[length] = '\0';
  pdvi_string_add_escaped(dot, kept, escape);
  if (text[length]) pdvi_string_add(dot, "...");
}

static void add_line(pdvi_string *dot, const char *start, const char *text) {
  pdvi_string_add(dot, "\\n%s", start);
  add_text(dot, text);
}

static void add_attr(pdvi_string *dot, const pdv_attr *attr) {
  add_line(dot, "", attr->name);
  pdvi_string_add(dot, " = ");
  if (attr->type == PDV_ATTR_TEXT)
    add_text(dot, attr->text);
  else if (attr->type == PDV_ATTR_INTS)
    pdvi_string_add(dot, "%s", pdvi_format_shape(attr->count, attr->ints).text);
  else if (attr->type == PDV_ATTR_FLOAT)
    pdvi_string_add(dot, "%g", attr->f);
  else if (attr->type == PDV_ATTR_DTYPE)
    pdvi_string_add(dot, "%s", pdv_dtype_name((pdv_dtype)attr->i));
  else if (attr->type == PDV_ATTR_BOOL)
    pdvi_string_add(dot, "%s", attr->i ? "true" : "false");
  else
    pdvi_string_add(dot, "%" PRId64, attr->i);
}

/* Leaves the label open, after the name's line if there is one. */
static void begin_node(pdvi_string *dot, end id, const char *style, const char *name, int output) {
  pdvi_string_add(dot, "  %s%d [%slabel=\"", id.kind, id.index, style);
  if (!name) return;
  add_text(dot, name);
  if (output) pdvi_string_add(dot, ":%d", output);
  pdvi_string_add(dot, "\\n");
}

static void end_node(pdvi_string *dot, const pdv_attr *attrs, int attr_count,
                     const pdv_device *device) {
  for (int i = 0; i < attr_count; i++) add_attr(dot, &attrs[i]);
  if (device) add_line(dot, "on ", device->short_name.text);
  pdvi_string_add(dot, "\"];\n");
}

static void add_source(pdvi_string *dot, end id, pdvi_port port, bool is_fed) {
  begin_node(dot, id, "shape=ellipse, ", port.node->name, port.output);
  const char *role = port.node->tensor ? "captured" : port.node->name ? "placeholder" : "parameter";
  pdvi_string_add(dot, "%s %s%s", is_fed ? "fed" : role, pdv_dtype_name(port.dtype),
                  port.is_variable ? " variable" : "");
  end_node(dot, NULL, 0, port.node->tensor && !is_fed ? port.node->tensor->device : NULL);
}

static void add_arrow(pdvi_string *dot, end from, end to, const char *style) {
  pdvi_string_add(dot, "  %s%d -> %s%d [style=%s", from.kind, from.index, to.kind, to.index, style);
  if (from.output) pdvi_string_add(dot, ", label=\":%d\"", from.output);
  pdvi_string_add(dot, "];\n");
}

/* A session's fetches are in no order of its user's. */
static bool is_session(const char *kind) { return strcmp(kind, "session") == 0; }

static void add_result(pdvi_string *dot, const char *kind, end from, int index) {
  end id = {"result", index, 0};
  begin_node(dot, id, "shape=ellipse, peripheries=2, ", NULL, 0);
  if (is_session(kind))
    pdvi_string_add(dot, "fetch");
  else
    pdvi_string_add(dot, "result %d", index);
  end_node(dot, NULL, 0, NULL);
  add_arrow(dot, from, id, "solid");
}

static void begin_graph(pdvi_string *dot, const char *kind, const char *name) {
  pdvi_string_add(dot, "digraph {\n  node [shape=box];\n  labelloc=t;\n  label=\"%s ", kind);
  add_text(dot, name);
  pdvi_string_add(dot, "\";\n");
}

static char *end_graph(pdvi_string *dot) {
  char *text = NULL;
  pdvi_string_add(dot, "}\n");
  pdv_error_release(pdvi_string_finish(dot, &text));
  return text;
}

static end end_of_value(const pdvi_graph *graph, int value) {
  return (end){"node", graph->values[value].node, pdvi_port_of(graph, value).output};
}

static void add_node(pdvi_string *dot, const pdvi_graph *graph, int index) {
  const pdvi_node *node = graph->nodes[index];
  end id = {"node", index, 0};
  if (!node->op) {
    add_source(dot, id, pdvi_port_of(graph, node->first_output), false);
    return;
  }
  begin_node(dot, id, "", node->name, 0);
  add_text(dot, node->op->def.name);
  end_node(dot, node->attrs, node->attr_count, node->device);
  for (int i = 0; i < node->input_count; i++)
    add_arrow(dot, end_of_value(graph, node->inputs[i]), id, "solid");
  for (int i = 0; i < node->control_count; i++)
    add_arrow(dot, (end){"node", node->controls[i], 0}, id, "dotted");
}

char *pdvi_graph_graphviz(const pdvi_plan_request *request) {
  const pdvi_graph *graph = request->graph;
  pdvi_string dot = {0};
  begin_graph(&dot, request->kind, request->name);
  for (int i = 0; i < graph->node_count; i++) add_node(&dot, graph, i);
  for (int i = 0; i < request->fetch_count; i++)
    add_result(&dot, request->kind, end_of_value(graph, request->fetches[i]), i);
  return end_graph(&dot);
}

static end end_of_step(const pdvi_step *step, int output) {
  return step->op ? (end){"step", step->position, output}
                  : (end){pdvi_step_op_name(step), step->edge, 0};
}

static void add_step(pdvi_string *dot, const pdvi_step *step, bool shows_device) {
  bool is_bucket = step->op && !step->node;
  const char *style = !step->op           ? "shape=cds, "
                      : is_bucket         ? "shape=box3d, "
                      : step->is_constant ? "style=filled, "
                                          : "";
  begin_node(dot, end_of_step(step, 0), style, step->node ? step->node->name : NULL, 0);
  if (is_bucket)
    pdvi_string_add(dot, "bucket of %d", step->output_count);
  else
    add_text(dot, pdvi_step_op_name(step));
  if (step->is_constant) pdvi_string_add(dot, " (folded)");
  end_node(dot, step->attrs, step->attr_count, shows_device ? step->device : NULL);
}

static void add_partition(pdvi_string *dot, const pdvi_plan *plan, int index) {
  const pdvi_partition *partition = &plan->partitions[index];
  bool is_split = plan->partition_count > 1;
  if (is_split) {
    pdvi_string_add(dot, "  subgraph cluster_partition%d {\n  label=\"partition %d on ", index,
                    index);
    add_text(dot, partition->device ? partition->device->short_name.text : "the run's device");
    pdvi_string_add(dot, "\";\n");
  }
  for (int at = 0, uncovered = 0; at < partition->step_count; at++) {
    const pdvi_step *step = partition->steps[at];
    if (step->kind == PDVI_STEP_CHAIN) {
      pdvi_string_add(dot, "  subgraph cluster_chain%d {\n  label=\"chain\";\n  style=dashed;\n",
                      step->position);
      uncovered = step->covered;
      continue;
    }
    add_step(dot, step, !is_split);
    if (uncovered && --uncovered == 0) pdvi_string_add(dot, "  }\n");
  }
  if (is_split) pdvi_string_add(dot, "  }\n");
}

/* `holders` says, by slot, whose tensor is in it just now. */
static void add_arrows(pdvi_string *dot, const pdvi_step *step, end *holders) {
  if (step->kind == PDVI_STEP_CHAIN) return;
  end id = end_of_step(step, 0);
  for (int i = 0; i < step->input_count; i++) add_arrow(dot, holders[step->inputs[i]], id, "solid");
  for (int i = 0; i < step->control_count; i++)
    if (step->controls[i]->position != PDVI_NONE)
      add_arrow(dot, end_of_step(step->controls[i], 0), id, "dotted");
  if (step->kind == PDVI_STEP_RECV)
    add_arrow(dot, (end){"send", step->edge, 0}, id, step->output_count ? "dashed" : "dotted");
  for (int i = 0; i < step->output_count; i++)
    if (step->outputs[i] != PDVI_NONE) holders[step->outputs[i]] = end_of_step(step, i);
}

char *pdvi_plan_graphviz(const pdvi_plan *plan, const pdvi_port *feeds) {
  end *holders = pdvi_allocate((size_t)plan->slot_count * sizeof *holders);
  if (!holders) return NULL;
  pdvi_string dot = {0};
  begin_graph(&dot, plan->kind, plan->name);
  for (int i = 0; i < pdvi_first_folded_slot(plan); i++) holders[i] = (end){"source", i, 0};
  for (int i = 0; i < plan->feed_count; i++)
    add_source(&dot, holders[i], feeds[i], is_session(plan->kind));
  for (int i = 0; i < plan->bound_count; i++) {
    const pdv_tensor *tensor = plan->bound[i]->tensor;
    add_source(&dot, holders[plan->feed_count + i],
               (pdvi_port){plan->bound[i], 0, tensor->array.dtype, tensor->is_variable}, false);
  }
  for (int i = 0; i < plan->partition_count; i++) add_partition(&dot, plan, i);
  for (int at = 0; at < plan->step_count; at++) add_arrows(&dot, plan->steps[at], holders);
  for (int i = 0; i < plan->fetch_count; i++)
    add_result(&dot, plan->kind, holders[plan->fetches[i]], i);
  pdvi_free(holders);
  return end_graph(&dot);
}
