/* The ops `call`, `cond` and `while`. */
#ifndef PDVI_GRAPH_CONTROL_H
#define PDVI_GRAPH_CONTROL_H

#include "graph/graph.h"

/* If the node is one of these ops, marks the values that it passes to a feed that must be parallel.
 */
void pdvi_control_mark_computed_on(pdv_context *context, const pdvi_node *node, bool *by_value);

pdv_error *pdvi_control_register(pdv_context *context);

#endif
