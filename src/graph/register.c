#include "graph/register.h"

#include "graph/control.h"
#include "graph/late_rule.h"
#include "graph/library.h"
#include "graph/session.h"

pdv_error *pdvi_graphs_register(pdv_context *context) {
  pdv_error *error = pdvi_library_create(context);
  if (!error) error = pdvi_sessions_create(context);
  if (!error) error = pdvi_control_register(context);
  return error ? error : pdvi_late_rules_register(context);
}
