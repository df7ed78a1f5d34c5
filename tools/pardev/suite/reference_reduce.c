/* Ops that combine elements. */
#include <math.h>

#include "reference.h"

static double sum_of(double a, double b) { return a + b; }

/* Folds each element of the first input into the element of `kept` that broadcasts to it. */
static array *fold(reference *r, shape kept, double (*combine)(double, double), double start) {
  const array *x = &r->inputs[0];
  array *out = add_result(r, x->dtype, kept);
  for (int64_t i = 0; i < out->count; i++) out->values[i] = start;
  for (int64_t i = 0; i < x->count; i++) {
    double *total = &out->values[index_at(kept, position_of(x->shape, i))];
    *total = combine(*total, x->values[i]);
  }
  return out;
}

/* `axes` has a bit for each axis. */
static shape reduced(shape of, unsigned axes, bool keeps_dims) {
  shape left = {0};
  for (int axis = 0; axis < of.rank; axis++) {
    bool is_reduced = axes >> axis & 1U;
    if (!is_reduced || keeps_dims) left.dims[left.rank++] = is_reduced ? 1 : of.dims[axis];
  }
  return left;
}

void reference_reduce(reference *r) {
  const array *x = &r->inputs[0];
  const pdv_attr *listed = attr_named(r, "axes");
  unsigned axes = listed ? 0 : ~0U;
  for (int i = 0; listed && i < listed->count; i++)
    axes |= 1U << (listed->ints[i] + x->shape.rank) % x->shape.rank;
  shape kept = reduced(x->shape, axes, true);

  bool adds = is_op(r, "sum") || is_op(r, "mean");
  array *out = adds              ? fold(r, kept, sum_of, 0)
               : is_op(r, "max") ? fold(r, kept, maximum_of, -INFINITY)
                                 : fold(r, kept, minimum_of, INFINITY);
  out->shape = reduced(x->shape, axes, attr_int(r, "keepdims", false));
  if (is_op(r, "sum") || !out->count) return;
  int64_t terms = x->count / out->count;
  r->is_refused = terms == 0 && !(adds && is_in(x->dtype, PDV_FLOAT_DTYPES));
  for (int64_t i = 0; adds && i < out->count; i++) out->values[i] /= (double)terms;
}

void reference_sum_to(reference *r) { fold(r, r->inputs[1].shape, sum_of, 0); }

void reference_argmax(reference *r) {
  const array *x = &r->inputs[0];
  bool has_axis = attr_named(r, "axis");
  lanes along = has_axis ? lanes_of(x->shape, attr_axis(r, 0)) : (lanes){1, x->count, 1};
  unsigned axes = has_axis ? 1U << attr_axis(r, 0) : ~0U;
  array *out = add_result(r, PDV_INT64, reduced(x->shape, axes, attr_int(r, "keepdims", false)));
  r->is_refused = along.length == 0;
  for (int64_t i = 0; i < out->count; i++) {
    int64_t best = 0;
    for (int64_t step = 1; step < along.length; step++) {
      double leader = x->values[lane_index(along, i, best)];
      double value = x->values[lane_index(along, i, step)];
      if (!isnan(leader) && (isnan(value) || value > leader)) best = step;
    }
    out->values[i] = (double)best;
  }
}

/* An operand of matmul. `free` is the axis that is not summed over. */
typedef struct matrices {
  const double *values;
  shape batch;
  int64_t free;
  int64_t summed;
  bool sums_last; /* the summed axis is the last in memory */
} matrices;

static matrices matrices_of(const array *x, bool sums_last) {
  const int64_t *end = x->shape.dims + x->shape.rank;
  if (x->shape.rank == 1) return (matrices){x->values, {0}, 1, end[-1], true};
  matrices m = {x->values, x->shape, end[sums_last ? -2 : -1], end[sums_last ? -1 : -2], sums_last};
  m.batch.rank -= 2;
  return m;
}

static double matrix_value(const matrices *m, shape batch_position, int64_t free, int64_t summed) {
  const double *matrix = m->values + index_at(m->batch, batch_position) * m->free * m->summed;
  return matrix[m->sums_last ? free * m->summed + summed : summed * m->free + free];
}

void reference_matmul(reference *r) {
  matrices a = matrices_of(&r->inputs[0], !attr_int(r, "transpose_a", false));
  matrices b = matrices_of(&r->inputs[1], attr_int(r, "transpose_b", false));
  shape batch = broadcast_shapes(a.batch, b.batch);
  shape of = batch;
  if (r->inputs[0].shape.rank > 1) of.dims[of.rank++] = a.free;
  if (r->inputs[1].shape.rank > 1) of.dims[of.rank++] = b.free;
  array *out = add_result(r, r->inputs[0].dtype, of);
  for (int64_t i = 0; i < out->count; i++) {
    shape at = position_of(batch, i / (a.free * b.free));
    for (int64_t k = 0; k < a.summed; k++)
      out->values[i] +=
          matrix_value(&a, at, i / b.free % a.free, k) * matrix_value(&b, at, i % b.free, k);
  }
}
