/* Graphs and plans as DOT text. Each function returns it for pdv_text_free, or NULL without memory.
 */
#ifndef PDVI_GRAPH_GRAPHVIZ_H
#define PDVI_GRAPH_GRAPHVIZ_H

#include "graph/plan.h"

/* Of the request it takes the graph, the names and the fetches. Nothing may append meanwhile. */
char *pdvi_graph_graphviz(const pdvi_plan_request *request);

char *pdvi_plan_graphviz(const pdvi_plan *plan, const pdvi_port *feeds);

#endif
