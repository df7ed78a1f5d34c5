#ifndef PDVI_GRAPH_REGISTER_H
#define PDVI_GRAPH_REGISTER_H

#include <pardev/error.h>

/* Gives the context its library of functions, and the ops that run them. */
pdv_error *pdvi_graphs_register(pdv_context *context);

#endif
