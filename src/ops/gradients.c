#include "ops/gradients.h"

#include <string.h>

#include <pardev/tensor.h>

#include "ops/define.h"

void pdvi_no_gradient(pdv_scope *scope, const pdv_backward *backward) {
  (void)scope;
  (void)backward;
}

const pdv_attr *pdv_backward_attr(const pdv_backward *backward, const char *name) {
  for (int i = 0; backward && name && i < backward->attr_count; i++)
    if (strcmp(backward->attrs[i].name, name) == 0) return &backward->attrs[i];
  return NULL;
}

int64_t pdvi_backward_int(const pdv_backward *backward, const char *name, int64_t fallback) {
  const pdv_attr *attr = pdv_backward_attr(backward, name);
  return attr ? attr->i : fallback;
}

double pdvi_backward_float(const pdv_backward *backward, const char *name, double fallback) {
  const pdv_attr *attr = pdv_backward_attr(backward, name);
  if (!attr) return fallback;
  return attr->type == PDV_ATTR_INT ? (double)attr->i : attr->f;
}

pdv_tensor *pdvi_number_like(pdv_scope *scope, pdv_tensor *like, double value) {
  return pdv_full(scope, pdv_tensor_dtype(like), 0, NULL, value);
}

pdvi_shape pdvi_shape_now(pdv_scope *scope, pdv_tensor *x) {
  pdvi_shape shape = {0};
  pdv_error *error = pdv_tensor_shape(x, &shape.rank, shape.dims);
  if (!error) return shape;
  pdv_scope_fail(scope, error);
  return (pdvi_shape){0};
}

int pdvi_axis_in(const pdvi_shape *shape, int64_t axis) {
  if (axis < 0) axis += shape->rank;
  return axis >= 0 && axis < shape->rank ? (int)axis : 0;
}

static pdv_tensor *as(pdv_scope *scope, pdv_tensor *x, pdv_dtype dtype) {
  return pdv_tensor_dtype(x) == dtype ? x : pdv_cast(scope, x, dtype);
}

pdv_tensor *pdvi_widen(pdv_scope *scope, pdv_tensor *x) {
  return as(scope, x, pdvi_arithmetic_dtype(pdv_tensor_dtype(x)));
}

pdv_tensor *pdvi_cast_like(pdv_scope *scope, pdv_tensor *x, pdv_tensor *like) {
  return as(scope, x, pdv_tensor_dtype(like));
}
