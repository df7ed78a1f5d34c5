/* The ops `call`, `cond` and `while`. */
#ifndef PDVI_GRAPH_CONTROL_H
#define PDVI_GRAPH_CONTROL_H

#include "graph/body.h"

/* If the node is one of these ops, marks the values that it passes to a feed that must be parallel.
 */
void pdvi_control_mark_computed_on(pdv_context *context, const pdvi_node *node, bool *by_value);

pdv_error *pdvi_control_register(pdv_context *context);

/* Whether a function of a `call`, `cond` or `while` takes that input as a variable. */
bool pdvi_control_wants_variable(const char *op, const pdvi_body *body, int input);

/* New references to the functions that a node names now, or NULL. False if one is missing, or has
 * captured other tensors than when the node was recorded. */
bool pdvi_control_find_callees(pdv_context *context, const pdvi_node *node,
                               pdvi_function *out_callees[2]);

#endif
