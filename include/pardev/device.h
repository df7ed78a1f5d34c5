/* Devices, and how to add one. There is one table for all of them: a back end fills the memory
 * slots and registers kernels; a custom device supplies `execute`, and often wraps other devices.
 */
#ifndef PARDEV_DEVICE_H
#define PARDEV_DEVICE_H

#include <pardev/kernel.h>

PDV_BEGIN_DECLS

/* Lent for as long as the device lives. The name is the full, canonical one; the type is "CPU" and
 * so on; the description is a line for people. */
PDV_API const char *pdv_device_name(const pdv_device *device);
PDV_API const char *pdv_device_type(const pdv_device *device);
PDV_API const char *pdv_device_description(const pdv_device *device);

/* Valid until the context is closed. */
PDV_API pdv_context *pdv_device_context(const pdv_device *device);

/* The devices that this one wraps, lent likewise. */
PDV_API int pdv_device_component_count(const pdv_device *device);
PDV_API pdv_device *pdv_device_component(const pdv_device *device, int index);

/* The leaves beneath the device, in all the processes that it spans; 1 if it wraps none. */
PDV_API int pdv_device_replica_count(const pdv_device *device);

/* How many of those are in this process, and the number of the first. */
PDV_API int pdv_device_local_replica_count(const pdv_device *device);
PDV_API int pdv_device_first_replica(const pdv_device *device);

typedef enum pdv_counter {
  PDV_COUNT_ALLOCATIONS = 0,   /* requests to the system for memory, which a cache hit saves */
  PDV_COUNT_BYTES_HELD = 1,    /* allocated and not freed, cached memory included */
  PDV_COUNT_COPIES_IN = 2,     /* tensors copied onto the device from another */
  PDV_COUNT_KERNEL_STATES = 3, /* kernel states made, which a cache hit saves */
  PDV_COUNT_PLACEMENTS = 4,    /* searches by pattern that chose it, which a cache hit saves */
  PDV_COUNT_HOST_WAITS = 5     /* times that a thread has waited for its queued work */
} pdv_counter;

/* 0 for a counter that this version lacks. */
PDV_API int64_t pdv_device_counter(const pdv_device *device, pdv_counter counter);

/* Take and drop a reference, on any thread. Both accept NULL; the first returns its argument. */
PDV_API pdv_device *pdv_device_retain(pdv_device *device);
PDV_API void pdv_device_release(pdv_device *device);

/* Takes the device out of its context. Queued ops finish and its tensors stay valid; new ops on it
 * are FAILED_PRECONDITION. So is removing the host CPU, or a device that another wraps. */
PDV_API PDV_MUST_USE pdv_error *pdv_device_remove(pdv_device *device);

typedef enum pdv_direction {
  PDV_HOST_TO_DEVICE = 0,
  PDV_DEVICE_TO_HOST = 1,
  PDV_WITHIN_DEVICE = 2,
  PDV_FROM_SIBLING = 3
} pdv_direction;

/* Offsets apply to their own side, because a device's address may be only a handle. */
typedef struct pdv_transfer {
  size_t size;
  pdv_direction direction;
  void *to;
  size_t to_offset;
  const void *from;
  size_t from_offset;
  size_t bytes;
  void *sibling; /* the state of the device that `from` is on, for PDV_FROM_SIBLING */
} pdv_transfer;

typedef enum pdv_pin { PDV_PIN_NO_OPINION = 0, PDV_PIN_YES = 1, PDV_PIN_NO = 2 } pdv_pin;

enum pdv_device_flags {
  /* Its addresses are host pointers and its work is done when a kernel returns. It needs neither
   * `copy` nor fences. */
  PDV_DEVICE_HOST_MEMORY = 1,
  /* `execute` only hands the call to a team. It runs on the submitting thread in async scopes too,
   * while the inputs that are on this device may still be pending. */
  PDV_DEVICE_FANS_OUT = 2,
  /* A context's devices that have this flag and the same `copy` are siblings: they wait for each
   * other's fences and copy from each other, with no help from the host. */
  PDV_DEVICE_SIBLINGS = 4
};

/* The fences after which nothing uses some memory. They are of its device or a sibling, and
 * are lent for the call. */
