#include "support/notation.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/text.h"

enum { MOST_ELEMENTS = 256, MOST_PARTS = 64 };

typedef struct literal {
  pdv_dtype dtype;
  int rank;
  int count;
  int64_t dims[PDV_MAX_RANK];
  uint64_t elements[MOST_ELEMENTS];
} literal;

static bool take(const char **at, char wanted) {
  *at += strspn(*at, " ");
  if (**at != wanted) return false;
  ++*at;
  return true;
}

static bool parse_axis(const char **at, literal *values, int axis) {
  if (!take(at, '[')) {
    char *end = NULL;
    double value = strtod(*at, &end);
    if (end == *at || values->count == MOST_ELEMENTS) return false;
    *at = end;
    size_t offset = (size_t)values->count++ * pdv_dtype_size(values->dtype);
    return pdvi_element_from_double(values->dtype, value, (char *)values->elements + offset);
  }
  if (axis == PDV_MAX_RANK) return false;
  if (values->rank == axis) values->rank++;
  int length = 0;
  for (; !take(at, ']'); length++)
    if ((length && !take(at, ',')) || !parse_axis(at, values, axis + 1)) return false;
  values->dims[axis] = length;
  return true;
}

static pdv_tensor *bad_text(pdv_scope *scope, const char *at) {
  return pdv_scope_fail(scope, pdv_error_new(PDV_INTERNAL, "bad notation at \"%s\"", at));
}

static pdv_tensor *parse(pdv_scope *scope, pdv_dtype dtype, const char **at) {
  if (!take(at, '{')) {
    literal values = {.dtype = dtype};
    if (!parse_axis(at, &values, 0)) return bad_text(scope, *at);
    return pdv_constant(scope, dtype, values.rank, values.dims, values.elements);
  }
  pdv_device *device = pdv_scope_device(scope);
  pdv_tensor *parts[MOST_PARTS];
  int count = 0;
  do {
    pdv_scope_set_device(scope, pdv_device_component(device, count));
    parts[count++] = parse(scope, dtype, at);
  } while (count < MOST_PARTS && take(at, '|'));
  pdv_scope_set_device(scope, device);
  return take(at, '}') ? pdv_pack(scope, parts, count) : bad_text(scope, *at);
}

pdv_tensor *typed(pdv_scope *scope, pdv_dtype dtype, const char *text) {
  pdv_tensor *tensor = parse(scope, dtype, &text);
  return *text ? bad_text(scope, text) : tensor;
}

pdv_tensor *floats(pdv_scope *scope, const char *text) { return typed(scope, PDV_FLOAT32, text); }

pdv_tensor *long_vector(pdv_scope *scope, float value) {
  float values[LONG_VECTOR];
  for (int i = 0; i < LONG_VECTOR; i++) values[i] = value;
  return pdv_constant(scope, PDV_FLOAT32, 1, (int64_t[]){LONG_VECTOR}, values);
}

/* The caller frees `data`, after a failure too. */
static pdv_error *read_array(pdv_tensor *tensor, pdv_array *out_array) {
  *out_array = (pdv_array){.dtype = pdv_tensor_dtype(tensor), .count = 1};
  pdv_error *error = pdv_tensor_shape(tensor, &out_array->rank, out_array->dims);
  if (error) return error;
  for (int axis = 0; axis < out_array->rank; axis++) out_array->count *= out_array->dims[axis];
  size_t bytes = (size_t)out_array->count * pdv_dtype_size(out_array->dtype);
  out_array->data = malloc(bytes + 1);
  return pdv_tensor_read(tensor, out_array->data, bytes);
}

static double element_at(const pdv_array *array, int64_t index) {
  return pdvi_element_to_double(array->dtype,
                                (char *)array->data + index * pdv_dtype_size(array->dtype));
}

static void add_element(pdvi_text *text, const pdv_array *array, int64_t index) {
  double value = element_at(array, index);
  if (array->dtype == PDV_INT64) {
    pdvi_text_add(text, "%" PRId64, ((int64_t *)array->data)[index]);
    return;
  }
  char digits[32];
  for (int precision = 6; precision <= 17; precision++) {
    pdvi_text number = pdvi_text_in(digits, sizeof digits);
    pdvi_text_add(&number, "%.*g", precision, isnan(value) ? fabs(value) : value);
    if ((array->dtype == PDV_FLOAT32 ? strtof(digits, NULL) : strtod(digits, NULL)) == value) break;
  }
  pdvi_text_add(text, "%s", digits);
}

static void add_axis(pdvi_text *text, const pdv_array *array, int axis, int64_t *next) {
  if (axis == array->rank) {
    add_element(text, array, (*next)++);
    return;
  }
  pdvi_text_add(text, "[");
  for (int64_t i = 0; i < array->dims[axis] && !text->cut; i++) {
    pdvi_text_add(text, "%s", i ? ", " : "");
    add_axis(text, array, axis + 1, next);
  }
  pdvi_text_add(text, "]");
}

static int part_count(pdv_tensor *tensor) {
  return pdv_device_component_count(pdv_tensor_device(tensor));
}

static void add_tensor(pdvi_text *text, pdv_tensor *tensor) {
  pdv_error *error = pdv_tensor_wait(tensor, NULL);
  if (!error && part_count(tensor)) {
    pdv_scope *scope = pdv_scope_open(pdv_tensor_device(tensor));
    for (int i = 0; i < part_count(tensor); i++) {
      pdvi_text_add(text, "%s", i ? "|" : "{");
      add_tensor(text, pdv_unpack(scope, tensor, i));
    }
    pdvi_text_add(text, "}");
    error = pdv_scope_close(scope);
  } else if (!error) {
    pdv_array array;
    error = read_array(tensor, &array);
    if (!error) add_axis(text, &array, 0, &(int64_t){0});
    free(array.data);
  }
  if (error)
    pdvi_text_add(text, "<%s: %s>", pdv_code_name(pdv_error_code(error)), pdv_error_message(error));
  pdv_error_release(error);
}

tensor_text text_of(pdv_tensor *tensor) {
  tensor_text result;
  pdvi_text text = pdvi_text_in(result.text, sizeof result.text);
  add_tensor(&text, tensor);
  return result;
}

double value_of(pdv_tensor *tensor) {
  double value = NAN;
  pdv_error *error = NULL;
  if (part_count(tensor)) {
    pdv_scope *scope = pdv_scope_open(pdv_tensor_device(tensor));
    for (int i = 0; i < part_count(tensor); i++) {
      double part = value_of(pdv_unpack(scope, tensor, i));
      value = i == 0 || part == value ? part : NAN;
    }
    error = pdv_scope_close(scope);
  } else {
    pdv_array array;
    error = read_array(tensor, &array);
    for (int64_t i = 0; !error && i < array.count; i++)
      value = i == 0 || element_at(&array, i) == value ? element_at(&array, i) : NAN;
    free(array.data);
  }
  if (error) value = NAN;
  pdv_error_release(error);
  return value;
}
