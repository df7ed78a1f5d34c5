#include "io/dlpack.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

pdvi_dl_dtype pdvi_dl_dtype_of(pdv_dtype dtype) {
  uint8_t code = PDVI_DL_BOOL;
  if (PDV_DTYPE_BIT(dtype) & PDV_SIGNED_DTYPES) code = PDVI_DL_INT;
  if (PDV_DTYPE_BIT(dtype) & PDV_UNSIGNED_DTYPES) code = PDVI_DL_UINT;
  if (PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES) code = PDVI_DL_FLOAT;
  if (dtype == PDV_BFLOAT16) code = PDVI_DL_BFLOAT;
  return (pdvi_dl_dtype){code, (uint8_t)(8 * pdv_dtype_size(dtype)), 1};
}

static pdv_error *read_dtype(pdvi_dl_dtype given, pdv_dtype *out_dtype) {
  for (pdv_dtype dtype = PDV_BOOL; pdv_dtype_size(dtype); dtype++) {
    pdvi_dl_dtype ours = pdvi_dl_dtype_of(dtype);
    if (ours.code != given.code || ours.bits != given.bits || ours.lanes != given.lanes) continue;
    *out_dtype = dtype;
    return NULL;
  }
  return pdv_error_new(PDV_UNIMPLEMENTED, "no dtype matches DLPack's code %d, bits %d, lanes %d",
                       given.code, given.bits, given.lanes);
}

static pdv_error *check_device(pdvi_dl_device device) {
  if (device.type == PDVI_DL_CPU || device.type == PDVI_DL_CUDA ||
      device.type == PDVI_DL_CUDA_HOST || device.type == PDVI_DL_CUDA_MANAGED)
    return NULL;
  return pdv_error_new(PDV_UNIMPLEMENTED, "DLPack's device type %d is neither the CPU nor CUDA",
                       device.type);
}

static void read_strides(const pdvi_dl_tensor *tensor, pdvi_foreign *foreign) {
  pdvi_strided *layout = &foreign->layout;
  layout->rank = tensor->ndim;
  foreign->is_row_major = true;
  int64_t dense = 1;
  for (int axis = layout->rank - 1; axis >= 0; axis--) {
    layout->dims[axis] = tensor->shape[axis];
    if (!foreign->count || layout->dims[axis] == 1) continue;
    layout->strides[axis] = tensor->strides ? tensor->strides[axis] : dense;
    foreign->is_row_major &= layout->strides[axis] == dense;
    dense *= layout->dims[axis];
  }
}

/* Counts the span; false if its bytes overflow. */
static bool measure_span(pdvi_foreign *foreign) {
  const pdvi_strided *layout = &foreign->layout;
  foreign->span_count = 1;
  for (int axis = 0; axis < layout->rank; axis++) {
    int64_t steps = layout->dims[axis] - 1;
    bool runs_back = layout->strides[axis] < 0;
    int64_t reach = 0;
    if (__builtin_mul_overflow(layout->strides[axis], runs_back ? -steps : steps, &reach) ||
        __builtin_add_overflow(foreign->span_count, reach, &foreign->span_count))
      return false;
    if (runs_back) foreign->first += reach;
  }
  return !__builtin_mul_overflow(foreign->span_count, layout->element_bytes, &(int64_t){0});
}

/* For a tensor that is not empty. */
static pdv_error *locate_elements(const pdvi_dl_tensor *tensor, pdvi_foreign *foreign) {
  pdvi_strided *layout = &foreign->layout;
  size_t size = layout->element_bytes;
  if (!tensor->data) return pdv_error_new(PDV_INVALID_ARGUMENT, "data is NULL");
  uintptr_t at = 0;
  if (!measure_span(foreign) || tensor->byte_offset > PTRDIFF_MAX ||
      __builtin_add_overflow((uintptr_t)tensor->data, tensor->byte_offset, &at) ||
      __builtin_sub_overflow(at, (size_t)foreign->first * size, &at) || !at ||
      __builtin_add_overflow(at, (size_t)foreign->span_count * size, &at))
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "shape %s, strides %s and byte offset %" PRIu64 " overflow an address",
                         pdvi_format_shape(layout->rank, layout->dims).text,
                         pdvi_format_shape(layout->rank, layout->strides).text,
                         tensor->byte_offset);
  layout->data = (const char *)tensor->data + tensor->byte_offset;
  foreign->span = (const char *)layout->data - (size_t)foreign->first * size;
  return NULL;
}

