#include "testing/corrupt.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/job.h"
#include "runtime/transfer.h"
#include "testing/results.h"

static pdv_error *check_reach(const pdv_fault *fault, pdv_dtype dtype, int64_t count) {
  size_t size = pdv_dtype_size(dtype);
  if (fault->element >= count)
    return pdv_error_new(PDV_OUT_OF_RANGE,
                         "a fault would corrupt element %" PRId64 ", but there are %" PRId64,
                         fault->element, count);
  if (size < sizeof fault->bits && fault->bits >> 8 * size)
    return pdv_error_new(PDV_OUT_OF_RANGE, "a fault would flip bits 0x%" PRIx64 ", which %s lacks",
                         fault->bits, pdv_dtype_name(dtype));
  return NULL;
}

static void flip(void *element, size_t size, uint64_t bits) {
  _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low bits must come first");
  for (size_t i = 0; i < size; i++) ((uint8_t *)element)[i] ^= (uint8_t)(bits >> 8 * i);
}

static pdv_error *corrupt_result(pdv_call *call, const pdv_fault *fault) {
  if (fault->result >= pdvi_result_count(call))
    return pdv_error_new(PDV_OUT_OF_RANGE, "a fault would corrupt result %d, but there are %d",
                         fault->result, pdvi_result_count(call));
  pdvi_values values;
  pdv_error *error = pdvi_results_await(call);
  if (!error) error = pdvi_result_read(call, fault->result, &values);
  if (error) return error;
  const pdv_array *value = &values.each[0].array;
  error = check_reach(fault, value->dtype, value->count);
  if (!error) {
    flip(pdvi_array_element(value, fault->element), pdv_dtype_size(value->dtype), fault->bits);
    error = pdvi_result_replace(call, fault->result, value);
  }
  pdvi_values_free(&values);
  return error;
}

static pdv_error *corrupt_copy(pdv_executor *executor, const pdvi_copy *copy,
                               const pdv_fault *fault) {
  pdv_dtype dtype = (copy->to ? copy->to : copy->from)->array.dtype;
  size_t size = pdv_dtype_size(dtype);
  pdv_error *error = check_reach(fault, dtype, (int64_t)(copy->bytes / size));
  if (error) return error;
  size_t offset = copy->to_offset + (size_t)fault->element * size;
  if (!copy->to) {
    flip((char *)copy->to_host + offset, size, fault->bits);
    return NULL;
  }
  uint64_t element = 0;
  error = pdvi_download(executor, &element, copy->to, offset, size);
  flip(&element, size, fault->bits);
  return error ? error : pdvi_upload(executor, copy->to, offset, &element, size);
}

static pdv_error *set_every_bit(pdv_executor *executor, pdv_tensor *tensor) {
  char ones[16384];
  memset(ones, 0xFF, sizeof ones);
  size_t bytes = pdvi_tensor_bytes(tensor);
  pdv_error *error = NULL;
  for (size_t done = 0; !error && done < bytes; done += sizeof ones)
    error = pdvi_upload(executor, tensor, done, ones,
                        bytes - done < sizeof ones ? bytes - done : sizeof ones);
  return error;
}

pdv_error *pdvi_corrupt(const pdvi_work *work, const pdv_fault *fault) {
  if (work->site == PDV_FAULT_OP) return corrupt_result(work->call, fault);
  return work->site == PDV_FAULT_COPY ? corrupt_copy(work->call->executor, work->copy, fault)
                                      : set_every_bit(work->call->executor, work->allocated);
}
