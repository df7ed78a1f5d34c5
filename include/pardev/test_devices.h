/* Two devices for tests: one that injects faults, and one that records ops. Each wraps any other
 * device, may be a component of a parallel device, and gives the bits that the inner one would.
 *
 * They see each op where it runs, once for each replica, also inside callbacks and functions. There
 * a constant is a `replicate`, pdv_copy is an `identity`, and a function's fused steps are one op.
 * They do not see direct users of the inner device, nor what is no op: reads by the host, and the
 * calls of direct.h. */
#ifndef PARDEV_TEST_DEVICES_H
#define PARDEV_TEST_DEVICES_H

#include <pardev/device.h>

PDV_BEGIN_DECLS

/* Registers "FAULT:0" and up, with no fault set. It is lent as by pdv_context_device. */
PDV_API PDV_MUST_USE pdv_error *pdv_fault_device_create(pdv_device *inner, pdv_device **out_device);

typedef enum pdv_fault_action {
  PDV_FAULT_FAIL = 0,   /* in place of the work */
  PDV_FAULT_DELAY = 1,  /* before it; a cancellation or deadline ends the delay, with its error */
  PDV_FAULT_BLOCK = 2,  /* the same until it is released, or the context is closed */
  PDV_FAULT_CORRUPT = 3 /* after it; whatever shared the true values keeps them */
} pdv_fault_action;

typedef enum pdv_fault_site {
  PDV_FAULT_OP = 0,
  /* A copy that an op makes: of an input from another device, of a shared variable before its
   * update, or by a collective that goes through the host. In an async scope, whether a variable is
   * still shared may depend on timing. */
  PDV_FAULT_COPY = 1,
  /* Memory for an op's output, scratch or copy, whether or not a cache has some. Corrupting it sets
   * every bit, so that a kernel that reads what it has not written finds NaN. */
  PDV_FAULT_ALLOCATION = 2
} pdv_fault_site;

enum { PDV_MAX_FAULTS = 16 };

/*     (pdv_fault){sizeof(pdv_fault), PDV_FAULT_CORRUPT, .op = "apply_sgd", .nth = 3, .element = 17}
 */
typedef struct pdv_fault {
  size_t size;
  pdv_fault_action action;
  pdv_fault_site site;
  const char *op;    /* counts only ops of this name, or their copies or allocations; copied */
  int64_t nth;       /* from 1, which is the default. Each replica counts its own, from now */
  bool repeats;      /* strikes all later ones too */
  uint64_t replicas; /* bit r: strikes replica r; default: every replica */

  pdv_code code;  /* to fail with; default UNAVAILABLE, or RESOURCE_EXHAUSTED for an allocation */
  double seconds; /* of a delay */

  /* What to corrupt. The op is OUT_OF_RANGE if it has no such result, element or bits. */
  int result;      /* of an op: its outputs, and then the variables that it updates */
  int64_t element; /* a flat index, into that result or into what is copied */
  uint64_t bits;   /* to flip; default: the lowest, which moves a finite float by one ulp */
} pdv_fault;

/* Adds a fault. Those that strike together act in the order in which they were added. */
PDV_API PDV_MUST_USE pdv_error *pdv_fault_add(pdv_device *device, const pdv_fault *fault);

/* Removes every fault, zeroes the strikes, and releases what is blocked. */
PDV_API void pdv_fault_clear(pdv_device *device);

/* How often its faults have struck. */
PDV_API int64_t pdv_fault_strikes(pdv_device *device);

/* Blocks until `count` ops are blocked at once, or until `limit`, which may be NULL, ends the wait.
 */
PDV_API PDV_MUST_USE pdv_error *pdv_fault_await_blocked(pdv_device *device, int count,
                                                        pdv_scope *limit);

/* Lets go of the ops that are blocked now. */
PDV_API void pdv_fault_unblock(pdv_device *device);

typedef struct pdv_recording_options {
  size_t size;
  /* Also keeps each op's results, for drift.h. Each op then waits for its device. */
  bool keep_values;
  /* Default 256 MiB. A recording that is *full*, or found no memory, takes no more ops. */
  size_t memory_bytes;
} pdv_recording_options;

/* Registers "RECORDING:0" and up, lent likewise.
 *
 *     assert_string_equal(pdv_recording_names(recording, 1, text, sizeof text), "mul allreduce");
 *     assert_int_equal(pdv_recording_count(recording, PDV_ALL_REPLICAS, "allreduce"), 2);
 *     assert_string_equal(pdv_recording_op(recording, 1, 0)->device, "CPU:1");
 *
 * Ops are in the order in which they returned, which varies between replicas but not within one. */
PDV_API PDV_MUST_USE pdv_error *pdv_recording_device_create(pdv_device *inner,
                                                            const pdv_recording_options *options,
                                                            pdv_device **out_device);

enum { PDV_ALL_REPLICAS = -1 };

typedef struct pdv_recorded_op {
  const char *op;
  const char *device;    /* where it ran, such as "CPU:1" */
  const char *signature; /* "float32[2, 3], float32[3] -> float32[2, 3]"; a long one is cut */
  int replica;
  int64_t order; /* among the ops of all replicas, from 0 */
  pdv_code code; /* that it returned */
} pdv_recorded_op;

/* A replica's op at `index`, from 0; NULL past the end. Lent until the recording is cleared. */
PDV_API const pdv_recorded_op *pdv_recording_op(pdv_device *device, int replica, int64_t index);

/* The ops named `op`, or with NULL all of them. -1 if the recording is full, or is none. */
PDV_API int64_t pdv_recording_count(pdv_device *device, int replica, const char *op);

/* Writes their names with spaces between, and returns `out_text`. The text always ends in NUL, and
 * in "..." where it was cut or the recording is full. */
PDV_API const char *pdv_recording_names(pdv_device *device, int replica, char *out_text,
                                        size_t capacity);

/* Forgets the ops so far. */
PDV_API void pdv_recording_clear(pdv_device *device);

PDV_END_DECLS

#endif
