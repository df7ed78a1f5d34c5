/* The ops `send` and `recv`. */
#ifndef PDVI_COLLECTIVE_MESSAGES_H
#define PDVI_COLLECTIVE_MESSAGES_H

#include <pardev/scope.h>

pdv_error *pdvi_messages_register(pdv_context *context);

/* One of the two that failed in a replica's scope before it ran still takes its place in its key's
 * order. */
void pdvi_messages_skip(pdv_scope *scope, bool is_send, const pdv_attr *attrs, int attr_count,
                        pdv_error *error);

#endif
