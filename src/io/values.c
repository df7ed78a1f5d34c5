#include "io/values.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/async.h"
#include "runtime/fleet.h"
#include "runtime/host_data.h"
#include "runtime/scope.h"

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

static pdv_error *add_leaf(pdv_tensor *leaf, pdvi_values *values) {
  pdv_tensor *plain = NULL;
  pdv_error *error = pdvi_tensor_plain(leaf, &plain);
  if (error) return error;
  pdvi_value *value = &values->each[values->count++];
  size_t bytes = pdvi_tensor_bytes(plain);
  *value = (pdvi_value){.array = plain->array};
  value->array.data = pdvi_allocate(bytes ? bytes : 1);
  error = value->array.data ? pdvi_tensor_read_range(plain, 0, value->array.data, bytes)
                            : pdvi_out_of_memory();
  pdv_tensor_release(plain);
  return error;
}

static pdv_error *add_leaves(pdv_tensor *tensor, pdvi_values *values) {
  pdv_tensor **parts = pdvi_tensor_parts(tensor);
  if (!parts) return add_leaf(tensor, values);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < tensor->device->component_count; i++)
    error = add_leaves(parts[i], values);
  return error;
}

pdv_error *pdvi_value_await(pdv_scope *scope, pdv_tensor *tensor) {
  pdv_error *error = NULL;
  if (scope && scope->executor && tensor->is_variable) {
    error = pdvi_async_check_may_wait(scope->context, "reading a variable");
    if (!error) error = pdvi_async_drain(scope->executor, scope);
  }
  return error ? error : pdv_tensor_wait(tensor, scope);
}

pdv_error *pdvi_values_read(pdv_scope *scope, pdv_tensor *tensor, pdvi_values *out_values) {
  *out_values = (pdvi_values){0};
  pdv_error *error = scope ? pdvi_scope_check(scope) : NULL;
  if (!error && scope) error = pdvi_scope_resolve(scope, tensor, "the tensor", &tensor);
  if (!error) error = pdvi_value_await(scope, tensor);
  if (error) return error;
  int replicas = tensor->device->replica_count;
  out_values->each = pdvi_allocate((size_t)replicas * sizeof *out_values->each);
  if (!out_values->each) return pdvi_out_of_memory();
  error = add_leaves(tensor, out_values);
  bool is_part = pdvi_device_total_replicas(tensor->device) == 1;
  for (int i = 0; i < out_values->count; i++)
    out_values->each[i].replica =
        is_part ? pdv_scope_replica(scope) : pdvi_device_replica_at(tensor->device, i);
  if (error) pdvi_values_free(out_values);
  return error;
}

void pdvi_values_free(pdvi_values *values) {
  for (int i = 0; i < values->count; i++) pdvi_free(values->each[i].array.data);
  pdvi_free(values->each);
  *values = (pdvi_values){0};
}

bool pdvi_arrays_are_alike(const pdv_array *a, const pdv_array *b) {
  return a->dtype == b->dtype && a->rank == b->rank &&
         memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

int64_t pdvi_first_other_bits(const pdv_array *a, const pdv_array *b) {
  size_t bytes = pdvi_bytes_of(a);
  if (!bytes || memcmp(a->data, b->data, bytes) == 0) return -1;
  size_t at = 0;
  while (((const char *)a->data)[at] == ((const char *)b->data)[at]) at++;
  return (int64_t)(at / pdv_dtype_size(a->dtype));
}

static long double exact_element(const pdv_array *array, int64_t index) {
  const void *element = pdvi_array_element(array, index);
  if (array->dtype == PDV_INT64) return *(const int64_t *)element;
  if (array->dtype == PDV_UINT64) return *(const uint64_t *)element;
  return pdvi_element_to_double(array->dtype, element);
}

int64_t pdvi_first_beyond(const pdv_array *got, const pdv_array *wanted, double rtol, double atol) {
  for (int64_t i = 0; i < got->count; i++) {
    long double a = exact_element(got, i);
    long double b = exact_element(wanted, i);
    if (a == b || (isnan(a) && isnan(b))) continue;
    if (!isfinite(a) || !isfinite(b) || !(fabsl(a - b) <= atol + rtol * fabsl(b))) return i;
  }
  return -1;
}

pdvi_phrase pdvi_format_index(const pdv_array *array, int64_t index) {
  int64_t place[PDV_MAX_RANK];
  int64_t rest = index;
  for (int axis = array->rank; axis--; rest /= array->dims[axis])
    place[axis] = rest % array->dims[axis];
  pdvi_phrase phrase;
  pdvi_text text = pdvi_text_in(phrase.text, sizeof phrase.text);
  pdvi_text_add(&text, "%s", pdvi_format_shape(array->rank, place).text);
  if (array->rank > 1) pdvi_text_add(&text, " (flat %" PRId64 ")", index);
  return phrase;
}

static bool reads_back(const char *text, pdv_dtype dtype, const void *element) {
  uint64_t again = 0;
  return pdvi_element_from_double(dtype, strtod(text, NULL), &again) &&
         memcmp(&again, element, pdv_dtype_size(dtype)) == 0;
}

static pdvi_phrase format_real(pdv_dtype dtype, const void *element) {
  pdvi_phrase phrase;
  double value = pdvi_element_to_double(dtype, element);
  /* From six digits, below which 100 would be 1e+02. */
  for (int digits = FLT_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
    snprintf(phrase.text, sizeof phrase.text, "%.*g", digits, value);
    if (reads_back(phrase.text, dtype, element)) return phrase;
  }
  uint64_t bits = 0;
  memcpy(&bits, element, pdv_dtype_size(dtype));
  snprintf(phrase.text, sizeof phrase.text, "nan (bits 0x%" PRIx64 ")", bits);
  return phrase;
}

pdvi_phrase pdvi_format_element(const pdv_array *array, int64_t index) {
  const void *element = pdvi_array_element(array, index);
  if (PDV_DTYPE_BIT(array->dtype) & PDV_FLOAT_DTYPES) return format_real(array->dtype, element);
  pdvi_phrase phrase;
  uint8_t byte = *(const uint8_t *)element;
  if (array->dtype != PDV_BOOL)
    snprintf(phrase.text, sizeof phrase.text, "%.0Lf", exact_element(array, index));
  else if (byte > 1)
    snprintf(phrase.text, sizeof phrase.text, "true (bits 0x%x)", byte);
  else
    snprintf(phrase.text, sizeof phrase.text, "%s", byte ? "true" : "false");
  return phrase;
}

pdvi_phrase pdvi_format_type(const pdv_array *array) {
  pdvi_phrase phrase;
  snprintf(phrase.text, sizeof phrase.text, "%s%s", pdv_dtype_name(array->dtype),
           pdvi_format_shape(array->rank, array->dims).text);
  return phrase;
}
