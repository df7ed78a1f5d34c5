/* A tensor as text for people. */
#include <inttypes.h>

#include "base/dtype.h"
#include "base/text.h"
#include "runtime/host_data.h"

enum { MOST_ELEMENTS = 12 };

typedef struct shown {
  const pdv_array *array;
  uint64_t elements[MOST_ELEMENTS];
  int next;
  bool cut;
} shown;

static void add_element(pdvi_text *text, pdv_dtype dtype, const void *element) {
  double value = pdvi_element_to_double(dtype, element);
  if (dtype == PDV_BOOL)
    pdvi_text_add(text, "%s", value != 0 ? "true" : "false");
  else if (dtype == PDV_INT64)
    pdvi_text_add(text, "%" PRId64, *(const int64_t *)element);
  else if (dtype == PDV_UINT64)
    pdvi_text_add(text, "%" PRIu64, *(const uint64_t *)element);
  else
    pdvi_text_add(text, "%.*g", PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES ? 6 : 10, value);
}

static void add_axis(pdvi_text *text, shown *values, int axis) {
  const pdv_array *array = values->array;
  if (axis == array->rank) {
    size_t offset = (size_t)values->next++ * pdv_dtype_size(array->dtype);
    add_element(text, array->dtype, (const char *)values->elements + offset);
    return;
  }
  pdvi_text_add(text, "[");
  for (int64_t i = 0; array->count && i < array->dims[axis] && !values->cut; i++) {
    values->cut = values->next == MOST_ELEMENTS;
    pdvi_text_add(text, "%s%s", i ? ", " : "", values->cut ? "..." : "");
    if (!values->cut) add_axis(text, values, axis + 1);
  }
  pdvi_text_add(text, "]");
}

static pdv_error *add_values(pdvi_text *text, pdv_tensor *tensor) {
  pdv_tensor *plain = NULL;
  pdv_error *error = pdvi_tensor_plain(tensor, &plain);
  if (error) return error;
  const pdv_array *array = &plain->array;
  shown values = {.array = array};
  size_t count = array->count < MOST_ELEMENTS ? (size_t)array->count : MOST_ELEMENTS;
  error = pdvi_tensor_read_range(plain, 0, values.elements, count * pdv_dtype_size(array->dtype));
  if (!error) add_axis(text, &values, 0);
  if (!error && (values.cut || (!array->count && array->rank > 1)))
    pdvi_text_add(text, " (shape %s)", pdvi_format_shape(array->rank, array->dims).text);
  pdv_tensor_release(plain);
  return error;
}

static void add_tensor(pdvi_text *text, pdv_tensor *tensor) {
  pdv_error *error = pdv_tensor_wait(tensor, NULL);
  pdv_tensor **parts = error ? NULL : pdvi_tensor_parts(tensor);
  if (parts) {
    const pdv_device *device = tensor->device;
    bool one_task = true;
    for (int i = 0; i < device->component_count; i++)
      one_task &= pdvi_name_same_task(&device->components[0]->name, &device->components[i]->name);
    for (int i = 0; i < device->component_count && !text->cut; i++) {
      const pdv_device *component = device->components[i];
      pdvi_text_add(text, "%s\"", i ? ", " : "{");
      if (one_task)
        pdvi_text_add(text, "%s:%d\": ", component->name.type, component->name.id);
      else
        pdvi_text_add(text, "%s\": ", component->full_name.text);
      add_tensor(text, parts[i]);
    }
    pdvi_text_add(text, "}");
  } else if (!error) {
    error = add_values(text, tensor);
  }
  if (error)
    pdvi_text_add(text, "<%s: %s>", pdv_code_name(pdv_error_code(error)), pdv_error_message(error));
  pdv_error_release(error);
}

const char *pdv_tensor_summary(pdv_tensor *tensor, char *out_text, size_t capacity) {
  if (!out_text || !capacity) return "";
  pdvi_text text = pdvi_text_in(out_text, capacity);
  add_tensor(&text, tensor);
  return out_text;
}
