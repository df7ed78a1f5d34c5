/* A graph that is being built from a scope's ops, with the handle that stands for each value: a
 * symbol or a captured tensor in a function, and whatever the op returned on a tape. */
#ifndef PDVI_GRAPH_RECORDING_H
#define PDVI_GRAPH_RECORDING_H

#include "graph/graph.h"
#include "runtime/recorder.h"

typedef struct pdvi_recording {
  pdvi_recorder base;
  pdvi_graph *graph;
  pdv_tensor **handles; /* by value; references */
  int handle_capacity;
  pdvi_table by_handle;
} pdvi_recording;

/* False without memory, after which it must still be cleared. `records` are as in an arena. */
bool pdvi_recording_init(pdvi_recording *recording, pdvi_recorder base, pdvi_recycler *records);
void pdvi_recording_clear(pdvi_recording *recording);

/* A handle stands for several values where an op has returned one that it was given earlier, as
 * unpack does. These return its first after `value`, and its last; or PDVI_NONE. */
int pdvi_recording_value_after(const pdvi_recording *recording, const pdv_tensor *handle,
                               int value);
int pdvi_recording_latest(const pdvi_recording *recording, const pdv_tensor *handle);

/* Appends a node for a request that has been checked and has its outputs. An input that is new
 * becomes a source that captures it. */
pdv_error *pdvi_recording_add_op(pdvi_recording *recording, const pdvi_request *request,
                                 pdv_device *device);

/* Appends a node with no inputs and the one output `handle`. */
pdv_error *pdvi_recording_add_leaf(pdvi_recording *recording, pdvi_node node, pdv_tensor *handle);

/* The latest value of `handle`, which is captured if it has none. */
pdv_error *pdvi_recording_value_of(pdvi_recording *recording, pdv_tensor *handle, int *out_value);

/* As pdvi_graph_truncate. */
void pdvi_recording_truncate(pdvi_recording *recording, int node_count, pdvi_arena mark);

#endif
