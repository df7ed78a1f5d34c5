#include "runtime/attrs.h"

#include <string.h>

static const char *const type_names[] = {[PDV_ATTR_INT] = "an integer",
                                         [PDV_ATTR_FLOAT] = "a float",
                                         [PDV_ATTR_BOOL] = "a bool",
                                         [PDV_ATTR_DTYPE] = "a dtype",
                                         [PDV_ATTR_INTS] = "a list of integers",
                                         [PDV_ATTR_TEXT] = "text"};

const pdv_attr *pdvi_attrs_find(const pdv_attr *attrs, int count, const char *name) {
  for (int i = 0; i < count; i++)
    if (attrs[i].name[0] == name[0] && strcmp(attrs[i].name, name) == 0) return &attrs[i];
  return NULL;
}

static const char *malformed(const pdv_attr *attr) {
  switch (attr->type) {
  case PDV_ATTR_INT:
  case PDV_ATTR_FLOAT:
  case PDV_ATTR_BOOL: return NULL;
  case PDV_ATTR_DTYPE: return attr->i >= PDV_BOOL && attr->i <= PDV_FLOAT64 ? NULL : "is no dtype";
  case PDV_ATTR_INTS:
    return attr->count >= 0 && attr->count <= PDV_MAX_RANK ? NULL : "must have 0 to 8 values";
  case PDV_ATTR_TEXT:
    return memchr(attr->text, '\0', sizeof attr->text) ? NULL : "is longer than 95 bytes";
  default: return "has no type";
  }
}

static pdv_error *check_declared(const pdv_op_def *op, const pdv_attr *attr) {
  for (int i = 0; i < op->attr_count; i++) {
    const pdv_attr_def *def = &op->attrs[i];
    if (strcmp(def->name, attr->name) != 0) continue;
    if (attr->type == def->type || (attr->type == PDV_ATTR_INT && def->type == PDV_ATTR_FLOAT))
      return NULL;
    return pdv_error_new(PDV_INVALID_ARGUMENT, "attribute %s must be %s, not %s", attr->name,
                         type_names[def->type], type_names[attr->type]);
  }
  return pdv_error_new(PDV_INVALID_ARGUMENT, "it has no attribute \"%s\"", attr->name);
}

pdv_error *pdvi_attrs_check(const pdv_op_def *op, const pdv_attr *attrs, int count) {
  for (int i = 0; i < count; i++) {
    const pdv_attr *attr = &attrs[i];
    if (!memchr(attr->name, '\0', sizeof attr->name))
      return pdv_error_new(PDV_INVALID_ARGUMENT, "attribute %d's name is longer than 23 bytes", i);
    const char *problem =
        pdvi_attrs_find(attrs, i, attr->name) ? "is given twice" : malformed(attr);
    if (problem) return pdv_error_new(PDV_INVALID_ARGUMENT, "attribute %s %s", attr->name, problem);
    pdv_error *error = op ? check_declared(op, attr) : NULL;
    if (error) return error;
  }
  for (int i = 0; op && i < op->attr_count; i++)
    if (op->attrs[i].required && !pdvi_attrs_find(attrs, count, op->attrs[i].name))
      return pdv_error_new(PDV_INVALID_ARGUMENT, "attribute %s is missing", op->attrs[i].name);
  return NULL;
}

static bool same_value(const pdv_attr *a, const pdv_attr *b) {
  if (a->type != b->type) return false;
  if (a->type == PDV_ATTR_TEXT) return strcmp(a->text, b->text) == 0;
  if (a->type != PDV_ATTR_INTS) return a->i == b->i; /* a float by its bits */
  return a->count == b->count && memcmp(a->ints, b->ints, (size_t)a->count * sizeof(int64_t)) == 0;
}

bool pdvi_attrs_equal(const pdv_attr *a, const pdv_attr *b, int count) {
  for (int i = 0; i < count; i++) {
    const pdv_attr *other = pdvi_attrs_find(b, count, a[i].name);
    if (!other || !same_value(&a[i], other)) return false;
  }
  return true;
}
