/* The eager context: it owns the devices, the ops and kernels, and every thread. */
#ifndef PARDEV_CONTEXT_H
#define PARDEV_CONTEXT_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

/* What happens when an op's input is on another device than the op. */
typedef enum pdv_copy_policy {
  PDV_COPY_SILENT = 0,
  PDV_COPY_WARN = 1,            /* copies, and sends PDV_EVENT_COPY to the hook */
  PDV_COPY_EXPLICIT = 2,        /* INVALID_ARGUMENT; only identity and pdv_copy may copy */
  PDV_COPY_SILENT_FOR_INT32 = 3 /* SILENT for int32, EXPLICIT for the rest */
} pdv_copy_policy;

/* Which cores each of the context's CPU devices stands for. */
typedef enum pdv_cpu_layout {
  PDV_CPU_PER_CORE = 0,
  PDV_CPU_PER_NUMA_NODE = 1,
  PDV_CPU_UNPINNED = 2
} pdv_cpu_layout;

typedef enum pdv_event_kind {
  PDV_EVENT_PLACEMENT = 1, /* an op was given to a device; needs log_placement */
  PDV_EVENT_COPY = 2,      /* an input is copied under PDV_COPY_WARN */
  PDV_EVENT_ALLOCATE = 3,  /* a device handed out memory; needs log_memory */
  PDV_EVENT_FREE = 4,      /* a device got memory back; needs log_memory */
  PDV_EVENT_STALL = 5      /* a wait for a replica has lasted another stall_seconds */
} pdv_event_kind;

/* Valid during the hook alone. No string is NULL. */
typedef struct pdv_event {
  size_t size;
  pdv_event_kind kind;
  int replica; /* the one waited for, or -1 */
  const char *op;
  const char *device;
  size_t bytes;
  const char *message; /* the whole event as one line */
  /* For a stall. `replica` is the first of those missing, and the message lists them. */
  int waiter;       /* the replica that waits, or -1 for the thread that submitted the op */
  int64_t call;     /* a blocking collective's number in its group, from 1; otherwise 0 */
  const char *name; /* of a named collective, or a message's key */
  double seconds;   /* waited so far */
} pdv_event;

/* Runs on any thread, several at once. It must not run ops or wait for them. */
typedef void pdv_event_fn(void *arg, const pdv_event *event);

enum { PDV_NO_GPUS = -1 };

typedef struct pdv_context_options {
  size_t size;
  int cpu_count; /* default: one a usable core, or node; any more share them in turn */
  pdv_cpu_layout cpu_layout;
  pdv_copy_policy copy_policy;
  bool soft_placement;     /* a request that nothing matches falls back to any type and id */
  bool pin_small_integers; /* ops on host int32 or int64 of up to 64 elements stay on the host */
  bool log_placement;
  bool log_memory;
  pdv_event_fn *hook; /* not called once pdv_context_close has returned */
  void *hook_arg;
  double collective_seconds; /* how long a collective waits for a replica; default 300 */
  double stall_seconds;      /* default 60 */
  int kernel_cache_entries;  /* kernel states that each queue keeps; default 256 */
  size_t memory_cache_bytes; /* that each queue keeps; default 256 MiB, or a quarter of a GPU */
  int gpu_count;             /* default: one a GPU; any more share them in turn; or PDV_NO_GPUS */
  bool gpu_tf32;             /* a GPU's float32 matmul may round its inputs to 10 bits */
} pdv_context_options;

/* Makes a context with the built-in ops and devices. The GPUs are looked for when devices are first
 * listed, or named in a way that a GPU could match; until then no driver is loaded. In a forked
 * child, the parent's contexts are FAILED_PRECONDITION. */
PDV_API PDV_MUST_USE pdv_error *pdv_context_create(const pdv_context_options *options,
                                                   pdv_context **out_context);

/* Waits for queued work, ends every thread, and gives up the context. Returns the first async
 * error that no wait has reported. Tensors stay readable, unless they hold a payload; scopes and
 * executors that are still open refuse ops, and must still be closed. On one of the library's
 * threads it does not wait. */
PDV_API PDV_MUST_USE pdv_error *pdv_context_close(pdv_context *context);

/* pdv_executor_wait on each of the context's executors; returns the first of their errors. */
PDV_API PDV_MUST_USE pdv_error *pdv_context_wait(pdv_context *context, pdv_scope *limit);

/* Forgets cached placements now. Each queue drops its kernel states and spare memory now if it is
 * idle, and otherwise before its next op. The idle threads of partitions end. */
PDV_API void pdv_context_clear_caches(pdv_context *context);

/* Devices in the order of their registration. These three lend a device until it is removed or the
 * context is closed; pdv_device_retain keeps it longer. */
PDV_API int pdv_context_device_count(pdv_context *context);
PDV_API pdv_device *pdv_context_device(pdv_context *context, int index);

/* The first device that matches a name or pattern in any spelling: "cpu:1", "/device:GPU:*",
 * "/job:localhost/replica:0/task:0/device:CPU:0". NOT_FOUND if none does. */
PDV_API PDV_MUST_USE pdv_error *pdv_context_find_device(pdv_context *context, const char *pattern,
                                                        pdv_device **out_device);

/* Expands a spec: "auto" (every GPU, or without one every CPU), or a list with commas of names,
 * patterns ("gpu:*") and ranges ("cpu:0-3"), repeats allowed. Lends up to `capacity` devices. */
PDV_API PDV_MUST_USE pdv_error *pdv_context_select_devices(pdv_context *context, const char *spec,
                                                           pdv_device **out_devices, int capacity,
                                                           int *out_count);

PDV_END_DECLS

#endif
