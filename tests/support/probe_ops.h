/* Ops that fail, block or count, on any device with kernels. Each returns its input. */
#ifndef TESTS_SUPPORT_PROBE_OPS_H
#define TESTS_SUPPORT_PROBE_OPS_H

#include <pardev/pardev.h>

#include "support/threads.h"

/* Sets of replicas. An op outside a parallel device is replica 0. */
#define REPLICA(index) (INT64_C(1) << (index))
#define EVERY_REPLICA INT64_C(-1)

/* Zero at the start of each test. */
extern struct probes {
  latch gate;    /* one signal lets every blocked kernel go, now and later */
  latch arrived; /* kernels that have come to the gate */
  atomic_int counted;
  _Atomic(pdv_call *) deferred[8]; /* by replica */
} probes;

/* "fail": DATA_LOSS, "injected". */
pdv_tensor *fail_on(pdv_scope *scope, pdv_tensor *x, int64_t replicas);

/* "block": waits for the gate. The first is deaf; the second ends at a cancellation or deadline. */
pdv_tensor *stick_on(pdv_scope *scope, pdv_tensor *x, int64_t replicas);
pdv_tensor *block_on(pdv_scope *scope, pdv_tensor *x, int64_t replicas);

/* For start_thread: opens the gate once a kernel is there and every other thread is asleep. */
pdv_error *open_gate_when_all_sleep(void *unused);

/* "count": a stateful op that adds one a replica to `counted`. */
pdv_tensor *count_calls(pdv_scope *scope, pdv_tensor *x);

/* "defer": stays open until finish_deferred, which waits for the kernel and takes `error`. */
pdv_tensor *defer(pdv_scope *scope, pdv_tensor *x);
void finish_deferred(int replica, pdv_error *error);

/* For a test's own ops, in the rig's context. The sizes and the kernel's op are filled in; a
 * kernel with no `run` is left out. */
void define_op(pdv_op_def op, pdv_kernel_def kernel);
void define_kernel(pdv_kernel_def kernel);

/* An op of one input and one output, for every device type; its kernel ends in pass_through. */
void define_probe(const char *name, uint32_t flags, pdv_call_fn *kernel);
pdv_error *pass_through(pdv_call *call);
pdv_tensor *apply(pdv_scope *scope, const char *op, pdv_tensor *x);

/* A shape rule: output 0 is like input 0. */
pdv_error *same_shape(pdv_call *call);

/* For the rig. */
pdv_error *probes_register(pdv_context *context);
void probes_tear_down(void);

#endif