pdv_error *pdvi_foreign_read(pdv_dlpack managed, pdvi_foreign *out_foreign) {
  const pdvi_dl_versioned *versioned = (const void *)managed.versioned;
  const pdvi_dl_legacy *legacy = (const void *)managed.legacy;
  if (!versioned == !legacy)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "set exactly one of `versioned` and `legacy`");
  if (versioned && versioned->major != PDVI_DL_MAJOR)
    return pdv_error_new(PDV_UNIMPLEMENTED, "the tensor is of DLPack %u.%u, and pardev reads %d.x",
                         versioned->major, versioned->minor, PDVI_DL_MAJOR);
  const pdvi_dl_tensor *tensor = versioned ? &versioned->tensor : &legacy->tensor;
  *out_foreign =
      (pdvi_foreign){.device = tensor->device, .flags = versioned ? versioned->flags : 0};
  pdv_error *error = check_device(tensor->device);
  if (!error) error = read_dtype(tensor->dtype, &out_foreign->dtype);
  if (!error)
    error =
        pdvi_count_elements(out_foreign->dtype, tensor->ndim, tensor->shape, &out_foreign->count);
  if (error) return error;
  out_foreign->layout.element_bytes = pdv_dtype_size(out_foreign->dtype);
  read_strides(tensor, out_foreign);
  return out_foreign->count ? locate_elements(tensor, out_foreign) : NULL;
}

pdv_error *pdvi_dlpack_read_options(const pdv_dlpack_options *given,
                                    pdv_dlpack_options *out_options) {
  pdv_error *error = pdvi_read_sized("options", given, out_options, sizeof *out_options);
  if (error || (unsigned)out_options->copy <= PDV_DLPACK_COPY_NEVER) return error;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "copy is %d, which is no pdv_dlpack_copy",
                       (int)out_options->copy);
}

pdv_error *pdvi_dlpack_check_copy(const pdv_dlpack_options *options, const char *reason) {
  if (!reason || options->copy != PDV_DLPACK_COPY_NEVER) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION, "copying is forbidden, but %s", reason);
}

void pdv_dlpack_delete(pdv_dlpack managed) {
  const pdvi_dl_versioned *versioned = (const void *)managed.versioned;
  const pdvi_dl_legacy *legacy = (const void *)managed.legacy;
  if (versioned && versioned->deleter) versioned->deleter(managed.versioned);
  if (legacy && legacy->deleter) legacy->deleter(managed.legacy);
}

static pdv_error *check_writable(const pdvi_foreign *foreign) {
  const char *flaw = NULL;
  if (!foreign->is_row_major) flaw = "is not row-major";
  if (foreign->flags & PDVI_DL_IS_COPIED) flaw = "is only a copy";
  if (foreign->flags & PDVI_DL_READ_ONLY) flaw = "is read-only";
  if (!pdvi_foreign_is_on_host(foreign)) flaw = "is not in host memory";
  if (!flaw) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "a tensor that %s cannot be changed in place", flaw);
}

pdv_error *pdv_dlpack_buffer(pdv_dlpack managed, pdv_buffer *out_buffer) {
  if (!out_buffer) return pdvi_null_argument(__func__, "out_buffer");
  *out_buffer = (pdv_buffer){0};
  pdvi_foreign foreign;
  pdv_error *error = pdvi_foreign_read(managed, &foreign);
  if (!error) error = check_writable(&foreign);
  if (error) return pdvi_error_locate(error, __func__, NULL, -1);
  *out_buffer = (pdv_buffer){.dtype = foreign.dtype,
                             .count = foreign.count,
                             .in = foreign.span,
                             .out = (void *)foreign.span};
  return NULL;
}
