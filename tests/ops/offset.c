#include "ops/offset.h"

static pdv_error *note_address(void *arg, void *queue, const pdv_array *array) {
  (void)queue;
  *(char **)arg = array->data;
  return NULL;
}

/* The copy is in the same queue already. */
static pdv_error *prepare_nothing(void *whole, void *queue, const pdv_array *array) {
  (void)whole, (void)queue, (void)array;
  return NULL;
}

static void release_whole(void *whole, const pdv_fences *fences) {
  (void)fences;
  pdv_tensor_release(whole);
}

pdv_tensor *borrow_at_offset(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                             const void *buffer, int64_t skipped, int64_t count) {
  pdv_tensor *whole = pdv_constant(scope, dtype, 1, &(int64_t){skipped + count}, buffer);
  char *address = NULL;
  pdv_error *error = pdv_read_queued(scope, whole, note_address, &address);
  if (error) return pdv_scope_fail(scope, error);
  return pdv_borrow_queued(scope, dtype, rank, dims, address + skipped * pdv_dtype_size(dtype),
                           prepare_nothing, release_whole, pdv_tensor_retain(whole));
}
