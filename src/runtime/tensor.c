/* A tensor's life: references, completion and waiting. */
#include "runtime/tensor.h"

#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/wait.h"
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/scope.h"
#include "runtime/variable.h"

pdv_tensor pdvi_memory_poison = {.state = PDVI_POISONED, .poison = &pdvi_memory_error};
pdv_tensor pdvi_null_scope_poison = {.state = PDVI_POISONED, .poison = &pdvi_null_scope_error};

typedef struct watcher {
  struct watcher *next;
  pdv_done_fn *done;
  void *arg;
} watcher;

typedef struct many_parts {
  pdvi_block block;
  pdv_tensor *parts[];
} many_parts;

/* Set while a completion callback runs: whatever it waited for might be queued behind it. */
static PDVI_THREAD_LOCAL bool in_watcher;

pdv_error *pdvi_tensor_set_shape(pdv_tensor *tensor, int rank, const int64_t *dims) {
  pdv_array *array = &tensor->array;
  pdv_error *error = pdvi_count_elements(array->dtype, rank, dims, &array->count);
  if (error) return error;
  array->rank = rank;
  for (int axis = 0; axis < rank; axis++) array->dims[axis] = dims[axis];
  return NULL;
}

void pdvi_tensor_copy_shape(pdv_tensor *tensor, const pdv_tensor *like) {
  tensor->array.rank = like->array.rank;
  tensor->array.count = like->array.count;
  for (int axis = 0; axis < like->array.rank; axis++)
    tensor->array.dims[axis] = like->array.dims[axis];
}

pdv_tensor **pdvi_tensor_make_parts(pdv_tensor *tensor, pdvi_recycler *records) {
  size_t bytes = (size_t)tensor->device->component_count * sizeof(pdv_tensor *);
  if (bytes <= sizeof tensor->few_parts)
    return memset(tensor->few_parts, 0, sizeof tensor->few_parts);
  many_parts *many = pdvi_record_new(records, sizeof *many + bytes);
  return many ? memset(many->parts, 0, bytes) : NULL;
}

void pdvi_tensor_release_parts(pdv_tensor *tensor, pdv_tensor **parts) {
  for (int i = 0; i < tensor->device->component_count && parts[i]; i++) {
    pdv_tensor *part = parts[i];
    if (!pdvi_is_unique(&part->refs) && !atomic_exchange(&part->holds_device, true))
      pdvi_ref(&part->device->refs);
    pdv_tensor_release(part);
  }
  if (parts != tensor->few_parts) pdvi_record_free((char *)parts - offsetof(many_parts, parts));
}

void pdvi_tensor_share(pdv_tensor *tensor, pdv_tensor *source) {
  if (source->storage == PDVI_HOLDS_INLINE) {
    tensor->array.data = memcpy(tensor->bytes, source->bytes, sizeof tensor->bytes);
    tensor->storage = PDVI_HOLDS_INLINE;
  } else {
    tensor->owner = pdv_tensor_retain(source->storage == PDVI_HOLDS_SHARE ? source->owner : source);
    tensor->array.data = source->array.data;
    tensor->storage = PDVI_HOLDS_SHARE;
  }
}

static inline void release_storage(pdv_tensor *tensor) {
  const pdv_device *device = tensor->device;
  switch (tensor->storage) {
  case PDVI_HOLDS_BUFFER: pdvi_buffer_release(tensor->buffer); break;
  case PDVI_HOLDS_SHARE: pdv_tensor_release(tensor->owner); break;
  case PDVI_HOLDS_VALUE: pdvi_variable_destroy(tensor->variable); break;
  case PDVI_HOLDS_PAYLOAD:
    if (device->table.free_payload) device->table.free_payload(device->state, tensor->array.data);
    break;
  default: break;
  }
}

void pdvi_tensor_share_instead(pdv_tensor *tensor, pdv_tensor *source) {
  release_storage(tensor);
  pdvi_tensor_share(tensor, source);
}

pdv_tensor *pdv_tensor_retain(pdv_tensor *tensor) {
  if (tensor && tensor->block.home) pdvi_ref(&tensor->refs);
  return tensor;
}

void pdv_tensor_release(pdv_tensor *tensor) {
  if (!tensor || !tensor->block.home || !pdvi_unref(&tensor->refs)) return;
  pdv_device *device = tensor->device;
  pdv_tensor **parts = pdvi_tensor_parts(tensor);
  if (parts) pdvi_tensor_release_parts(tensor, parts);
  release_storage(tensor);
  if (pdvi_tensor_state(tensor) == PDVI_POISONED) pdv_error_release(tensor->poison);
  bool holds_device = atomic_load_explicit(&tensor->holds_device, memory_order_relaxed);
  pdvi_record_free(tensor);
  if (holds_device) pdv_device_release(device);
}

