#include <string.h>

#include "ops/define.h"

static pdv_attr *append(pdvi_attrs *attrs, const char *name, pdv_attr_type type) {
  pdv_attr *attr = &attrs->list[attrs->count++];
  memcpy(attr->name, name, strnlen(name, sizeof attr->name - 1));
  attr->type = type;
  return attr;
}

void pdvi_attrs_int(pdvi_attrs *attrs, const char *name, int64_t value) {
  append(attrs, name, PDV_ATTR_INT)->i = value;
}

void pdvi_attrs_float(pdvi_attrs *attrs, const char *name, double value) {
  append(attrs, name, PDV_ATTR_FLOAT)->f = value;
}

void pdvi_attrs_bool(pdvi_attrs *attrs, const char *name, bool value) {
  append(attrs, name, PDV_ATTR_BOOL)->i = value;
}

void pdvi_attrs_dtype(pdvi_attrs *attrs, pdv_dtype dtype) {
  append(attrs, "dtype", PDV_ATTR_DTYPE)->i = dtype;
}

void pdvi_attrs_ints(pdvi_attrs *attrs, const char *name, int length, const int64_t *values) {
  if (length < 0 || length > PDV_MAX_RANK || (length > 0 && !values)) {
    if (attrs->bad_list) return;
    attrs->bad_list = name;
    attrs->bad_length = length;
    return;
  }
  pdv_attr *attr = append(attrs, name, PDV_ATTR_INTS);
  attr->count = length;
  for (int i = 0; i < length; i++) attr->ints[i] = values[i];
}

void pdvi_attrs_text(pdvi_attrs *attrs, const char *name, const char *text) {
  pdv_attr *attr = append(attrs, name, PDV_ATTR_TEXT);
  size_t length = strnlen(text, sizeof attr->text - 1);
  /* Never cut inside a UTF-8 character. */
  while (length > 0 && ((unsigned char)text[length] & 0xC0U) == 0x80U) length--;
  memcpy(attr->text, text, length);
}

pdv_tensor *pdvi_apply(pdv_scope *scope, const char *op, pdv_tensor *const *inputs, int input_count,
                       const pdvi_attrs *attrs) {
  if (!attrs->bad_list) return pdv_apply(scope, op, inputs, input_count, attrs->list, attrs->count);
  if (attrs->bad_length > 0 && attrs->bad_length <= PDV_MAX_RANK)
    return pdv_scope_fail(scope, PDVI_INVALID("%s: %s is NULL", op, attrs->bad_list));
  return pdv_scope_fail(scope, PDVI_INVALID("%s: %s has %d entries, but a rank is from 0 to %d", op,
                                            attrs->bad_list, attrs->bad_length, PDV_MAX_RANK));
}

pdv_tensor *pdvi_apply_on_axis(pdv_scope *scope, const char *op, pdv_tensor *const *inputs,
                               int input_count, int axis) {
  pdv_attr attr = {.name = "axis", .type = PDV_ATTR_INT, .i = axis};
  return pdv_apply(scope, op, inputs, input_count, &attr, 1);
}
