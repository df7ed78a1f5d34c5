/* What `pardev bench` times. To add a workload, write its function and a row in bench.c. */
#ifndef TOOL_WORKLOAD_H
#define TOOL_WORKLOAD_H

#include <pardev/pardev.h>

/* Each workload gets a context to itself. */
typedef struct bench {
  pdv_context *context;
  pdv_device *parallel;
  pdv_scope *scope; /* on `parallel`, for what lasts through all rounds */
  int64_t bytes;    /* the number in the workload's name, if it has one */
  const char *data_folder;
  const char *data_used; /* set by a workload whose input can vary */
  double bytes_moved;    /* set by one that memory bounds: an iteration's reads and writes */
} bench;

/* Returns the microseconds that an iteration takes. Exits on failure. */
typedef double workload_fn(bench *b);

workload_fn op_single, op_fanout_sync, op_fanout_async, run_empty, train_step, plan, explore;
workload_fn allreduce, reducescatter, allgather, broadcast, alltoall, named_allreduce;
workload_fn checked_train_step, mpi_allreduce;
workload_fn barrier, send_recv, separate_allreduce, grouped_allreduce;
workload_fn tensor_copy, tensor_add, tensor_sum, tensor_allreduce;
workload_fn remote_op_sync, remote_op_async, remote_copy;

/* A tiny op on that device, in an async scope or a sync one. */
double time_add(bench *b, pdv_device *device, bool is_async);

/* Must not return before the last iteration's work is done. */
typedef void loop_fn(void *arg, int64_t iterations);

/* The last element of a float32 vector, on its last replica if it has several. It is read on each,
 * which waits for what a GPU has only queued. Fails the scope if it cannot. */
float read_last(pdv_scope *s, pdv_tensor *x);

/* The median, over 7 rounds after a warm-up, of an iteration's mean time. */
double median_us(loop_fn *loop, void *arg);

/* From now on a round is a few iterations, however little time they take. */
void shorten_rounds(void);

/* One replica's part of an iteration. It returns an error, or fails the scope. */
typedef pdv_error *replica_step_fn(pdv_scope *s, int replica, const void *arg);

/* The same for a step that each replica repeats inside one callback. */
double median_us_on_replicas(pdv_device *parallel, replica_step_fn *step, const void *arg);

#endif
