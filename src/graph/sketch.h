/* A recording in which nothing runs. Its ops return *symbols*: handles with a dtype, which are
 * poisoned, so that any use outside a sketch is an error that says why. */
#ifndef PDVI_GRAPH_SKETCH_H
#define PDVI_GRAPH_SKETCH_H

#include "graph/recording.h"

typedef struct pdvi_sketch {
  pdvi_recording recording;
  char *name;
  pdv_error *no_value; /* the symbols' poison */
  pdvi_table by_name;  /* nodes; see nodes.h */
} pdvi_sketch;

/* A scope that records into `sketch`, or with NULL into a new one of that name. The scope holds a
 * reference. Never NULL. */
pdv_scope *pdvi_sketch_open(pdv_context *context, pdvi_sketch *sketch, const char *name);

/* The scope's, beneath any tapes; or NULL. */
pdvi_sketch *pdvi_sketch_of(const pdv_scope *scope);

/* A new reference to a symbol that no node gives yet. */
pdv_error *pdvi_sketch_make_symbol(pdv_scope *scope, pdv_dtype dtype, bool is_variable,
                                   pdv_tensor **out_symbol);

/* Appends a source, which has captured `tensor` unless that is NULL. Its symbol is lent. */
pdv_error *pdvi_sketch_add_source(pdv_scope *scope, pdv_dtype dtype, bool is_variable,
                                  pdv_tensor *tensor, pdv_tensor **out_symbol);

#endif
