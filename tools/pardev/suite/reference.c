#include "reference.h"

#include <math.h>
#include <string.h>

#include "support/check.h"

array array_new(pdv_dtype dtype, shape of) {
  int64_t count = product_of(of, 0, of.rank);
  return (array){dtype, of, count, allocate_or_exit(count, sizeof(double))};
}

array *add_result(reference *r, pdv_dtype dtype, shape of) {
  r->results[r->result_count] = array_new(dtype, of);
  return &r->results[r->result_count++];
}

bool is_op(const reference *r, const char *name) { return strcmp(r->test->op, name) == 0; }

const pdv_attr *attr_named(const reference *r, const char *name) {
  for (int i = 0; i < r->test->attr_count; i++)
    if (strcmp(r->test->attrs[i].name, name) == 0) return &r->test->attrs[i];
  return NULL;
}

int64_t attr_int(const reference *r, const char *name, int64_t fallback) {
  const pdv_attr *attr = attr_named(r, name);
  return attr ? attr->i : fallback;
}

double attr_float(const reference *r, const char *name, double fallback) {
  const pdv_attr *attr = attr_named(r, name);
  if (!attr) return fallback;
  return attr->type == PDV_ATTR_INT ? (double)attr->i : attr->f;
}

int attr_axis(const reference *r, int fallback) {
  int axis = (int)attr_int(r, "axis", fallback);
  return axis < 0 ? axis + r->inputs[0].shape.rank : axis;
}

shape attr_shape(const reference *r, int like) {
  const pdv_attr *attr = attr_named(r, "shape");
  if (!attr) return r->inputs[like].shape;
  shape given = {.rank = attr->count};
  memcpy(given.dims, attr->ints, sizeof given.dims);
  return given;
}

int64_t product_of(shape of, int first_axis, int end_axis) {
  int64_t product = 1;
  for (int axis = first_axis; axis < end_axis; axis++) product *= of.dims[axis];
  return product;
}

shape broadcast_shapes(shape a, shape b) {
  if (a.rank < b.rank) return broadcast_shapes(b, a);
  for (int axis = 0; axis < b.rank; axis++)
    if (b.dims[axis] != 1) a.dims[a.rank - b.rank + axis] = b.dims[axis];
  return a;
}

shape position_of(shape of, int64_t index) {
  shape position = {.rank = of.rank};
  for (int axis = of.rank - 1; axis >= 0; axis--) {
    position.dims[axis] = index % of.dims[axis];
    index /= of.dims[axis];
  }
  return position;
}

int64_t index_at(shape of, shape position) {
  int64_t index = 0;
  for (int axis = 0; axis < of.rank; axis++) {
    if (of.dims[axis] != 1)
      index = index * of.dims[axis] + position.dims[position.rank - of.rank + axis];
  }
  return index;
}

double broadcast_value(const array *x, shape whole, int64_t index) {
  return x->values[index_at(x->shape, position_of(whole, index))];
}

lanes lanes_of(shape of, int axis) {
  return (lanes){product_of(of, 0, axis), of.dims[axis], product_of(of, axis + 1, of.rank)};
}

int64_t lane_index(lanes along, int64_t number, int64_t step) {
  return (number / along.inner * along.length + step) * along.inner + number % along.inner;
}

double maximum_of(double a, double b) { return isnan(a) || a > b ? a : b; }
double minimum_of(double a, double b) { return isnan(a) || a < b ? a : b; }
