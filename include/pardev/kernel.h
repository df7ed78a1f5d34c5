/* Defining ops and kernels. The built-in ones use this header and nothing more. */
#ifndef PARDEV_KERNEL_H
#define PARDEV_KERNEL_H

#include <pardev/scope.h>

PDV_BEGIN_DECLS

enum { PDV_MAX_INPUTS = 4096, PDV_MAX_OUTPUTS = 4096, PDV_MAX_ATTRS = 32, PDV_MAX_OPS = 2048 };
enum { PDV_ANY_COUNT = -1 };

/* A tensor as a rule or kernel sees it. `data` is aligned to an element, and is the device's own
 * kind of address; it means nothing if `count` is 0. */
typedef struct pdv_array {
  void *data;
  pdv_dtype dtype;
  int32_t rank;
  int64_t count;
  int64_t dims[PDV_MAX_RANK];
} pdv_array;

/* A rule or a kernel. The runtime puts the op, device and replica in front of its error. */
typedef pdv_error *pdv_call_fn(pdv_call *call);

/* Gives the gradients of an op's inputs by running other ops; see gradient.h. */
typedef struct pdv_backward pdv_backward;
typedef void pdv_gradient_fn(pdv_scope *scope, const pdv_backward *backward);

typedef struct pdv_attr_def {
  const char *name;
  pdv_attr_type type;
  bool required;
} pdv_attr_def;

enum pdv_op_flags {
  /* Has an effect beyond its outputs. An op that updates a variable is so anyway. */
  PDV_OP_STATEFUL = 1,
  /* Output 0 may be the memory of an input with its dtype and count that nobody else holds. */
  PDV_OP_ELEMENTWISE = 2,
  /* Meets the other replicas; implies STATEFUL. */
  PDV_OP_COLLECTIVE = 4,
  /* Never pinned to the host: its result depends on where it runs, or may be large. */
  PDV_OP_NO_HOST_PINNING = 8,
  /* Copies its inputs under every policy. */
  PDV_OP_MAY_COPY = 16,
  /* Takes its inputs where they are, from any device; a parallel device takes plain ones. */
  PDV_OP_IMPORTS = 32,
  /* Its gradient rule runs late, on each replica, where it may look at shapes and values. */
  PDV_OP_GRADIENT_READS_SHAPES = 64
};

typedef struct pdv_op_def {
  size_t size;
  const char *name;
  const char *summary;
  const char *inputs[8]; /* names, for messages; the last one given repeats */
  int min_inputs;
  int max_inputs;   /* default: min_inputs */
  int output_count; /* or PDV_ANY_COUNT, which the dtype rule then checks */
  const pdv_attr_def *attrs;
  int attr_count;
  uint32_t flags;
  /* Bit i: input i must be a variable, and the kernel changes its data in place. A kernel that
   * fails must do so before it writes. */
  uint32_t updated_inputs;
  /* The set that the first input's dtype, or with no input the first output's, must be in.
   * Default: all. */
  uint32_t dtypes;
  /* Runs on the caller's thread at submission, when inputs have only a dtype. Checks dtypes and
   * attributes, and may call pdv_call_set_dtype; outputs start with the first input's dtype.
   * Default: all inputs must have one dtype. */
  pdv_call_fn *dtype_rule;
  /* Runs on each replica before the kernel: checks shapes and calls pdv_call_set_shape. It cannot
   * read data. The kernel allocates any output that it leaves out. */
  pdv_call_fn *shape_rule;
  pdv_gradient_fn *gradient; /* optional */
} pdv_op_def;

enum pdv_kernel_flags {
  /* Cannot block and does not care which thread runs it, so a sync caller may run it itself. */
  PDV_KERNEL_ANY_THREAD = 1,
  /* The runtime allocates no output: the kernel shares or allocates each. */
  PDV_KERNEL_OWN_OUTPUTS = 2
};

