/* A case's attributes. A value takes the type that the op's definition asks for where it can, and
 * otherwise its own: refusing it is the library's job, and a case may be there to test that. */
#include <stdio.h>
#include <string.h>

#include "case.h"
#include "json_input.h"

static bool to_ints(const json_t *value, pdv_attr *attr) {
  if (!json_is_array(value)) {
    attr->count = 1;
    return element_store(PDV_INT64, attr->ints, 0, value);
  }
  attr->count = (int32_t)json_array_size(value); /* the library refuses more than fit */
  for (int i = 0; i < attr->count && i < PDV_MAX_RANK; i++) {
    if (!element_store(PDV_INT64, attr->ints, i, json_array_get(value, i))) return false;
  }
  return true;
}

static bool to_text(const json_t *value, pdv_attr *attr) {
  if (!json_is_string(value) || json_string_length(value) >= sizeof attr->text) return false;
  memcpy(attr->text, json_string_value(value), json_string_length(value));
  return true;
}

static bool convert(const json_t *value, pdv_attr_type type, pdv_attr *out_attr) {
  memset(out_attr, 0, sizeof *out_attr);
  out_attr->type = type;
  uint8_t truth = 0;
  switch (type) {
  case PDV_ATTR_INT: /* a seed may use all 64 bits */
    return element_store(PDV_INT64, &out_attr->i, 0, value) ||
           element_store(PDV_UINT64, &out_attr->i, 0, value);
  case PDV_ATTR_FLOAT: return json_to_double(value, &out_attr->f);
  case PDV_ATTR_BOOL:
    if (!element_store(PDV_BOOL, &truth, 0, value)) return false;
    out_attr->i = truth;
    return true;
  case PDV_ATTR_DTYPE:
    if (json_is_string(value)) out_attr->i = pdv_dtype_from_name(json_string_value(value));
    return out_attr->i != PDV_NO_DTYPE;
  case PDV_ATTR_INTS: return to_ints(value, out_attr);
  case PDV_ATTR_TEXT: return to_text(value, out_attr);
  }
  return false;
}

static pdv_attr_type own_type(const json_t *value) {
  switch (json_typeof(value)) {
  case JSON_INTEGER: return PDV_ATTR_INT;
  case JSON_REAL: return PDV_ATTR_FLOAT;
  case JSON_TRUE:
  case JSON_FALSE: return PDV_ATTR_BOOL;
  case JSON_ARRAY: return PDV_ATTR_INTS;
  default: return PDV_ATTR_TEXT;
  }
}

static pdv_attr_type wanted_type(const pdv_op_def *def, const char *name, const json_t *value) {
  for (int i = 0; def && i < def->attr_count; i++) {
    if (strcmp(def->attrs[i].name, name) != 0) continue;
    /* An op that takes a float takes an integer too, which then stays exact. */
    if (def->attrs[i].type == PDV_ATTR_FLOAT && json_is_integer(value)) return PDV_ATTR_INT;
    return def->attrs[i].type;
  }
  return own_type(value);
}

pdv_error *case_read_attrs(test_case *test, json_t *attrs) {
  if (attrs && (!json_is_object(attrs) || json_object_size(attrs) > PDV_MAX_ATTRS)) {
    return pdv_error_new(PDV_INVALID_ARGUMENT, "\"attrs\" must be an object of at most %d members",
                         PDV_MAX_ATTRS);
  }
  const char *name = NULL;
  json_t *value = NULL;
  json_object_foreach(attrs, name, value) {
    pdv_attr *attr = &test->attrs[test->attr_count++];
    if (!convert(value, wanted_type(test->def, name, value), attr) &&
        !convert(value, own_type(value), attr)) {
      return pdv_error_new(PDV_INVALID_ARGUMENT,
                           "attribute \"%s\" must be a number, a bool, an array of integers or a "
                           "string of under %zu bytes",
                           name, sizeof attr->text);
    }
    if (snprintf(attr->name, sizeof attr->name, "%s", name) >= (int)sizeof attr->name) {
      return pdv_error_new(PDV_INVALID_ARGUMENT, "attribute \"%s\" has too long a name", name);
    }
  }
  return NULL;
}
