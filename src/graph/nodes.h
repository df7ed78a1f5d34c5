/* Graphs that are given node by node, with names. Each node goes through a sketch, and so meets the
 * checks that a recorded op does. */
#ifndef PDVI_GRAPH_NODES_H
#define PDVI_GRAPH_NODES_H

#include <pardev/function.h>

#include "graph/sketch.h"

/* Appends all of them to the scope's sketch, or after an error none. */
pdv_error *pdvi_nodes_add(pdv_scope *scope, const pdv_node *nodes, int count);

/* Blocks until their tensors are done, as pdvi_nodes_add would. It leaves errors to that. */
void pdvi_nodes_await(const pdv_node *nodes, int count);

/* Both are NOT_FOUND for an unknown node. The second takes "name" or "name:1". */
pdv_error *pdvi_find_node(const pdvi_sketch *sketch, const char *name, int *out_node);
pdv_error *pdvi_find_value(const pdvi_sketch *sketch, const char *text, int *out_value);

#endif
