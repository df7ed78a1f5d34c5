/* Variables: handles whose value changes, copy-on-write. A variable draws the ops that use it to
 * its own device. Any op takes one as an input, and reads its value as of that op's turn. */
#ifndef PARDEV_VARIABLE_H
#define PARDEV_VARIABLE_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

/* A variable on the scope's device. On a parallel device it is one variable a replica. Its dtype
 * and shape are `initial`'s for good. */
PDV_API pdv_tensor *pdv_variable(pdv_scope *scope, pdv_tensor *initial);

/* The value now, which later updates leave alone. The first update while it is held costs a copy.
 */
PDV_API pdv_tensor *pdv_read(pdv_scope *scope, pdv_tensor *variable);

/* Replaces the value. This also heals a variable that a failure left written on only some
 * replicas, which every other op refuses. */
PDV_API void pdv_assign(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *value);

PDV_END_DECLS

#endif