typedef struct pdv_kernel_def {
  size_t size;
  const char *op;
  const char *device_type; /* "CPU" and so on; NULL serves every type that has no kernel */
  uint32_t dtypes;         /* as in pdv_op_def */
  int priority;            /* the highest wins, among kernels and among device types */
  uint32_t flags;
  uint32_t host_inputs; /* bit i: input i is handed over in host memory */
  /* Runs with floats rounding to nearest and keeping denormals. */
  pdv_call_fn *run;
  const void *data; /* see pdv_call_data; must outlive the context */
  /* Optional state, made once for each queue (so for each replica) and attribute list. It lives in
   * a bounded cache: what must never be lost belongs in a variable. */
  pdv_error *(*create_state)(pdv_call *call, void **out_state);
  pdv_release_fn *destroy_state;
} pdv_kernel_def;

/* Both copy the definition, strings included. ALREADY_EXISTS for an op's name that is taken, and
 * for a kernel with the op, device type, priority and any dtype of another. */
PDV_API PDV_MUST_USE pdv_error *pdv_op_register(pdv_context *context, const pdv_op_def *op);
PDV_API PDV_MUST_USE pdv_error *pdv_kernel_register(pdv_context *context,
                                                    const pdv_kernel_def *kernel);

/* Ops in the order of their registration, lent until the context is closed; NULL if absent. */
PDV_API int pdv_op_count(pdv_context *context);
PDV_API const pdv_op_def *pdv_op_at(pdv_context *context, int index);
PDV_API const pdv_op_def *pdv_op_find(pdv_context *context, const char *name);

/* The call record: what a rule, a kernel or a device's `execute` is given. One thread uses it at a
 * time, and all that it lends is valid until the call ends. An index out of range gets NULL. */

/* The op's name, the device that runs it, and its inputs and outputs. */
PDV_API const char *pdv_call_op(const pdv_call *call);
PDV_API pdv_device *pdv_call_device(const pdv_call *call); /* NULL in a dtype rule */
PDV_API int pdv_call_input_count(const pdv_call *call);
PDV_API int pdv_call_output_count(const pdv_call *call);
PDV_API const pdv_array *pdv_call_input(const pdv_call *call, int index);
PDV_API const pdv_array *pdv_call_output(const pdv_call *call, int index);

/* The name that the op's definition gives an input, for messages. */
PDV_API const char *pdv_call_input_name(const pdv_call *call, int index);

/* Attributes have been checked against the op's definition. NULL, or `fallback`, if left out. */
PDV_API const pdv_attr *pdv_call_attr(const pdv_call *call, const char *name);
PDV_API int64_t pdv_call_int(const pdv_call *call, const char *name, int64_t fallback);
PDV_API double pdv_call_float(const pdv_call *call, const char *name, double fallback);

/* Counted over all the leaves of a nested device; 0 and 1 outside a parallel device. */
PDV_API int pdv_call_replica(const pdv_call *call);
PDV_API int pdv_call_replica_count(const pdv_call *call);

/* The same among the replicas in this process. */
PDV_API int pdv_call_local_replica(const pdv_call *call);
PDV_API int pdv_call_local_replica_count(const pdv_call *call);

/* For dtype rules. */
PDV_API void pdv_call_set_dtype(pdv_call *call, int output, pdv_dtype dtype);

/* For shape rules and kernels. Refuses a negative length, and too large a rank or size. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_set_shape(pdv_call *call, int output, int rank,
                                                   const int64_t *dims);

/* The rest are for kernels. */

/* The kernel's `data`, and what its `create_state` made. */
PDV_API const void *pdv_call_data(const pdv_call *call);
PDV_API void *pdv_call_state(const pdv_call *call);

/* What the device's `open_queue` made for the executor that runs this call. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_queue(pdv_call *call, void **out_queue);

/* Gives memory to an output whose shape is set. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_allocate(pdv_call *call, int output);

/* Gives it an input's memory instead, which must be of the same size. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_share(pdv_call *call, int output, int input);

/* Memory of the call's device, until the call ends; on the CPU it is aligned to 64 bytes. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_scratch(pdv_call *call, size_t bytes, void **out_data);

/* NULL while the call should go on; else the cancellation or deadline that ends it. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_poll(const pdv_call *call);

/* Keeps the call open after the kernel or `execute` returns, until pdv_call_finish, which any
 * thread calls once and which takes `error`. Allocate before returning. */
PDV_API void pdv_call_defer(pdv_call *call);
PDV_API void pdv_call_finish(pdv_call *call, pdv_error *error);

PDV_END_DECLS

#endif