typedef struct pdv_fences {
  void *const *handles;
  int count;
} pdv_fences;

typedef struct pdv_combination pdv_combination; /* see combine.h */

/* Slots may be called from several threads at once, though one at a time for each queue. */
typedef struct pdv_device_table {
  size_t size;
  uint32_t flags;

  /* Optional. Runs once: when registration fails, or when the device is out of its context and the
   * last tensor, scope and executor that used it is gone. */
  pdv_release_fn *destroy;
  /* Optional. Runs on each new thread that will serve the device, to place it. */
  void (*bind_thread)(void *state);
  /* Optional. A queue is opened for each executor that uses the device. */
  pdv_error *(*open_queue)(void *state, void **out_queue);
  void (*close_queue)(void *state, void *queue);

  /* A back end. The runtime caches memory for each queue, and frees none that is still in use. New
   * memory need only be ready for `queue`'s later work. */
  pdv_error *(*allocate)(void *state, void *queue, size_t bytes, void **out_data);
  void (*free)(void *state, void *data, size_t bytes);
  /* In the queue's order. It has read a host source when it returns; it has filled a host
   * destination when a later fence has passed. */
  pdv_error *(*copy)(void *state, void *queue, const pdv_transfer *transfer);

  /* All four or none; without them, work is done when a kernel or copy returns. A fence passes when
   * the work queued before it is done or never will be, and may outlive its queue. A `record_fence`
   * that fails must leave no earlier work of its queue still to run. */
  pdv_error *(*record_fence)(void *state, void *queue, void **out_fence);
  /* Holds back `queue`'s later work. `reads`: that work uses what the fence's work wrote. */
  pdv_error *(*wait_fence)(void *state, void *queue, void *fence, bool reads);
  /* Blocks for about `seconds` at most, and says whether the fence has passed. */
  bool (*await_fence)(void *state, void *fence, double seconds);
  void (*free_fence)(void *state, void *fence);
  /* Optional. What went wrong in the work before a fence that has passed. It reaches the user. */
  pdv_error *(*fence_error)(void *state, void *fence);
  /* Optional. Frees memory that is still in use, which spares the host a wait. */
  void (*free_after)(void *state, void *data, size_t bytes, const pdv_fences *fences);
  /* Optional. Calls `kernel`, with the thread made ready to queue work. */
  pdv_error *(*run_kernel)(void *state, void *queue, pdv_call_fn *kernel, pdv_call *call);
  /* Optional, for siblings. Without it, reductions among them pass through the host. */
  pdv_error *(*combine)(void *state, void *queue, const pdv_combination *combination);
  /* Optional. What the back end has done by itself, to add to the runtime's count. */
  int64_t (*count)(void *state, pdv_counter counter);

  /* A custom device. `execute` gets every op placed on it, also those that the registry lacks, and
   * inputs from other devices as they are. It forwards the call, or sets each output. */
  pdv_error *(*execute)(void *state, pdv_call *call);
  /* Optional. With one component the default copies to or from that, and otherwise it is
   * UNIMPLEMENTED. They return a handle of `scope`, or pdv_scope_fail's. For `copy_on` the scope is
   * on this device; for `copy_off` it is on the destination. */
  pdv_tensor *(*copy_on)(void *state, pdv_scope *scope, pdv_tensor *x);
  pdv_tensor *(*copy_off)(void *state, pdv_scope *scope, pdv_tensor *x);
  /* Optional. Whether an op with an input on this device must run here, whatever was requested. */
  pdv_pin (*pin)(void *state, const pdv_call *call);
  /* Optional. Frees what was given to pdv_wrap_payload. */
  void (*free_payload)(void *state, void *payload);
} pdv_device_table;

typedef struct pdv_device_def {
  size_t size;
  /* A name with all five fields, or a bare type such as "LOG" for its next free id on this task. */
  const char *name;
  const char *description;
  const pdv_device_table *table; /* copied */
  void *state;
  pdv_device *const *components; /* the devices it wraps, which it keeps alive */
  int component_count;
  size_t memory_cache_bytes; /* its own default for the context's option */
} pdv_device_def;

/* Lends the device as pdv_context_device does; `out_device` may be NULL. */
PDV_API PDV_MUST_USE pdv_error *pdv_device_register(pdv_context *context, const pdv_device_def *def,
                                                    pdv_device **out_device);

