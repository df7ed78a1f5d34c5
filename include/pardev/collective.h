/* Collectives on tensors: ops in which replicas meet, in a parallel scope or in a replica's.
 *
 * They match by call order within the scope's group. A difference between replicas, a failure on
 * one, or one that returns or misses the deadline is an error on all of them that names the odd
 * one, and the next call works. Values are combined over a fixed tree of replicas, so the bits
 * depend on the replica count alone. On a plain device they run as a group of one. */
#ifndef PARDEV_COLLECTIVE_H
#define PARDEV_COLLECTIVE_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

/* Integer sums and products wrap; an integer mean is exact, and divides toward zero. MIN and MAX
 * pass NaN on, and take bools too. ADASUM takes floats. */
typedef enum pdv_reduction {
  PDV_SUM = 0,
  PDV_MEAN = 1,
  PDV_MIN = 2,
  PDV_MAX = 3,
  PDV_PROD = 4,
  PDV_ADASUM = 5
} pdv_reduction;

/* Combines the replicas' `x`, which have one dtype and shape. All get the same bits. */
PDV_API pdv_tensor *pdv_allreduce(pdv_scope *scope, pdv_tensor *x, pdv_reduction reduction);

/* sum(weight * x) / sum(weight), for floats. `weight` is one finite number a replica, not negative,
 * such as its row count. A replica of weight 0 adds nothing, not even NaN; if all are 0 the call is
 * an error. */
PDV_API pdv_tensor *pdv_allreduce_weighted(pdv_scope *scope, pdv_tensor *x, pdv_tensor *weight);

/* Each replica's share of the reduction's axis 0, split as by pdv_shard. */
PDV_API pdv_tensor *pdv_reducescatter(pdv_scope *scope, pdv_tensor *x, pdv_reduction reduction);

/* Every replica's rows, in order. Their numbers may differ. */
PDV_API pdv_tensor *pdv_allgather(pdv_scope *scope, pdv_tensor *x);

/* The value on replica `root`. All give an `x` of one shape. */
PDV_API pdv_tensor *pdv_broadcast(pdv_scope *scope, pdv_tensor *x, int root);

/* Sends splits[i] rows to the group's member i, and returns the rows received, in order of their
 * source. `splits` holds integers that add up to the rows of `x`; NULL means equal parts.
 * `out_received`, which may be NULL, gets how many rows came from each member. */
PDV_API pdv_tensor *pdv_alltoall(pdv_scope *scope, pdv_tensor *x, pdv_tensor *splits,
                                 pdv_tensor **out_received);

/* Ends once every member of the group has begun it. */
PDV_API void pdv_barrier(pdv_scope *scope);

/* For a replica that is out of data: blocks until all have joined, and meanwhile stands in their
 * calls, adding nothing and getting nothing. Returns, as an int64, the replica that made the most
 * calls since the last join; the highest on a tie. */
PDV_API pdv_tensor *pdv_join(pdv_scope *scope);

typedef enum pdv_collective_kind {
  PDV_ALLREDUCE = 0,
  PDV_REDUCESCATTER = 1,
  PDV_ALLGATHER = 2,
  PDV_BROADCAST = 3,
  PDV_ALLTOALL = 4
} pdv_collective_kind;

/* A collective with all its options. Those that its kind does not use must be zero. */
typedef struct pdv_collective {
  size_t size;
  pdv_collective_kind kind;
  pdv_reduction reduction;
  int root;
  bool mean_over_all; /* a mean divides by the group's size, joined replicas included */
  bool is_weighted;   /* a mean uses `weight`, or `weights` if that is given */
  double weight;
  pdv_tensor *weights; /* as in pdv_allreduce_weighted; for pdv_collect alone */
  double prescale;     /* the result is tree(prescale * x) * postscale; both default to 1 */
  double postscale;
  /* For direct calls; see direct.h. One number for each member of the group. */
  const int64_t *splits; /* alltoall: the rows to send to each */
  int64_t *out_rows;     /* alltoall, allgather: gets the rows from each, for each input in turn */
  /* Lets a reduction use NCCL or MPI's own, whose order of combining floats is theirs. */
  bool any_order;
} pdv_collective;

/* One call on several tensors, which may differ in dtype and shape. The replicas meet once and
 * share out all the elements, and each result has the bits that a call of its own would give. It
 * fills `out_tensors` with handles of the scope. Any kind but alltoall. */
PDV_API void pdv_collect(pdv_scope *scope, const pdv_collective *collective,
                         pdv_tensor *const *inputs, int count, pdv_tensor **out_tensors);

/* Hands `x` to replica `to`, without waiting for it. Messages between two replicas with one `key`,
 * of up to 95 bytes, arrive in order. */
PDV_API void pdv_send(pdv_scope *scope, pdv_tensor *x, int to, const char *key);

/* Waits for that message, until the same deadline as a collective. */
PDV_API pdv_tensor *pdv_recv(pdv_scope *scope, pdv_dtype dtype, int from, const char *key);

/* Chooses where the scope's sends and receives meet. Each step id has its own messages. The
 * default, 0, is private to the run, or outside one to the outermost scope, and its messages end
 * with that. */
PDV_API void pdv_scope_set_step(pdv_scope *scope, int64_t step);

/* Takes `error` and fails the step's waiting and later sends and receives with it. Its messages are
 * dropped. The first error stays until the step is ended. */
PDV_API PDV_MUST_USE pdv_error *pdv_step_abort(pdv_context *context, int64_t step,
                                               pdv_error *error);

/* Aborts what still waits in the step and forgets it, so that its id starts afresh. */
PDV_API void pdv_step_end(pdv_context *context, int64_t step);

PDV_END_DECLS

#endif
