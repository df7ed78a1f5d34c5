#ifndef PDVI_RUNTIME_TENSOR_H
#define PDVI_RUNTIME_TENSOR_H

#include <pardev/kernel.h>
#include <pardev/tensor.h>

#include "base/recycler.h"
#include "base/refs.h"
#include "base/wait.h"
#include "runtime/device.h"

enum { PDVI_INLINE_BYTES = 32, PDVI_NO_SHAPE = -1 };

/* AWAITED is pending, with a thread to wake. So is any other state, which is a list of watchers. */
enum { PDVI_PENDING = 0, PDVI_READY = 1, PDVI_POISONED = 2, PDVI_AWAITED = 3 };

typedef enum pdvi_storage {
  PDVI_HOLDS_NOTHING,
  PDVI_HOLDS_INLINE,  /* host bytes in the tensor's own record */
  PDVI_HOLDS_BUFFER,  /* `buffer` */
  PDVI_HOLDS_SHARE,   /* the buffer or payload of `owner` */
  PDVI_HOLDS_PAYLOAD, /* a custom device's, in `array.data` */
  PDVI_HOLDS_VALUE    /* `variable` */
} pdvi_storage;

/* Three cache lines, of which a small vector's kernel touches the first two. */
struct pdv_tensor {
  pdvi_block block; /* with no home, the tensor is static */
  pdvi_refs refs;
  uint8_t storage;
  bool is_variable;
  atomic_bool holds_device; /* a fan-out's part does not, for as long as its whole holds it */
  atomic_uintptr_t state;   /* the change to ready or poisoned publishes every other field */
  pdv_device *device;
  union {
    struct pdvi_buffer *buffer;
    pdv_tensor *owner;
    struct pdvi_variable *variable;
  };
  /* One on each component of `device`. A fan-out sets it while the tensor is pending. */
  _Atomic(pdv_tensor **) parts;
  union {
    unsigned char bytes[PDVI_INLINE_BYTES];
    pdv_tensor *few_parts[PDVI_INLINE_BYTES / sizeof(pdv_tensor *)];
  };
  pdv_array array; /* a tensor with parts has only a dtype */
  pdv_error *poison;
};

extern pdv_tensor pdvi_memory_poison;
extern pdv_tensor pdvi_null_scope_poison;

/* Pending, with no shape or storage, and `extra_bytes` after it. `device` may be NULL for now. */
static inline pdv_tensor *pdvi_tensor_new(pdvi_recycler *records, pdv_device *device,
                                          pdv_dtype dtype, size_t extra_bytes) {
  pdv_tensor *tensor = pdvi_record_new(records, sizeof *tensor + extra_bytes);
  if (!tensor) return NULL;
  atomic_init(&tensor->refs, 1);
  tensor->storage = PDVI_HOLDS_NOTHING;
  tensor->is_variable = false;
  atomic_init(&tensor->state, PDVI_PENDING);
  tensor->device = device;
  atomic_init(&tensor->holds_device, device != NULL);
  if (device) pdvi_ref(&device->refs);
  atomic_init(&tensor->parts, NULL);
  tensor->array.data = NULL;
  tensor->array.dtype = dtype;
  tensor->array.rank = PDVI_NO_SHAPE;
  tensor->array.count = 0;
  return tensor;
}

static inline uintptr_t pdvi_tensor_state(const pdv_tensor *tensor) {
  return atomic_load(&tensor->state);
}

static inline bool pdvi_tensor_is_pending(const pdv_tensor *tensor) {
  return pdvi_tensor_state(tensor) - PDVI_READY > 1;
}

/* For waiting until the tensor is done. */
static inline pdvi_waiter pdvi_tensor_waiter(pdv_tensor *tensor) {
  uintptr_t pending = PDVI_PENDING;
  if (pdvi_tensor_state(tensor) == pending)
    atomic_compare_exchange_strong(&tensor->state, &pending, PDVI_AWAITED);
  return pdvi_waiter_at(&tensor->state, true);
}

/* Lent; NULL unless the tensor is poisoned. */
static inline pdv_error *pdvi_tensor_poison(const pdv_tensor *tensor) {
  return pdvi_tensor_state(tensor) == PDVI_POISONED ? tensor->poison : NULL;
}

static inline pdv_tensor **pdvi_tensor_parts(const pdv_tensor *tensor) {
  return atomic_load_explicit(&tensor->parts, memory_order_acquire);
}

static inline size_t pdvi_tensor_bytes(const pdv_tensor *tensor) {
  return (size_t)tensor->array.count * pdv_dtype_size(tensor->array.dtype);
}

static inline bool pdvi_tensor_on_host(const pdv_tensor *tensor) {
  return tensor->storage == PDVI_HOLDS_INLINE || pdvi_device_has_host_memory(tensor->device);
}

/* Leaves each NULL. */
static inline void pdvi_tensors_release(pdv_tensor **tensors, int count) {
  for (int i = 0; i < count; i++) {
    pdv_tensor_release(tensors[i]);
    tensors[i] = NULL;
  }
}

/* Checks the shape first. */
pdv_error *pdvi_tensor_set_shape(pdv_tensor *tensor, int rank, const int64_t *dims);
void pdvi_tensor_copy_shape(pdv_tensor *tensor, const pdv_tensor *like);

/* Room for one part a component, all NULL. Fill it, then set or release it. */
pdv_tensor **pdvi_tensor_make_parts(pdv_tensor *tensor, pdvi_recycler *records);
void pdvi_tensor_release_parts(pdv_tensor *tensor, pdv_tensor **parts);

static inline void pdvi_tensor_set_parts(pdv_tensor *tensor, pdv_tensor **parts) {
  atomic_store_explicit(&tensor->parts, parts, memory_order_release);
}

/* Gives `tensor` the bytes or payload of `source`, which is ready, without copying a buffer. The
 * second is for a pending tensor that has some already. */
void pdvi_tensor_share(pdv_tensor *tensor, pdv_tensor *source);
void pdvi_tensor_share_instead(pdv_tensor *tensor, pdv_tensor *source);

/* Both end a tensor's pending, and retain `poison`, which may be NULL. The first is for a tensor
 * that no other thread can have seen. */
static inline void pdvi_tensor_settle(pdv_tensor *tensor, pdv_error *poison) {
  if (poison) tensor->poison = pdv_error_retain(poison);
  atomic_store_explicit(&tensor->state, poison ? PDVI_POISONED : PDVI_READY, memory_order_release);
}
void pdvi_tensor_publish(pdv_tensor *tensor, pdv_error *poison);

/* Calls a user's completion callback; and whether this thread is in one, where it must not wait. */
void pdvi_call_done(pdv_done_fn *done, void *arg, pdv_error *error);
bool pdvi_in_done_callback(void);

#endif
