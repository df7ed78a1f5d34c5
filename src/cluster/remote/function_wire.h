/* A function as a message. What it has captured is passed to each call, and so does not travel. */
#ifndef PDVI_CLUSTER_REMOTE_FUNCTION_WIRE_H
#define PDVI_CLUSTER_REMOTE_FUNCTION_WIRE_H

#include "cluster/wire.h"
#include "graph/library.h"

/* Whether it means the same in another process: it names nothing that only this context has. */
bool pdvi_function_can_travel(const pdvi_function *function);

/* Its message is no shorter than this. */
size_t pdvi_function_constant_bytes(const pdvi_function *function);

void pdvi_put_function(pdvi_writer *writer, const pdvi_function *function);

/* Adds it to the context. If the rest of the message is not one function, the reader fails too. */
pdv_error *pdvi_get_function(pdvi_reader *reader, pdv_context *context);

#endif