/* These two join a back end's queues to work that the library does not know of. Each calls a
 * function once, in order with the queue of the sync ops of the scope, which is on that back end.
 */
typedef pdv_error *pdv_queue_fn(void *arg, void *queue, const pdv_array *array);
typedef void pdv_hand_back_fn(void *arg, const pdv_fences *fences);

/* As pdv_borrow, of memory that is ready once the work that `prepare` queues is done. `hand_back`
 * runs once, after a failure too, and may come before the memory's last use has ended. */
PDV_API pdv_tensor *pdv_borrow_queued(pdv_scope *scope, pdv_dtype dtype, int rank,
                                      const int64_t *dims, const void *data, pdv_queue_fn *prepare,
                                      pdv_hand_back_fn *hand_back, void *arg);

/* Waits until `x`, which is on the scope's device, is no longer pending. The work that `read`
 * queues comes after the work that writes `x`, and before its memory is used again. */
PDV_API PDV_MUST_USE pdv_error *pdv_read_queued(pdv_scope *scope, pdv_tensor *x, pdv_queue_fn *read,
                                                void *arg);

/* A back end's state, if the device was registered with that table; else NULL. */
PDV_API void *pdv_device_state(const pdv_device *device, const pdv_device_table *table);

/* A tensor on the scope's device that holds one part on each of that device's components, without
 * copying. It waits for the parts, which must have one dtype and may differ in shape. */
PDV_API pdv_tensor *pdv_pack(pdv_scope *scope, pdv_tensor *const *parts, int count);

/* Waits for such a tensor and returns one part of it. A variable's parts are the real variables. */
PDV_API pdv_tensor *pdv_unpack(pdv_scope *scope, pdv_tensor *x, int index);

/* A tensor on the scope's custom device that holds whatever that device likes. It takes `payload`,
 * on failure too. */
PDV_API pdv_tensor *pdv_wrap_payload(pdv_scope *scope, pdv_dtype dtype, int rank,
                                     const int64_t *dims, void *payload);

/* NULL unless the tensor is ready and was made so on `device`. */
PDV_API void *pdv_tensor_payload(const pdv_tensor *tensor, const pdv_device *device);

/* The rest are for `execute`, on the thread that runs it. */

/* The device that the scope asked for, as a name or pattern; "" if it asked for none. */
PDV_API const char *pdv_call_request(const pdv_call *call);

/* The op's definition; NULL if the registry lacks it. */
PDV_API const pdv_op_def *pdv_call_op_def(const pdv_call *call);

/* An input's handle and the list of attributes, lent until the call ends. */
PDV_API pdv_tensor *pdv_call_input_tensor(const pdv_call *call, int index);
PDV_API const pdv_attr *pdv_call_attrs(const pdv_call *call, int *out_count);

/* Hands the whole call to the device's only component. Inputs on this device are unpacked, outputs
 * are packed, and the call ends when the component's does, with its error. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_forward(pdv_call *call);

/* A sync scope on the call's device with its replica, cancellation and deadline, for a device that
 * runs other ops than the one it was given. Close it before `execute` returns. */
PDV_API PDV_MUST_USE pdv_scope *pdv_call_open_scope(pdv_call *call);

/* Makes `tensor`, which is ready and on the call's device, an output. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_set_output(pdv_call *call, int output, pdv_tensor *tensor);

/* A team: one thread and executor for each of a device's components. */
typedef struct pdv_team pdv_team;

/* `stack_bytes` is each thread's; 0 for the system's default. */
PDV_API PDV_MUST_USE pdv_error *pdv_team_create(pdv_device *const *components, int count,
                                                size_t stack_bytes, pdv_team **out_team);

/* Ends the threads. No call may be in flight, which holds in `destroy` and `close_queue`. */
PDV_API void pdv_team_destroy(pdv_team *team);

/* As pdv_call_forward, to every component at once, each on its thread. The first failure cancels
 * the others, and the call ends with the lowest replica's real error. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_fan_out(pdv_call *call, pdv_team *team);

/* Whether an enclosing team runs this call as one of its replicas. */
PDV_API bool pdv_call_is_nested(const pdv_call *call);

PDV_END_DECLS

#endif
