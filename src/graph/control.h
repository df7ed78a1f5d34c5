/* The ops `call`, `cond` and `while`. */
#ifndef PDVI_GRAPH_CONTROL_H
#define PDVI_GRAPH_CONTROL_H

#include <pardev/error.h>

pdv_error *pdvi_control_register(pdv_context *context);

#endif
