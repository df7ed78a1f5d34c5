/* From JSON to a test_case. */
#include <string.h>

#include "case.h"
#include "support/check.h"

#define MALFORMED(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

/* `label` says where in the case the tensor stands, as in "inputs[1]". */
static pdv_error *read_shape(const json_t *shape, const char *label, case_tensor *tensor) {
  if (!json_is_array(shape) || json_array_size(shape) > PDV_MAX_RANK) {
    return MALFORMED("%s: \"shape\" must be an array of at most %d lengths", label, PDV_MAX_RANK);
  }
  tensor->rank = (int)json_array_size(shape);
  tensor->count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t *length = &tensor->dims[axis];
    if (!element_store(PDV_INT64, length, 0, json_array_get(shape, axis)) || *length < 0) {
      return MALFORMED("%s: shape[%d] is not a length", label, axis);
    }
    if (__builtin_mul_overflow(tensor->count, *length, &tensor->count)) {
      return MALFORMED("%s: the shape is too large", label);
    }
  }
  return NULL;
}

static pdv_error *read_tensor(const json_t *json, const char *label, case_tensor *tensor) {
  const char *dtype = json_string_value(json_object_get(json, "dtype"));
  if (!dtype)
    return MALFORMED("%s must be an object with \"dtype\", \"shape\" and \"data\"", label);
  tensor->dtype = pdv_dtype_from_name(dtype);
  if (tensor->dtype == PDV_NO_DTYPE) return MALFORMED("%s: unknown dtype \"%s\"", label, dtype);

  pdv_error *error = read_shape(json_object_get(json, "shape"), label, tensor);
  if (error) return error;

  const json_t *data = json_object_get(json, "data");
  if (!json_is_array(data) || json_array_size(data) != tensor->count) {
    return MALFORMED("%s: \"data\" must be a flat array of %zu values", label, tensor->count);
  }
  tensor->data = allocate_or_exit(tensor->count, pdv_dtype_size(tensor->dtype));
  for (size_t i = 0; i < tensor->count; i++) {
    if (!element_store(tensor->dtype, tensor->data, i, json_array_get(data, i))) {
      return MALFORMED("%s: data[%zu] is not a value of %s", label, i, dtype);
    }
  }
  return NULL;
}

static pdv_error *read_value(const json_t *json, const char *label, int replicas,
                             case_value *value) {
  bool per_replica = json_is_array(json);
  if (per_replica && json_array_size(json) != (size_t)replicas) {
    return MALFORMED("%s has %zu tensors, but \"replicas\" is %d", label, json_array_size(json),
                     replicas);
  }
  value->part_count = per_replica ? replicas : 1;
  value->parts = allocate_or_exit(value->part_count, sizeof *value->parts);
  if (!per_replica) return read_tensor(json, label, value->parts);

  pdv_error *error = NULL;
  for (int replica = 0; replica < replicas && !error; replica++) {
    char part_label[64];
    snprintf(part_label, sizeof part_label, "%s[%d]", label, replica);
    error = read_tensor(json_array_get(json, replica), part_label, &value->parts[replica]);
  }
  return error;
}

static pdv_error *read_values(const json_t *json, const char *key, int replicas,
                              case_values *list) {
  const json_t *array = json_object_get(json, key);
  if (array && !json_is_array(array)) return MALFORMED("\"%s\" must be an array", key);
  list->count = (int)json_array_size(array);
  list->values = allocate_or_exit(list->count, sizeof *list->values);
  pdv_error *error = NULL;
  for (int i = 0; i < list->count && !error; i++) {
    char label[32];
    snprintf(label, sizeof label, "%s[%d]", key, i);
    error = read_value(json_array_get(array, i), label, replicas, &list->values[i]);
  }
  return error;
}

static pdv_error *read_replicas(const json_t *value, int *replicas) {
  if (!value) return NULL;
  if (element_store(PDV_INT32, replicas, 0, value) && *replicas >= 1 &&
      *replicas <= PDV_MAX_REPLICAS) {
    return NULL;
  }
  return MALFORMED("\"replicas\" must be from 1 to %d", PDV_MAX_REPLICAS);
}

static pdv_error *read_tolerance(const json_t *json, const char *key, double *out_number) {
  const json_t *value = json_object_get(json, key);
  *out_number = json_number_value(value);
  if (!value || (json_is_number(value) && *out_number >= 0)) return NULL;
  return MALFORMED("\"%s\" must be a number, and not negative", key);
}

static pdv_error *read_expectation(const json_t *json, test_case *test) {
  const json_t *error = json_object_get(json, "error");
  if (!error == !json_object_get(json, "outputs")) {
    return MALFORMED("a case needs either \"outputs\" or \"error\"");
  }
  if (!error) return read_values(json, "outputs", test->replicas, &test->outputs);

  const char *name = json_string_value(error);
  for (pdv_code code = PDV_CANCELLED; name && code <= PDV_UNAUTHENTICATED; code++) {
    if (strcmp(name, pdv_code_name(code)) == 0) test->error = code;
  }
  if (test->error != PDV_OK) return NULL;
  return MALFORMED("\"error\" must be the name of a code, such as \"INVALID_ARGUMENT\"");
}

pdv_error *case_read(pdv_context *context, json_t *json, int default_replicas,
                     test_case *out_case) {
  *out_case = (test_case){
      .name = json_string_value(json_object_get(json, "name")),
      .op = json_string_value(json_object_get(json, "op")),
      .replicas = default_replicas,
  };
  if (!out_case->name || !out_case->op) {
    return MALFORMED("a case is an object with the strings \"name\" and \"op\"");
  }
  out_case->def = pdv_op_find(context, out_case->op);

  pdv_error *error = read_replicas(json_object_get(json, "replicas"), &out_case->replicas);
  if (!error) error = read_tolerance(json, "rtol", &out_case->allowed.relative);
  if (!error) error = read_tolerance(json, "atol", &out_case->allowed.absolute);
  if (!error) error = case_read_attrs(out_case, json_object_get(json, "attrs"));
  if (!error) error = read_values(json, "inputs", out_case->replicas, &out_case->inputs);
  if (!error) error = read_expectation(json, out_case);
  return error;
}

static void free_values(case_values *list) {
  for (int i = 0; i < list->count; i++) {
    case_value *value = &list->values[i];
    for (int part = 0; part < value->part_count; part++) free(value->parts[part].data);
    free(value->parts);
  }
  free(list->values);
}

void case_free(test_case *test) {
  free_values(&test->inputs);
  free_values(&test->outputs);
}
