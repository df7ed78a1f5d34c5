/* Gradient rules that read shapes. Replicas differ in those, and a recording has none, so such a
 * rule is the body of an op: `backward`, or `joint_backward` if it may meet the other replicas. */
#ifndef PDVI_GRAPH_LATE_RULE_H
#define PDVI_GRAPH_LATE_RULE_H

#include <pardev/gradient.h>

#include "runtime/registry.h"

pdv_error *pdvi_late_rules_register(pdv_context *context);

/* Has the effect of the op's rule. */
void pdvi_apply_late_rule(pdv_scope *scope, const pdvi_op *op, const pdv_backward *backward);

/* For a gradient that any rule has given. */
pdv_error *pdvi_check_gradient_dtype(const pdv_backward *backward, int index);

#endif
