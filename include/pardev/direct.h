/* Collectives that a replica calls directly, and not as ops: on its own memory, or by name without
 * blocking. They need a replica's scope, from pdv_parallel_run or pdv_attach. They return their
 * errors, which do not fail the scope. */
#ifndef PARDEV_DIRECT_H
#define PARDEV_DIRECT_H

#include <pardev/collective.h>
#include <pardev/tensor.h>

PDV_BEGIN_DECLS

/* Host memory, at any alignment; it counts as `count` rows of one element.
 *
 * No output may overlap another buffer of the call, on any replica, unless it is in place. For
 * allreduce and broadcast that is out == in. For reducescatter, `out` is this replica's share of
 * `in`; for allgather, `in` is its share of `out`. Alltoall has no such form. */
typedef struct pdv_buffer {
  pdv_dtype dtype;
  int64_t count;
  const void *in;
  void *out;
  int64_t out_capacity; /* in elements; default `count` */
} pdv_buffer;

/* Blocks, and matches by call order with the ops in collective.h. It copies no buffer. Once it has
 * returned no replica touches these buffers; after an error in the call's checks none was written.
 * docs/clusters.md has one exception, for a broken cluster. `collective` may be NULL, for a sum. */
PDV_API PDV_MUST_USE pdv_error *pdv_collect_buffers(pdv_scope *scope,
                                                    const pdv_collective *collective,
                                                    const pdv_buffer *buffers, int count);

/* The commonest case of the above. */
PDV_API PDV_MUST_USE pdv_error *pdv_allreduce_buffer(pdv_scope *scope, const void *in, void *out,
                                                     int64_t count, pdv_dtype dtype,
                                                     pdv_reduction reduction);

/* A named call in flight. It is used by its replica's thread, and lasts until pdv_request_finish.
 * One that is still open after the callback has returned is aborted or waited for; until then peers
 * may use its buffers, so those must not be on the callback's stack. */
typedef struct pdv_request pdv_request;

/* Both start a call that matches by `name`, of up to 255 bytes, in any order, and never wait for
 * another replica. The last to start moves the data, helped by those that are waiting. The buffers
 * and `out_rows` must last as long as the request, and its name is taken until then. A start that
 * is refused still counts, and fails that call on the other replicas. */
PDV_API PDV_MUST_USE pdv_error *pdv_start(pdv_scope *scope, const char *name,
                                          const pdv_collective *collective,
                                          pdv_tensor *const *inputs, int count,
                                          pdv_request **out_request);
PDV_API PDV_MUST_USE pdv_error *pdv_start_buffers(pdv_scope *scope, const char *name,
                                                  const pdv_collective *collective,
                                                  const pdv_buffer *buffers, int count,
                                                  pdv_request **out_request);

/* True once pdv_request_finish would not wait. Like a wait, it aborts a call past its deadline. */
PDV_API bool pdv_request_test(pdv_request *request);

/* Calls `done` once, before the request counts as finished: now if the call has ended, else on the
 * thread that ends it. A request takes one. */
PDV_API PDV_MUST_USE pdv_error *pdv_request_on_done(pdv_request *request, pdv_done_fn *done,
                                                    void *arg);

/* Blocks until the call has ended, and frees the request. For pdv_start, `out_tensors` gets one
 * result an input, which the caller owns, or NULLs after an error. It may be NULL. */
PDV_API PDV_MUST_USE pdv_error *pdv_request_finish(pdv_request *request, pdv_tensor **out_tensors);

PDV_END_DECLS

#endif
