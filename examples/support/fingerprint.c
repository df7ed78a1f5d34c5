#include "fingerprint.h"

#include <string.h>

#include "check.h"
#include "job.h"

#define FNV_OFFSET 0xCBF29CE484222325U
#define FNV_PRIME 0x100000001B3U

static size_t part_bytes(pdv_tensor *tensor) {
  int rank = 0;
  int64_t dims[PDV_MAX_RANK];
  check(pdv_tensor_shape(tensor, &rank, dims));
  size_t bytes = pdv_dtype_size(pdv_tensor_dtype(tensor));
  for (int axis = 0; axis < rank; axis++) bytes *= (size_t)dims[axis];
  return bytes;
}

static void add_tensor(fingerprint *print, pdv_device *parallel, pdv_tensor *tensor) {
  pdv_scope *s = pdv_scope_open(parallel);
  pdv_tensor *value = pdv_identity(s, tensor);
  size_t bytes = part_bytes(value);
  uint8_t *first = allocate_or_exit(bytes, 1);
  uint8_t *other = allocate_or_exit(bytes, 1);

  check(pdv_tensor_read(pdv_unpack(s, value, 0), first, bytes));
  for (size_t i = 0; i < bytes; i++) print->hash = (print->hash ^ first[i]) * FNV_PRIME;
  for (int replica = 1; replica < pdv_device_component_count(parallel); replica++) {
    check(pdv_tensor_read(pdv_unpack(s, value, replica), other, bytes));
    if (memcmp(first, other, bytes) != 0) print->replicas_identical = false;
  }

  free(other);
  free(first);
  check(pdv_scope_close(s));
}

fingerprint fingerprint_of(pdv_device *parallel, pdv_tensor *const *tensors, int count) {
  fingerprint print = {.hash = FNV_OFFSET, .replicas_identical = true};
  for (int i = 0; i < count; i++) add_tensor(&print, parallel, tensors[i]);
  if (!job_agrees_on((int64_t)print.hash)) print.replicas_identical = false;
  print.replicas_identical = !job_most(!print.replicas_identical);
  return print;
}
