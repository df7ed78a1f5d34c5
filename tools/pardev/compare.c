#include "compare.h"

#include <inttypes.h>
#include <string.h>

#include "replicas.h"
#include "support/check.h"

typedef struct list_text {
  char text[PDV_MAX_RANK * sizeof ", -9223372036854775808"];
} list_text;

static list_text format_list(int count, const int64_t *numbers) {
  list_text out = {""};
  for (int i = 0; i < count; i++) {
    size_t length = strlen(out.text);
    snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, i > 0 ? ", " : "",
             numbers[i]);
  }
  return out;
}

static list_text format_position(const case_tensor *tensor, size_t index) {
  int64_t position[PDV_MAX_RANK];
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    position[axis] = (int64_t)(index % (size_t)tensor->dims[axis]);
    index /= (size_t)tensor->dims[axis];
  }
  return format_list(tensor->rank, position);
}

static pdv_error *compare_type(pdv_tensor *actual, const case_tensor *expected, const char *label) {
  int rank = 0;
  int64_t dims[PDV_MAX_RANK];
  pdv_error *error = pdv_tensor_shape(actual, &rank, dims);
  if (error) return error;
  pdv_dtype dtype = pdv_tensor_dtype(actual);
  if (dtype == expected->dtype && rank == expected->rank &&
      memcmp(dims, expected->dims, rank * sizeof *dims) == 0) {
    return NULL;
  }
  return MISMATCH("%s: got %s[%s], expected %s[%s]", label, pdv_dtype_name(dtype),
                  format_list(rank, dims).text, pdv_dtype_name(expected->dtype),
                  format_list(expected->rank, expected->dims).text);
}

static pdv_error *compare_data(pdv_tensor *actual, const case_tensor *expected, tolerance allowed,
                               const char *label) {
  pdv_dtype dtype = expected->dtype;
  void *data = allocate_or_exit(expected->count, pdv_dtype_size(dtype));
  pdv_error *error = pdv_tensor_read(actual, data, expected->count * pdv_dtype_size(dtype));
  for (size_t i = 0; i < expected->count && !error; i++) {
    if (elements_match(dtype, data, expected->data, i, allowed)) continue;
    error = MISMATCH("%s, index [%s]: got %s, expected %s", label,
                     format_position(expected, i).text, element_format(dtype, data, i).text,
                     element_format(dtype, expected->data, i).text);
  }
  free(data);
  return error;
}

pdv_error *compare_tensor(pdv_tensor *actual, const case_tensor *expected, tolerance allowed,
                          const char *label) {
  pdv_error *error = compare_type(actual, expected, label);
  return error ? error : compare_data(actual, expected, allowed, label);
}

pdv_error *compare_errors(const pdv_error *actual, pdv_code expected) {
  if (pdv_error_code(actual) == expected) return NULL;
  if (!actual) return MISMATCH("got no error, expected %s", pdv_code_name(expected));
  return MISMATCH("got %s (%s), expected %s", pdv_code_name(pdv_error_code(actual)),
                  pdv_error_message(actual),
                  expected == PDV_OK ? "no error" : pdv_code_name(expected));
}

pdv_error *with_queued_errors(pdv_scope *parent, pdv_error *first) {
  pdv_scope *s = pdv_scope_nest(parent);
  pdv_tensor *later = pdv_full(s, PDV_FLOAT32, 0, NULL, 0);
  for (int i = 0; i < pdv_device_local_replica_count(pdv_scope_device(s)); i++) {
    pdv_error *error = pdv_tensor_read(replica_part(s, later, i), &(float){0}, sizeof(float));
    if (first)
      pdv_error_release(error);
    else
      first = error;
  }
  pdv_error_release(pdv_scope_close(s));
  return first;
}