pdv_dtype pdv_tensor_dtype(const pdv_tensor *tensor) {
  return tensor ? tensor->array.dtype : PDV_NO_DTYPE;
}

pdv_device *pdv_tensor_device(const pdv_tensor *tensor) { return tensor ? tensor->device : NULL; }

bool pdv_tensor_is_done(const pdv_tensor *tensor) {
  pdvi_yield(PDVI_POLL);
  return tensor && !pdvi_tensor_is_pending(tensor);
}

static watcher *watchers_in(uintptr_t state) {
  if (state == PDVI_AWAITED) return NULL;
  return (watcher *)state; // NOLINT(performance-no-int-to-ptr): one word holds state and list
}

void pdvi_call_done(pdv_done_fn *done, void *arg, pdv_error *error) {
  bool was_in_watcher = in_watcher;
  in_watcher = true;
  done(arg, error);
  in_watcher = was_in_watcher;
}

static void call_watchers(watcher *newest, pdv_error *poison) {
  watcher *oldest = NULL;
  for (watcher *next; newest; oldest = newest, newest = next) {
    next = newest->next;
    newest->next = oldest;
  }
  for (watcher *next; oldest; oldest = next) {
    next = oldest->next;
    pdvi_call_done(oldest->done, oldest->arg, poison);
    pdvi_free(oldest);
  }
}

void pdvi_tensor_publish(pdv_tensor *tensor, pdv_error *poison) {
  if (poison) tensor->poison = pdv_error_retain(poison);
  uintptr_t before = atomic_exchange(&tensor->state, poison ? PDVI_POISONED : PDVI_READY);
  if (before == PDVI_PENDING) return;
  pdvi_wake(&tensor->state);
  call_watchers(watchers_in(before), poison);
}

pdv_error *pdv_tensor_on_done(pdv_tensor *tensor, pdv_done_fn *done, void *arg) {
  if (!tensor || !done) return pdvi_null_argument(__func__, "tensor or done");
  watcher *added = pdvi_allocate(sizeof *added);
  if (!added) return pdvi_out_of_memory();
  for (uintptr_t state = pdvi_tensor_state(tensor);
       state != PDVI_READY && state != PDVI_POISONED;) {
    *added = (watcher){watchers_in(state), done, arg};
    if (atomic_compare_exchange_weak(&tensor->state, &state, (uintptr_t)added)) return NULL;
  }
  pdvi_free(added);
  done(arg, pdvi_tensor_poison(tensor));
  return NULL;
}

bool pdvi_in_done_callback(void) { return in_watcher; }

pdv_error *pdv_tensor_wait(pdv_tensor *tensor, pdv_scope *limit) {
  if (!tensor) return pdvi_null_argument(__func__, "tensor");
  pdvi_waiter waiter = pdvi_tensor_waiter(tensor);
  while (pdvi_tensor_is_pending(tensor)) {
    if (in_watcher)
      return pdv_error_new(PDV_FAILED_PRECONDITION,
                           "a completion callback cannot wait for a pending tensor");
    pdv_error *error = pdvi_context_check_process(tensor->device->context);
    if (!error) error = pdvi_scope_pause(limit, &waiter);
    if (error) return error;
  }
  return pdv_error_retain(pdvi_tensor_poison(tensor));
}

/* Folds a ready tensor's shape into the one so far. */
static pdv_error *join_shape(const pdv_tensor *tensor, int *rank, int64_t *dims) {
  pdv_tensor **parts = pdvi_tensor_parts(tensor);
  if (parts) {
    pdv_error *error = NULL;
    for (int i = 0; !error && i < tensor->device->component_count; i++)
      error = join_shape(parts[i], rank, dims);
    return error;
  }
  const pdv_array *array = &tensor->array;
  if (*rank != PDVI_NO_SHAPE && *rank != array->rank)
    return pdv_error_new(PDV_UNIMPLEMENTED,
                         "the parts have no common shape: one has rank %d and another is %s", *rank,
                         pdvi_format_shape(array->rank, array->dims).text);
  for (int axis = 0; axis < array->rank; axis++)
    dims[axis] = *rank == PDVI_NO_SHAPE || dims[axis] == array->dims[axis] ? array->dims[axis] : -1;
  *rank = array->rank;
  return NULL;
}

pdv_error *pdv_tensor_shape(pdv_tensor *tensor, int *out_rank, int64_t out_dims[PDV_MAX_RANK]) {
  if (!tensor || !out_rank || !out_dims)
    return pdvi_null_argument(__func__, "tensor, out_rank or out_dims");
  int rank = PDVI_NO_SHAPE;
  pdv_error *error = pdv_tensor_wait(tensor, NULL);
  if (!error) error = join_shape(tensor, &rank, out_dims);
  *out_rank = error ? 0 : rank;
  return error;
}
