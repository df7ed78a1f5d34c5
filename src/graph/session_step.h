/* What whole runs and the pieces of partial runs share. */
#ifndef PDVI_GRAPH_SESSION_STEP_H
#define PDVI_GRAPH_SESSION_STEP_H

#include "graph/session.h"

/* Enters the session with a sync scope of the visit's own, under the session's timeout, once the
 * ops that `scope` has queued are done. The caller gives that scope its frame. */
pdv_error *pdvi_step_enter(pdv_scope *scope, pdv_session id, pdvi_visit *visit);

/* Checks a tensor that is given for `port`, and reads a variable that is given for a plain one. The
 * result is lent. */
pdv_error *pdvi_step_take_feed(pdv_scope *scope, pdvi_port port, pdv_tensor *given,
                               pdv_tensor **out_feed);

/* Each may be NULL only if it is empty. */
pdv_error *pdvi_step_check_arrays(pdv_tensor *const *inputs, int input_count, pdv_tensor **outputs,
                                  int output_count);

/* Leaves the session, as pdvi_session_leave. `scope` takes the references in `outputs`, which are
 * written last, since they may be the inputs' array. After an error it holds none, and is cleared.
 */
pdv_error *pdvi_step_leave(pdv_scope *scope, pdvi_visit *visit, const char *function,
                           pdv_error *error, pdv_tensor **outputs, int output_count);

#endif
