/* Device memory: cached by queue, or borrowed from the user. */
#ifndef PDVI_RUNTIME_BUFFER_H
#define PDVI_RUNTIME_BUFFER_H

#include "runtime/tensor.h"

/* Whom borrowed memory goes back to: by one of the two functions, or by neither. */
typedef struct pdvi_lender {
  pdv_release_fn *release;
  pdv_hand_back_fn *hand_back;
  void *arg;
} pdvi_lender;

typedef struct pdvi_buffer {
  pdvi_block block;   /* of a queue's memory; of the records, if borrowed */
  pdv_device *device; /* kept alive by the buffer's tensor, or while spare by its queue */
  void *data;
  struct pdvi_use *uses; /* see fence.h */
  bool is_borrowed;
  union {
    struct {
      /* See census.h. The atomics are relaxed: they are only ever told to the user. */
      struct pdvi_buffer *next, **link;
      atomic_size_t bytes; /* 0 while it is spare */
      _Atomic(const char *) op;
    };
    pdvi_lender lender;
  };
} pdvi_buffer;

/* Gives a tensor that has a shape new memory, which the executor's queue may write at once. */
pdv_error *pdvi_tensor_allocate(pdv_executor *executor, pdv_tensor *tensor);

/* The same from the device's cache alone, however small the tensor. */
pdv_error *pdvi_tensor_allocate_buffer(pdv_executor *executor, pdv_tensor *tensor);

/* Gives it the user's memory. On failure it is still the caller's to give back. */
pdv_error *pdvi_tensor_adopt(pdv_executor *executor, pdv_tensor *tensor, const void *data,
                             pdvi_lender lender);

/* The buffer under a tensor, its own or shared; or NULL. */
pdvi_buffer *pdvi_tensor_buffer(const pdv_tensor *tensor);

/* Whether the tensor's bytes are the library's, and no other tensor's. */
static inline bool pdvi_tensor_owns_buffer(const pdv_tensor *tensor) {
  return tensor->storage == PDVI_HOLDS_BUFFER && !tensor->buffer->is_borrowed;
}

void pdvi_buffer_release(pdvi_buffer *buffer);
void pdvi_buffer_discard(pdvi_block *block);

#endif
