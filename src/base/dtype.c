#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/text.h"

enum { DTYPE_END = PDV_FLOAT64 + 1 };

static const struct {
  const char *name;
  size_t size;
} dtypes[DTYPE_END] = {
    [PDV_NO_DTYPE] = {"unknown", 0}, [PDV_BOOL] = {"bool", 1},
    [PDV_INT8] = {"int8", 1},        [PDV_INT16] = {"int16", 2},
    [PDV_INT32] = {"int32", 4},      [PDV_INT64] = {"int64", 8},
    [PDV_UINT8] = {"uint8", 1},      [PDV_UINT16] = {"uint16", 2},
    [PDV_UINT32] = {"uint32", 4},    [PDV_UINT64] = {"uint64", 8},
    [PDV_FLOAT16] = {"float16", 2},  [PDV_BFLOAT16] = {"bfloat16", 2},
    [PDV_FLOAT32] = {"float32", 4},  [PDV_FLOAT64] = {"float64", 8},
};

const char *pdv_dtype_name(pdv_dtype dtype) {
  return dtypes[(unsigned)dtype < DTYPE_END ? dtype : PDV_NO_DTYPE].name;
}

size_t pdv_dtype_size(pdv_dtype dtype) {
  return dtypes[(unsigned)dtype < DTYPE_END ? dtype : PDV_NO_DTYPE].size;
}

pdv_dtype pdv_dtype_from_name(const char *name) {
  for (int dtype = PDV_BOOL; name && dtype < DTYPE_END; dtype++)
    if (strcmp(name, dtypes[dtype].name) == 0) return (pdv_dtype)dtype;
  return PDV_NO_DTYPE;
}

double pdvi_element_to_double(pdv_dtype dtype, const void *element) {
  switch (dtype) {
  case PDV_BOOL: return *(const uint8_t *)element != 0;
  case PDV_INT8: return *(const int8_t *)element;
  case PDV_INT16: return *(const int16_t *)element;
  case PDV_INT32: return *(const int32_t *)element;
  case PDV_INT64: return (double)*(const int64_t *)element;
  case PDV_UINT8: return *(const uint8_t *)element;
  case PDV_UINT16: return *(const uint16_t *)element;
  case PDV_UINT32: return *(const uint32_t *)element;
  case PDV_UINT64: return (double)*(const uint64_t *)element;
  case PDV_FLOAT16: return pdvi_float16_to_float(*(const uint16_t *)element);
  case PDV_BFLOAT16: return pdvi_bfloat16_to_float(*(const uint16_t *)element);
  case PDV_FLOAT32: return *(const float *)element;
  case PDV_FLOAT64: return *(const double *)element;
  default: return NAN;
  }
}

static bool integer_from_double(pdv_dtype dtype, double value, void *out_element) {
  size_t size = pdv_dtype_size(dtype);
  bool is_signed = PDV_DTYPE_BIT(dtype) & PDV_SIGNED_DTYPES;
  double end = dtype == PDV_BOOL ? 2 : ldexp(1, (int)size * 8 - is_signed);
  if (!(value >= (is_signed ? -end : 0) && value < end && value == trunc(value))) return false;
  uint64_t bits = is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
  switch (size) {
  case 1: *(uint8_t *)out_element = (uint8_t)bits; break;
  case 2: *(uint16_t *)out_element = (uint16_t)bits; break;
  case 4: *(uint32_t *)out_element = (uint32_t)bits; break;
  default: *(uint64_t *)out_element = bits;
  }
  return true;
}

bool pdvi_element_from_double(pdv_dtype dtype, double value, void *out_element) {
  switch (dtype) {
  case PDV_FLOAT16:
    *(uint16_t *)out_element = pdvi_float_to_float16(pdvi_double_to_odd_float(value));
    return true;
  case PDV_BFLOAT16:
    *(uint16_t *)out_element = pdvi_float_to_bfloat16(pdvi_double_to_odd_float(value));
    return true;
  case PDV_FLOAT32: *(float *)out_element = (float)value; return true;
  case PDV_FLOAT64: *(double *)out_element = value; return true;
  default: return pdv_dtype_size(dtype) && integer_from_double(dtype, value, out_element);
  }
}

pdv_error *pdvi_count_elements(pdv_dtype dtype, int rank, const int64_t *dims, int64_t *out_count) {
  int64_t bytes = (int64_t)pdv_dtype_size(dtype);
  if (!bytes) return pdv_error_new(PDV_INVALID_ARGUMENT, "dtype %d is not a dtype", (int)dtype);
  if (rank < 0 || rank > PDV_MAX_RANK)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "rank %d is outside 0 to %d", rank, PDV_MAX_RANK);
  if (rank && !dims) return pdv_error_new(PDV_INVALID_ARGUMENT, "dims is NULL");
  int64_t count = 1;
  for (int axis = 0; axis < rank; axis++) {
    /* Empty axes count as 1 here, so that no stride of an empty tensor overflows either. */
    if (dims[axis] < 0 || __builtin_mul_overflow(bytes, dims[axis] ? dims[axis] : 1, &bytes))
      return pdv_error_new(PDV_INVALID_ARGUMENT, "shape %s %s", pdvi_format_shape(rank, dims).text,
                           dims[axis] < 0 ? "has a negative length" : "overflows a 64-bit size");
    count *= dims[axis];
  }
  *out_count = count;
  return NULL;
}

pdvi_dtypes_text pdvi_format_dtypes(uint32_t set) {
  pdvi_dtypes_text names;
  pdvi_text text = pdvi_text_in(names.text, sizeof names.text);
  for (int dtype = PDV_BOOL; dtype < DTYPE_END; dtype++)
    if (set & PDV_DTYPE_BIT(dtype))
      pdvi_text_add(&text, "%s%s", text.length ? ", " : "", dtypes[dtype].name);
  return names;
}
