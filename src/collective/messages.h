/* The ops `send` and `recv`. */
#ifndef PDVI_COLLECTIVE_MESSAGES_H
#define PDVI_COLLECTIVE_MESSAGES_H

#include <pardev/scope.h>

pdv_error *pdvi_messages_register(pdv_context *context);

/* If `op` is one of the two, and failed in a replica's scope before it ran, it still takes its
 * place in its key's order. False for any other op. */
bool pdvi_messages_skip(pdv_scope *scope, const char *op, const pdv_attr *attrs, int attr_count,
                        pdv_error *error);

#endif
