/* Graph sessions: a graph of named nodes that grows, and runs of any part of it.
 *
 * A session is an id in its context, and is never used twice. An id that was never issued is
 * ABORTED; a session that has been closed or collected is FAILED_PRECONDITION. Any number of
 * threads may use one session at once.
 *
 * A run blocks. Its scope gives the device of the nodes that have none, a deadline, and
 * cancellation; an async scope's earlier ops are waited for first. The scope owns the outputs,
 * which are NULL after an error. The error is returned, and does not fail the scope. */
#ifndef PARDEV_SESSION_H
#define PARDEV_SESSION_H

#include <pardev/function.h>

PDV_BEGIN_DECLS

typedef int64_t pdv_session;

typedef struct pdv_session_options {
  size_t size;
  double timeout_seconds; /* of each run, unless its scope's deadline is sooner; default: none */
  double idle_seconds;    /* without a call, after which it may be collected; default: never */
  int cached_signatures;  /* whose plans it keeps, dropping the least recently used; default 64 */
} pdv_session_options;

/* Makes a session with an empty graph, at version 0. It collects idle sessions first. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_create(pdv_context *context,
                                                   const pdv_session_options *options,
                                                   pdv_session *out_session);

enum { PDV_ANY_VERSION = -1 };

/* Appends all of the nodes and adds one to the version, or after an error does nothing. A `version`
 * that is not the graph's is ABORTED. It blocks until the nodes' tensors are done. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_extend(pdv_context *context, pdv_session session,
                                                   int64_t version, const pdv_node *nodes,
                                                   int count);

/* From now on, extending the graph or using a signature that is not cached is FAILED_PRECONDITION.
 * Callables go on working. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_finalize(pdv_context *context, pdv_session session);

typedef struct pdv_session_info {
  size_t size;
  int64_t version;
  int64_t plans_made; /* so far, which a cache hit saves */
  int node_count;
  int cached_signatures;
  int callables;    /* made and not released */
  int partial_runs; /* begun and not ended */
} pdv_session_info;

/* Set `size` first; `out_info` may be NULL. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_describe(pdv_context *context, pdv_session session,
                                                     pdv_session_info *out_info);

/* Counts the devices that a node can be placed on, and lends up to `capacity` of them, as
 * pdv_context_device does. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_list_devices(pdv_context *context, pdv_session session,
                                                         pdv_device **out_devices, int capacity,
                                                         int *out_count);

/* Cancels the session's running steps, blocks until they have ended, and frees all that it holds.
 * In a kernel or a callback it does not wait. A session that is not open is ABORTED. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_close(pdv_context *context, pdv_session session);

/* Each returns how many it closed. The second closes those that have been idle for longer than
 * their options allow, and so never one that is running. pdv_context_close begins with the first.
 */
PDV_API int pdv_session_close_all(pdv_context *context);
PDV_API int pdv_session_collect(pdv_context *context);

/* Whatever takes `output`, or fetches it, gets `replacement` instead. */
typedef struct pdv_rewire {
  const char *output;
  const char *replacement;
} pdv_rewire;

/* What to run: the fetches, the targets and all that they need. Outputs are named "node:1", or
 * "node" for the first. Any output can be fed, which cuts off the node that makes it. */
typedef struct pdv_signature {
  size_t size;
  const char *const *feeds; /* outputs */
  int feed_count;
  const char *const *fetches; /* outputs */
  int fetch_count;
  const char *const *targets; /* nodes */
  int target_count;
  const pdv_rewire *rewires;
  int rewire_count;
} pdv_signature;

typedef struct pdv_node_cost {
  const char *node; /* "" for the planner's "send" and "recv" between partitions */
  const char *op;
  const char *device;
  int partition;
  double started; /* seconds into the run */
  double seconds; /* on the host: a device such as a GPU may only have queued the work */
  size_t bytes;   /* of its outputs, on all replicas */
} pdv_node_cost;

/* The library makes both structs, and may add fields to their ends. */
typedef struct pdv_run_report {
  int64_t step; /* as pdv_call_step gave it */
  const pdv_node_cost *const *nodes;
  int node_count;
  int partition_count;
  const char *partitions; /* their graphs, as Graphviz text */
} pdv_run_report;

/* Frees the report and all that it points to. NULL is no error. */
PDV_API void pdv_run_report_free(pdv_run_report *report);

/* Runs one step. `inputs` has a tensor for each feed, and `out_tensors` room for each fetch.
 * `out_report` may be NULL; with one, no node is folded away or chained. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_run(pdv_scope *scope, pdv_session session,
                                                const pdv_signature *signature,
                                                pdv_tensor *const *inputs, pdv_tensor **out_tensors,
                                                pdv_run_report **out_report);

/* A callable is a signature that has been checked and planned, and is kept until it is released.
 * A session's callables count from 0. Releasing one leaves its runs alone, and one that is unknown
 * is no error. */
PDV_API PDV_MUST_USE pdv_error *pdv_callable_create(pdv_context *context, pdv_session session,
                                                    const pdv_signature *signature,
                                                    int64_t *out_callable);
PDV_API PDV_MUST_USE pdv_error *pdv_callable_run(pdv_scope *scope, pdv_session session,
                                                 int64_t callable, pdv_tensor *const *inputs,
                                                 int input_count, pdv_tensor **out_tensors,
                                                 int output_count, pdv_run_report **out_report);
PDV_API PDV_MUST_USE pdv_error *pdv_callable_release(pdv_context *context, pdv_session session,
                                                     int64_t callable);

/* A partial run is one step that is fed and fetched a piece at a time. `whole` declares all of it.
 * A session's partial runs count from 0. */
PDV_API PDV_MUST_USE pdv_error *pdv_partial_run_begin(pdv_context *context, pdv_session session,
                                                      const pdv_signature *whole, int64_t *out_run);

/* Gives the piece's feeds, and runs what its fetches and targets still need. Each may be in one
 * piece only. The run ends when a node fails, or with the piece that leaves no feed or fetch, which
 * also runs the remaining targets. A piece that is refused changes nothing; one that comes while
 * another is running is refused. */
PDV_API PDV_MUST_USE pdv_error *pdv_partial_run_continue(pdv_scope *scope, pdv_session session,
                                                         int64_t run, const pdv_signature *piece,
                                                         pdv_tensor *const *inputs,
                                                         pdv_tensor **out_tensors);

/* Ends it early, and cancels a piece that is running. One that is unknown is no error. */
PDV_API PDV_MUST_USE pdv_error *pdv_partial_run_abandon(pdv_context *context, pdv_session session,
                                                        int64_t run);

PDV_END_DECLS

#endif
